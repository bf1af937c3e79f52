"""How soon after a verdict does a looping server see its connection close?

Run from the project's root: python -m benchmarks.cut_latency
"""

import statistics
import time

import anyio

from supervisor import Agent, Supervisor
from tests.servers import APIS, Api, Reply, serve

RUNS = 25


async def measure(api: Api, delay: float) -> list[float]:
    """Milliseconds from each `loop_detected` event to the server's sight of the disconnect."""
    offset = time.time() - time.monotonic()
    looping = Reply(loop="I am so glad that we found her at last. ", delay=delay, size=16)
    async with serve(looping) as primary, serve("Done.") as fallback, Supervisor() as sup:
        sup.register_provider("primary", primary.provider(api), fallbacks=["fallback"])
        sup.register_provider("fallback", fallback.provider(api))
        verdicts = []
        for _ in range(RUNS):
            run = await sup.launch(Agent("a", provider="primary"), "Tell a story.")
            async with run.subscribe("loop_detected") as events:
                verdicts += [event.time - offset async for event in events if event.action != "steer"]
        pairs = zip(verdicts, primary.requests, strict=True)
        return [1000 * (request.disconnected_at - verdict) for verdict, request in pairs]


async def main() -> None:
    for api in APIS:
        for pace, delay in (("flat out", 0.0), ("paced", 0.002)):
            times = await measure(api, delay)
            print(f"{api}, {pace}: median {statistics.median(times):.1f} ms, worst {max(times):.1f} ms")


if __name__ == "__main__":
    anyio.run(main)
