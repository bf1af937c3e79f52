"""A person's order takes effect, whatever the run is in the middle of."""

import anyio
import pytest

from supervisor import Agent, Policy
from supervisor.stop import Time
from supervisor.testing import Reply, Scripted, call
from tests.runtime.kit import ANSWER, LOOPING, add, on_screen, supervising, watch

pytestmark = pytest.mark.anyio

QUICK_RETURN = Policy(return_after=1)


def adder(policy=QUICK_RETURN, **settings):
    return Agent("a", provider="p0", tools=[add], policy=policy, **settings)


def answered_by(played):
    return [turn.provider for turn in played.of("turn_committed")]


@pytest.mark.parametrize("at", [2, 8], ids=["in a reply", "in a call"])
async def test_the_fallback_gets_the_request_after_a_healthy_reply(at):
    small = Scripted([Reply("Let me add.", [call("add", a=5, b=1)]), ANSWER], chunk_seconds=0.75)
    async with supervising(small, Scripted([call("add", a=0, b=2)])) as sup:
        run = await sup.launch(adder(), "Go.")
        await anyio.sleep(at)
        run.escalate()
        played = await watch(run)
    assert answered_by(played) == ["p0", "p1", "p0"]
    assert played.of("provider_failed") == []


@pytest.mark.parametrize("chunks", [0, 3])
@pytest.mark.parametrize(("at", "by"), [(0.1, 2.1), (20, 20.5)])
async def test_a_silent_provider_is_not_waited_for(chunks, at, by):
    small = Scripted([Reply("Let me think about the dog.", fail_at=chunks), "Fine."])
    async with supervising(small, Scripted([ANSWER])) as sup:
        began, run = anyio.current_time(), await sup.launch(adder(), "Go.")
        await anyio.sleep(at)
        run.escalate()
        played = await watch(run)
        assert anyio.current_time() - began <= by
        assert (played.result.output, on_screen(played.items)) == (ANSWER, ANSWER)
        assert [(each.kind, each.breaker) for each in played.of("provider_failed")] == [("stall", "closed")]
        assert (await (await sup.launch(adder(), "Go.")).result()).output == "Fine."


async def test_a_reply_that_hangs_later_is_dropped_then():
    small = Scripted([Reply("Let me think about the dog for a while.", fail_at=8)], chunk_seconds=1)
    async with supervising(small, Scripted([ANSWER])) as sup:
        began, run = anyio.current_time(), await sup.launch(adder(), "Go.")
        await anyio.sleep(1.5)
        run.escalate()
        assert (await run.result()).output == ANSWER
        assert anyio.current_time() - began == pytest.approx(10, abs=0.5)


async def test_a_run_that_queues_for_a_hung_provider_leaves_the_queue():
    small = Scripted([Reply(fail_at=0)], max_concurrency=1)
    async with supervising(small, Scripted([ANSWER])) as sup:
        _, run = [await sup.launch(adder(), "Go.") for _ in range(2)]
        await anyio.sleep(5)
        run.escalate()
        with anyio.fail_after(1):
            assert (await run.result()).output == ANSWER
    assert len(small.requests) == 1


async def test_the_fallback_gets_the_request_after_a_final_answer_and_a_new_message():
    async with supervising(Scripted(["It is in the garden."], chunk_seconds=1), Scripted([ANSWER])) as sup:
        run = await sup.launch(adder(interactive=True), "Go.")
        await anyio.sleep(2)
        run.escalate()
        await anyio.sleep(60)
        await run.send("Are you sure?")
        run.finish()
        assert answered_by(await watch(run)) == ["p0", "p1"]


@pytest.mark.parametrize("fallbacks", [1, 2])
async def test_a_loop_in_the_reply_that_was_in_flight_is_not_held_against_the_fallback(fallbacks):
    others = [Scripted([ANSWER]) for _ in range(fallbacks)]
    async with supervising(Scripted([LOOPING], chunk_seconds=0.1), *others) as sup:
        run = await sup.launch(adder(Policy(escalate_after=1, halt_after=1)), "Go.")
        await anyio.sleep(0.5)
        run.escalate()
        assert answered_by(await watch(run)) == ["p1"]


@pytest.mark.parametrize(("order", "status"), [("cancel", "halted"), ("pause", "paused")])
async def test_an_earlier_message_does_not_undo_an_order_that_meets_a_halt(order, status):
    async def slow_to_stop() -> None:
        with anyio.CancelScope() as scope:
            try:
                await anyio.sleep_forever()
            finally:
                scope.shield = True
                await anyio.sleep(3)

    async with supervising(model := Scripted([call("slow_to_stop"), ANSWER])) as sup:
        run = await sup.launch(Agent("a", provider="p0", tools=[slow_to_stop], stop=Time(10)), "Go.")
        await anyio.sleep(1)
        await run.send("Try the garden.")
        await anyio.sleep(10)
        getattr(run, order)()
        await anyio.sleep(60)
        assert (run.status, len(model.requests)) == (status, 1)
