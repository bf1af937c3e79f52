"""An ordinary OpenAI Agents SDK agent. It prints what came of each line of $TASK."""

import asyncio
import json
import os

from agents import Agent, Runner, function_tool


@function_tool
def read(path: str) -> str:
    """Read a file."""
    if path != "diary.txt":
        raise FileNotFoundError(path)
    return "Under the porch."


agent = Agent("finder", instructions="Find what you are asked for.", model=os.environ["MODEL"], tools=[read])


async def ask(task):
    if not os.environ["STREAM"]:
        return (await Runner.run(agent, task)).final_output
    result = Runner.run_streamed(agent, task)
    async for _ in result.stream_events():
        pass
    return result.final_output


async def main():
    for task in os.environ["TASK"].splitlines():
        try:
            print(json.dumps([True, await ask(task)]))
        except Exception as error:
            print(json.dumps([False, repr(error)]))


asyncio.run(main())
