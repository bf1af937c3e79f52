"""What a custom agent gets back when it is resumed."""

import dataclasses
import datetime
import enum
import math
from pathlib import Path

import anyio
import msgspec
import pydantic
import pytest

from supervisor import Agent, ConfigError, Image, Message, ProviderError, ProvidersUnavailable
from supervisor._agents.values import pack, unpack
from supervisor._journal.codec import decode, encode
from supervisor._journal.records import Packed
from supervisor.testing import Scripted, call
from tests.journal.kit import all_written, crash_image, reading
from tests.runtime.kit import ANSWER, sent, supervising

pytestmark = pytest.mark.anyio


@dataclasses.dataclass
class Job:
    number: int
    path: Path = Path("here")


class Order(pydantic.BaseModel):
    due: datetime.date


class Colour(enum.Enum):
    RED = "red"


class Crash:
    """Runs an agent up to its `here()`, and then again from the journal as it was at that moment."""

    def __init__(self, path):
        self.path, self.reached, self.over, self.effects = path, anyio.Event(), False, []

    async def effect(self, name: str) -> dict:
        self.effects.append(name)
        return {"receipt": len(self.effects)}

    async def here(self):
        if not self.over:
            self.reached.set()
            await anyio.sleep_forever()

    async def play(self, main, task=None, *, before=(ANSWER,), after=(ANSWER,), letters=()):
        agent = Agent("a", provider="p0", main=main, tools=[self.effect])
        async with supervising(Scripted(before), journal=self.path, shutdown_seconds=0) as sup:
            run = await sup.launch(agent, task)
            for letter in letters:
                await run.send(letter)
            with anyio.fail_after(60):
                await self.reached.wait()
            await all_written(sup)
            self.image = crash_image(self.path)
        self.over, self.provider = True, Scripted(after)
        async with supervising(self.provider, journal=self.image) as sup:
            [self.run] = await sup.resume(agent)
            result = await self.run.result()
        assert result.status == "completed", result
        return result.output


@pytest.fixture
async def crash(path):
    return Crash(path)


async def test_nothing_done_through_the_context_is_done_twice(crash):
    async def main(ctx):
        plan = await ctx.answer()
        receipts = [(await ctx.call("effect", name=name)).value for name in ("mail", "post", "mail")]
        await crash.here()
        return plan.text, receipts, (await ctx.answer("Now sum up.")).text

    before = [call("effect", name="search"), "Mail it."]
    output = await crash.play(main, Job(7), before=before, after=["All sent."])
    assert output == ("Mail it.", [{"receipt": 2}, {"receipt": 3}, {"receipt": 4}], "All sent.")
    assert crash.effects == ["search", "mail", "post", "mail"]
    assert [m.role for m in crash.run.history] == [
        "user",
        "assistant",
        "tool",
        "assistant",
        "user",
        "assistant",
    ]


@pytest.mark.parametrize("first", [True, False], ids=["save then work", "work then save"])
async def test_a_checkpoint_is_given_back_and_the_steps_after_it_are_not_repeated(crash, first):
    starts = []

    async def main(ctx):
        starts.append(ctx.saved)
        await ctx.call("effect", name="log in")
        for number in range(ctx.saved or 0, 4):
            if first:
                await ctx.checkpoint(number)
            await ctx.call("effect", name=f"item {number}")
            if number == 2:
                await crash.here()
            await ctx.checkpoint(number + 1)
        return ctx.task

    assert await crash.play(main, Job(7)) == Job(7)
    assert starts == [None, 2]
    assert crash.effects == ["log in", "item 0", "item 1", "item 2", "log in", "item 3"]


async def test_a_call_from_code_that_was_in_flight_has_an_unknown_outcome(crash):
    async def effect(name: str) -> str:
        crash.effects.append(name)
        await crash.here()

    async def main(ctx):
        return await ctx.call("effect", name="pay")

    crash.effect = effect
    result = await crash.play(main)
    assert (result.is_error, "unknown" in result.text, crash.effects) == (True, True, ["pay"])


async def test_a_different_prompt_is_put_to_the_model(crash):
    async def main(ctx):
        reply = await ctx.answer("After the crash?" if crash.over else "Before the crash?")
        await crash.here()
        return reply.text

    assert await crash.play(main, before=["Old."], after=["New."]) == "New."
    assert sent(crash.provider.requests[0]).split("\n") == ["Before the crash?", "Old.", "After the crash?"]


async def test_an_outage_that_the_agent_outlived_is_replayed_with_all_that_followed(crash):
    async def main(ctx):
        try:
            await ctx.answer("Mail the first.")
        except ProvidersUnavailable as error:
            cause = error.errors["p0"].kind
        reply = await ctx.answer("Mail the second.")
        await crash.here()
        return cause, reply.text

    before = [ProviderError("bad_request", "refused"), call("effect", name="mail"), "Sent."]
    output = await crash.play(main, before=before, after=before[1:])
    assert (output, crash.effects, crash.provider.requests) == (("bad_request", "Sent."), ["mail"], [])


async def test_a_set_is_the_same_value_in_whatever_order_it_is_held(crash):
    async def effect(numbers: list[int]) -> str:
        crash.effects.append(numbers)

    async def main(ctx):
        numbers = set(range(8, -1, -8) if crash.over else range(0, 9, 8))  # as strings do in a new process
        orders.add(tuple(numbers))
        await ctx.answer({"numbers": numbers})
        await ctx.call("effect", numbers=numbers)
        await ctx.send(ctx.run, numbers)
        children.add((await ctx.launch(Agent("child", main=lambda ctx: ctx.receive()), [numbers])).id)
        await crash.here()
        await ctx.send(ctx.run, "end")
        return [await ctx.receive(), await ctx.receive()]

    crash.effect, orders, children = effect, set(), set()
    assert await crash.play(main) == [{0, 8}, "end"]
    assert (len(orders), len(children), len(crash.effects), crash.provider.requests) == (2, 1, 1, [])


async def test_messages_keep_their_types_and_none_is_lost_or_doubled(crash):
    async def main(ctx):
        got = [await ctx.receive(Job)]
        with pytest.raises(TimeoutError):
            await ctx.receive(int, timeout=0 if not crash.over else None)
        await crash.here()
        got += [await ctx.receive(Job), await ctx.receive()]
        with pytest.raises(TimeoutError):
            await ctx.receive(timeout=0)
        return got

    assert await crash.play(main, letters=["note", Job(1), Job(2)]) == [Job(1), Job(2), "note"]


async def test_children_come_back_and_one_that_is_not_asked_for_is_cancelled(crash):
    async def worker(ctx):
        await ctx.call("effect", name=ctx.task)
        if ctx.task != "quick":
            await ctx.send(ctx.parent, ctx.task)
            return await ctx.receive()
        return Job(0)

    child = Agent("worker", main=worker, tools=[crash.effect])
    ids = []

    async def main(ctx):
        quick, slow = await ctx.launch(child, "quick"), await ctx.launch(child, "slow")
        ids.append((quick.id, slow.id))
        await quick.result()
        await ctx.receive()
        if not crash.over:
            await ctx.launch(child, "forgotten")
        await crash.here()
        await ctx.send(slow.id, "go")
        return (await quick.result()).output, (await slow.result()).output

    assert await crash.play(main) == (Job(0), "go")
    assert (ids[0], sorted(crash.effects)) == (ids[1], ["forgotten", "quick", "slow"])
    with reading(crash.image) as store:
        ends = sorted((run.head.status, run.head.reason or "") for run in store.runs(parent=crash.run.id))
    assert ends == [("cancelled", "parent_ended"), ("completed", ""), ("completed", "")]


async def test_a_parent_that_waits_for_its_child_is_suspended_with_it(path):
    began = anyio.Event()

    async def worker(ctx):
        began.set()
        return await ctx.receive()

    async def main(ctx):
        child = await ctx.launch(Agent("worker", main=worker))
        if resumed:
            await ctx.send(child, "done")
        return (await child.result()).output

    agent, resumed = Agent("a", main=main), False
    async with supervising(journal=path) as sup:
        await sup.launch(agent)
        await began.wait()
    resumed = True
    async with supervising(journal=path) as sup:
        [run] = await sup.resume(agent)
        assert (await run.result()).output == "done"


async def test_a_resumed_parent_that_is_cancelled_as_the_supervisor_closes_ends_its_descendants(path):
    began = anyio.Event()

    async def main(ctx):
        if ctx.task < 2:
            await ctx.launch(agent, ctx.task + 1)
        else:
            began.set()
        await ctx.receive()

    agent = Agent("a", main=main)
    async with supervising(journal=path) as sup:
        await sup.launch(agent, 0)
        await began.wait()
    async with supervising(journal=path) as sup:
        [run] = await sup.resume(agent)
        run.cancel()
    with reading(path) as store:
        ends = sorted((run.head.status, run.head.reason) for run in store.runs())
    assert ends == [("cancelled", "cancelled"), ("cancelled", "parent_ended"), ("cancelled", "parent_ended")]


async def test_a_value_that_cannot_be_stored_is_refused_and_nothing_starts(path):
    async def main(ctx):
        with pytest.raises(ConfigError, match=r"checkpoint cannot be stored \(it holds a Run\)"):
            await ctx.checkpoint({"run": ctx.run})
        return await ctx.receive()

    async with supervising(journal=path) as sup:
        with pytest.raises(ConfigError, match="cannot be stored"):
            await sup.launch(Agent("a", main=main), object())
        run = await sup.launch(Agent("a", main=main))
        with pytest.raises(ConfigError, match="cannot be stored"):
            await run.send(anyio.Event())
        await run.send("fine")
        assert (await run.result()).output == "fine"
    with reading(path) as store:
        assert len(store.runs()) == 1


@pytest.mark.parametrize(
    "value",
    [
        None,
        {"a": [1, 2.5, None, "\ud83d"]},
        {1: (2, 3), (4, 5): {6}},
        [Job(1), Colour.RED, Order(due=datetime.date(2030, 1, 2))],
        ["See", Image("https://example.com/a.png")],
        Message("user", "Hello"),
        b"\x00\xff",
        math.inf,
        2**80,
        Path("a/b"),
        datetime.datetime(2030, 1, 2, 3, 4),
    ],
    ids=ascii,
)
def test_a_value_comes_back_equal(value):
    assert unpack(decode(encode(pack(value)), Packed)) == value


def test_a_value_whose_class_is_gone_or_changed_comes_back_as_data():
    assert unpack(Packed({"number": 1}, "not_imported:Job")) == {"number": 1}
    assert unpack(msgspec.structs.replace(pack(Job(1)), data={"other": 1})) == {"other": 1}
