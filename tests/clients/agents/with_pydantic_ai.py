"""An ordinary Pydantic AI agent. It prints what came of each line of $TASK."""

import json
import os

from pydantic_ai import Agent

agent = Agent(os.environ["MODEL"], instructions="Find what you are asked for.")


@agent.tool_plain
def read(path: str) -> str:
    """Read a file."""
    return "Under the porch." if path == "diary.txt" else "Error: no such file."


async def ignore(context, events):
    async for _ in events:
        pass


for task in os.environ["TASK"].splitlines():
    try:
        said = agent.run_sync(task, event_stream_handler=ignore if os.environ["STREAM"] else None).output
        print(json.dumps([True, said]))
    except Exception as error:
        print(json.dumps([False, repr(error)]))
