"""Agents of your own: an editor launches a writer, and they exchange typed messages."""

from dataclasses import dataclass

import anyio
from models import model

from supervisor import Agent, Context, Supervisor


@dataclass
class Topic:
    name: str


@dataclass
class Line:
    text: str


async def writer(ctx: Context) -> None:
    while True:
        topic = await ctx.receive(Topic)
        reply = await ctx.generate(f"Write one sentence about {topic.name}.")
        await ctx.send(ctx.parent, Line(reply.text))


async def editor(ctx: Context) -> str:
    child = await ctx.launch(Agent("writer", provider="main", main=writer))
    lines = []
    for name in ctx.task:
        await ctx.send(child, Topic(name))
        lines.append((await ctx.receive(Line, timeout=300)).text)
        await ctx.report_progress(f"{name} is written")
    return "\n".join(lines)  # the writer ends with its parent


async def main() -> None:
    async with Supervisor() as sup:
        sup.register_provider("main", model(script=["Rivers carve valleys.", "Owls hunt by ear."]))
        run = await sup.launch(Agent("editor", main=editor), ["rivers", "owls"])
        result = await run.result()
        print(f"{result.status}:\n{result.output or result.detail}")


anyio.run(main)
