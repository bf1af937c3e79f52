"""A person steps in."""

import anyio
import pytest

from supervisor import Agent, Policy
from supervisor.stop import Time, Turns
from supervisor.testing import Scripted, call
from tests.runtime.kit import ANSWER, LOOPING, assert_valid, supervising, watch

pytestmark = pytest.mark.anyio

KINDS = pytest.mark.parametrize("main", [None, lambda ctx: ctx.answer()], ids=["built-in", "custom"])
PAUSING = Policy(on_halt="pause")


class Files:
    def __init__(self):
        self.deleted = []

    async def delete(self, name: str) -> str:
        await anyio.sleep(5)
        self.deleted.append(name)
        return f"Deleted {name}."


@KINDS
async def test_a_pause_lets_a_call_finish_and_takes_no_time_from_the_budget(main):
    files, provider = Files(), Scripted([call("delete", name="a"), ANSWER])
    async with supervising(provider) as sup:
        run = await sup.launch(
            Agent("a", provider="p0", tools=[files.delete], main=main, stop=Time(60)), "Go."
        )
        await anyio.sleep(1)
        run.pause()
        await anyio.sleep(1000)
        assert (run.status, files.deleted, len(provider.requests)) == ("paused", ["a"], 1)
        run.unpause()
        played = await watch(run)
    assert played.result.status == "completed"
    assert [len(played.of(kind)) for kind in ("run_paused", "run_continued")] == [1, 1]


@KINDS
async def test_steering_stops_the_calls_that_have_not_begun(main):
    files, provider = Files(), Scripted([call("delete", name="everything"), ANSWER], chunk_seconds=1)
    async with supervising(provider) as sup:
        run = await sup.launch(Agent("a", provider="p0", tools=[files.delete], main=main), "Go.")
        await anyio.sleep(1)
        run.pause()
        await anyio.sleep(100)
        await run.steer("Delete nothing.")
        await anyio.sleep(100)
        assert run.status == "paused"
        run.unpause()
        assert (await run.result()).status == "completed"
    assert (files.deleted, provider.requests[1].messages[-1].text) == ([], "Delete nothing.")
    assert_valid(provider.requests[1].messages)


async def test_children_pause_with_their_parent():
    async def main(ctx):
        child = await ctx.launch(Agent("c", provider="p0", tools=[files.delete], stop=Time(60)), "Go.")
        return (await child.result()).output

    files, provider = Files(), Scripted([call("delete", name="a"), ANSWER])
    async with supervising(provider) as sup:
        run = await sup.launch(Agent("a", main=main))
        await anyio.sleep(1)
        run.pause()
        await anyio.sleep(1000)
        assert len(provider.requests) == 1
        run.unpause()
        assert (await run.result()).output == ANSWER


@KINDS
@pytest.mark.parametrize("how", ["unpause", "send", "steer"])
async def test_a_halt_can_pause_for_a_person(main, how):
    provider = Scripted([*[LOOPING] * 4, ANSWER])
    async with supervising(provider, policy=PAUSING) as sup:
        run = await sup.launch(Agent("a", provider="p0", main=main), "Go.")
        await anyio.sleep(1000)
        await run.send("tick", background=True) if main else None
        assert (run.status, len(provider.requests)) == ("paused", 4)
        run.unpause() if how == "unpause" else await getattr(run, how)("Be brief.")
        played = await watch(run)
    assert (played.result.status, played.of("run_paused")[0].reason) == ("completed", "loop")
    told = provider.requests[-1].messages[-1].text.startswith("Be brief.")
    assert told == (how == "steer" or (how == "send" and main is None))


async def test_a_child_waits_while_its_parent_is_paused_for_its_budget():
    async def main(ctx):
        child = await ctx.launch(Agent("c", provider="p0", tools=[files.delete]), "Go.")
        return (await child.result()).output

    files, provider = Files(), Scripted([call("delete", name="a"), call("delete", name="b"), ANSWER])
    async with supervising(provider, policy=PAUSING) as sup:
        run = await sup.launch(Agent("a", main=main, stop=Turns(2)))
        await anyio.sleep(1000)
        assert (run.status, len(provider.requests)) == ("paused", 2)
        run.unpause()
        assert (await run.result()).output == ANSWER


async def test_a_paused_run_can_be_cancelled():
    async with supervising(Scripted([LOOPING]), policy=PAUSING) as sup:
        run = await sup.launch(Agent("a", provider="p0"), "Go.")
        await anyio.sleep(1000)
        run.cancel()
        assert (await run.result()).status == "cancelled"
