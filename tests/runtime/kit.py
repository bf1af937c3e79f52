"""Shared parts of the runtime's tests."""

import asyncio
import itertools
import selectors
from contextlib import asynccontextmanager
from dataclasses import dataclass

import anyio

from supervisor import Agent, Marker, Message, Retraction, Run, RunResult, Supervisor, Text
from supervisor.testing import Reply, Scripted

LOOP = "I am so glad that we found her at last. "
LOOPING = Reply("Here is the story. ", forever=LOOP)
ANSWER = "The dog was asleep under the porch all along."


async def add(a: int, b: int) -> int:
    await anyio.sleep(a)
    return a + b


class Gated(Scripted):
    """Each reply waits after its first chunk until `gate` is set."""

    def __init__(self, script):
        super().__init__(script)
        self.gate = anyio.Event()

    async def _play(self, reply, number):
        async for chunk in super()._play(reply, number):
            yield chunk
            await self.gate.wait()


async def forever(ctx):
    await anyio.sleep_forever()


def virtual_time_loop():
    """An event loop whose clock jumps to the next timer whenever every task is waiting."""
    now = 0.0

    class Selector(selectors.DefaultSelector):
        def select(self, timeout=None):
            nonlocal now
            if timeout is None:
                ready = super().select(60)
                assert ready, "deadlock: every task is waiting, and no timer is set"
                return ready
            ready = super().select(0)
            now += 0 if ready else timeout
            return ready

    loop = asyncio.SelectorEventLoop(Selector())
    loop.time = lambda: now
    return loop


@asynccontextmanager
async def supervising(*providers, **settings):
    """A supervisor with a chain of providers named p0, p1 and so on."""
    async with Supervisor(**settings) as sup:
        names = [f"p{at}" for at in range(len(providers))]
        for at, provider in enumerate(providers):
            sup.register_provider(names[at], provider, fallbacks=names[at + 1 : at + 2])
        yield sup


@dataclass
class Played:
    run: Run
    result: RunResult
    events: list
    items: list

    def of(self, kind):
        return [event for event in self.events if event.type == kind]

    @property
    def actions(self):
        return [event.action for event in self.of("loop_detected")]

    @property
    def markers(self):
        return [item for item in self.items if isinstance(item, Marker)]


async def read(subscription):
    async with subscription as entries:
        return [entry async for entry in entries]


async def watch(run):
    result = await run.result()
    return Played(run, result, await read(run.subscribe()), await read(run.stream()))


async def play(*providers, task="Tell me about the dog.", **agent):
    async with supervising(*providers) as sup:
        return await watch(await sup.launch(Agent("a", provider="p0", **agent), task))


async def next_reply(items):
    async for item in items:
        if isinstance(item, Message):
            return item.text
    return None


def on_screen(items):
    """The text that a consumer is left with, once it has applied the retractions."""
    text = ""
    for item in items:
        if isinstance(item, Text):
            text += item.text
        elif isinstance(item, Retraction):
            text = text[: len(text) - item.chars]
    return text


def ever_shown(items):
    return "".join(item.text for item in items if isinstance(item, Text))


def sent(request):
    return "\n".join(message.text + message.reasoning for message in request.messages)


def assert_valid(messages):
    """Every call is answered before anything else is said, and the model is not asked to continue itself."""
    owed = []
    for at, message in enumerate(messages):
        if message.role == "tool":
            owed.remove(message.tool_call_id)
            continue
        assert not owed
        assert message.role != "system" or at == 0
        owed = [call.id for call in message.tool_calls]
    assert not owed
    assert messages[-1].role in ("user", "tool")


def assert_grows(requests, compactions=0):
    """Each request starts with the one before it. Only that one's last message may have gained a note."""
    breaks = 0
    for before, after in itertools.pairwise(requests):
        *fixed, last = before.messages
        kept = list(after.messages[: len(fixed)]) == fixed and len(after.messages) > len(fixed)
        breaks += not (kept and after.messages[len(fixed)].parts[: len(last.parts)] == last.parts)
    assert breaks <= compactions
