"""What a fleet's workers run in the tests: tools with side effects, and a custom agent with a child."""

import hashlib
import os

import anyio

from supervisor import Agent


async def charge(item: str) -> str:
    """Must never happen twice. The effect comes in the middle, so that a fault can land on either side."""
    while not os.path.exists("open"):  # so that all the runs are at work at once
        await anyio.sleep(0.5)
    digest = hashlib.sha256(item.encode()).hexdigest()
    await anyio.sleep(int(digest[0], 16) / 50)
    with open("effects.log", "a") as file:
        file.write(f"{item} {os.getpid()}\n")
    await anyio.sleep(int(digest[1], 16) / 50)
    return f"Charged for {item}: {digest}"


async def manager(ctx):
    child = await ctx.launch(Agent("helper", provider="model", tools=[charge]), f"{ctx.task}-helper")
    await ctx.call("charge", item=f"{ctx.task}-code")
    await ctx.answer(ctx.task)
    return (await child.result()).status


async def poison(ctx):
    os._exit(9)


async def patient(ctx):
    while not os.path.exists("open"):
        await anyio.sleep(0.1)


async def crash(part: str) -> str:
    if not os.path.exists("open"):
        os._exit(9)
    return "Mended."


async def poison_later(ctx):
    """It gets further each time, and then a child of it kills the worker."""
    await ctx.checkpoint((ctx.saved or 0) + 1)
    if not os.path.exists("open"):
        await anyio.sleep(0.3)
        await (await ctx.launch(Agent("child", main=poison), f"Part {ctx.saved}")).result()
    return "Mended."


def pay(item: str) -> str:
    with open("effects.log", "a") as file:
        file.write(f"{item}\n")
    return "Paid."
