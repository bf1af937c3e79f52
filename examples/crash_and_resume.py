"""An agent whose process dies in the middle of a payment, and is resumed without paying twice."""

import os
import subprocess
import sys
import tempfile

import anyio

from supervisor import Agent, Supervisor
from supervisor.testing import Scripted, call


def pay(invoice: int) -> str:
    """Pay an invoice."""
    print(f"paying invoice {invoice}", flush=True)
    os._exit(1)  # The money has gone, and the process dies before it can say so.


async def main(journal: str) -> None:
    def model(request):
        last = request.messages[-1]
        return f"I was told: {last.text}" if last.role == "tool" else call("pay", invoice=7)

    agent = Agent("clerk", provider="model", tools=[pay])
    async with Supervisor(journal=journal) as sup:
        sup.register_provider("model", Scripted([model]))
        [run] = await sup.resume([agent]) or [await sup.launch(agent, "Pay invoice 7.")]
        result = await run.result()
        print(f"{result.status}: {result.output}")


if len(sys.argv) > 1:
    anyio.run(main, sys.argv[1])
else:
    with tempfile.TemporaryDirectory() as folder:
        for attempt in ("first process", "second process"):
            print(attempt, flush=True)
            subprocess.run([sys.executable, __file__, os.path.join(folder, "runs.db")], check=False)
