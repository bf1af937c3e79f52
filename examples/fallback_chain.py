"""A small model that loops, a second that is down, and a third that takes over.

For real fallbacks, set SECOND_MODEL and THIRD_MODEL, with SECOND_BASE_URL and THIRD_BASE_URL.
"""

import anyio
from models import model

from supervisor import Agent, Supervisor
from supervisor.errors import ProviderError
from supervisor.events import Escalated, LoopDetected, ProviderFailed
from supervisor.testing import Reply


async def main() -> None:
    async with Supervisor() as sup:
        small = model(script=[Reply(forever="Let me think about that again. ")])
        sup.register_provider("small", small, fallbacks=["second", "third"])
        sup.register_provider(
            "second", model(prefix="SECOND_", script=[ProviderError("server", "overloaded")])
        )
        sup.register_provider("third", model(prefix="THIRD_", script=["Air scatters blue light the most."]))

        run = await sup.launch(Agent("explainer", provider="small"), "Why is the sky blue?")
        async with run.subscribe() as events:
            async for event in events:
                match event:
                    case LoopDetected():
                        print(f"{event.action}: {event.evidence}")
                    case Escalated():
                        print(f"{event.from_provider} -> {event.to_provider}")
                    case ProviderFailed():
                        print(f"{event.provider} failed: {event.detail}")
        result = await run.result()
        print(f"{result.status} on {run.provider}: {result.output or result.detail}")


anyio.run(main)
