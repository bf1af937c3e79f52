"""The tools and the agents of the process that is killed. Side effects go in `effects.log`."""

import hashlib
import os
import time

from supervisor import Agent, tool

ROUNDS = 3


def _act(name, item):
    """The effect comes in the middle, so that a kill can land on either side of it."""
    digest = hashlib.sha256(item.encode()).hexdigest()
    time.sleep(int(digest[0], 16) / 1000)
    with open("effects.log", "a") as file:
        file.write(f"{os.environ['LIFE']} {name} {item}\n")
    time.sleep(int(digest[1], 16) / 1000)
    return f"Done with {item}: {digest}"


def charge(item: str) -> str:
    """Must never happen twice."""
    return _act("charge", item)


@tool(idempotent=True)
def look(item: str) -> str:
    """May happen twice."""
    return _act("look", item)


@tool(approval=True)
def pay(item: str) -> str:
    """Must never happen twice, or without approval."""
    return _act("pay", item)


_clerk = Agent("clerk", provider="model", instructions="clerk", tools=[charge, pay])
broker = tool(
    Agent("broker", provider="model", instructions="broker", tools=[charge, pay, _clerk]), approval=True
)


async def _help(ctx):
    for number in range(ctx.saved or 0, ROUNDS):
        order = await ctx.receive(str)
        await ctx.answer(order)
        await ctx.send(ctx.parent, number)
        await ctx.checkpoint(number + 1)
    return "helped"


async def lead(ctx):
    """It launches its child in each life, and so must be given the same one each time."""
    helper = Agent("helper", provider="model", instructions="helper", tools=[charge, look], main=_help)
    answers = ctx.saved or []
    child = await ctx.launch(helper)
    while len(answers) < ROUNDS:
        number = len(answers)
        await ctx.send(child, f"Help with {('apples', 'the boiler', 'tax returns')[number]}.")
        await ctx.answer(f"See to {('the roof', 'invoices', 'a garden')[number]}.")
        await ctx.call("charge", item=f"code-charge-{number}")
        await ctx.call("look", item=f"code-look-{number}")
        await ctx.call("pay", item=f"code-pay-{number}")
        answers.append(await ctx.receive(int))
        if len(answers) < ROUNDS:  # after the last, the child may end before a checkpoint covers it
            await ctx.checkpoint(answers)
    return [answers, (await child.result()).output]
