"""Runs that are cut short at awkward moments, and taken up again."""

import asyncio

import anyio
import pytest

from supervisor import Agent, ProviderError, UsageError
from supervisor.testing import Scripted, call
from tests.journal.kit import all_written, crash_image, until
from tests.runtime.kit import ANSWER, LOOPING, sent, supervising, watch

pytestmark = pytest.mark.anyio


class Shop:
    def __init__(self):
        self.paid = []

    async def pay(self, who: str) -> str:
        self.paid.append(who)
        return f"Paid {who}."


@pytest.mark.parametrize("end", ["cancelled", "failed"])
async def test_a_family_that_was_cancelled_or_lost_its_provider_repeats_nothing(path, end):
    shop, reopened = Shop(), False

    async def clerk(ctx):
        await ctx.call("pay", who="baker")
        await ctx.send(ctx.parent, "paid")
        return await ctx.receive()

    async def main(ctx):
        await ctx.call("pay", who="butcher")
        child = await ctx.launch(Agent("clerk", main=clerk, tools=[shop.pay]))
        await ctx.receive()
        if end == "cancelled" and not reopened:
            ctx.run.cancel()
        await ctx.send(child, (await ctx.answer("Sum up.")).text)
        return (await child.result()).output

    agent = Agent("a", provider="p0", main=main, tools=[shop.pay])
    async with supervising(Scripted([ProviderError("auth", "expired")]), journal=path) as sup:
        run = await sup.launch(agent)
        assert (await run.result()).status == end
    reopened = True
    async with supervising(Scripted([ANSWER]), journal=path) as sup:
        [run] = await sup.resume(agent, run=run.id)
        assert ((await run.result()).output, shop.paid) == (ANSWER, ["butcher", "baker"])
    assert [message.text for message in run.history] == ["Sum up.", ANSWER]


async def test_a_crash_while_a_finished_parents_children_stop_repeats_nothing(path):
    shop, images = Shop(), []

    async def slow_to_stop(ctx):
        try:
            await ctx.send(ctx.parent, "up")
            await anyio.sleep_forever()
        finally:
            with anyio.CancelScope(shield=True):
                await all_written(sup)
                images.append(crash_image(path))

    async def main(ctx):
        await ctx.launch(Agent("child", main=slow_to_stop))
        await ctx.receive()
        return (await ctx.call("pay", who="butcher")).text

    agent = Agent("a", main=main, tools=[shop.pay])
    async with supervising(journal=path) as sup:
        await (await sup.launch(agent)).result()
    async with supervising(journal=images[0]) as sup:
        [run] = await sup.resume(agent)
        assert ((await run.result()).output, shop.paid) == ("Paid butcher.", ["butcher"])


@pytest.mark.parametrize("how", ["resume", "steer"])
async def test_a_message_that_reopens_a_custom_agent_leaves_its_task_alone(path, how):
    async def main(ctx):
        for number in range(ctx.saved or 0, len(ctx.task)):
            await ctx.answer(f"Describe the {ctx.task[number]}.")
            await ctx.checkpoint(number + 1)
        return ctx.task

    def model(request):
        return (
            "A cat sleeps." if len(request.messages) == 1 else ANSWER if "Brief" in sent(request) else LOOPING
        )

    agent = Agent("a", provider="p0", main=main)
    async with supervising(Scripted([model]), journal=path) as sup:
        run = await sup.launch(agent, ["cat", "dog"])
        assert (await run.result()).status == "halted"
        if how == "steer":
            await run.steer("Briefly.")
        else:
            [run] = await sup.resume(agent, run=run.id, message="Briefly.")
        assert (await run.result()).output == ["cat", "dog"]
    assert [message.text for message in run.history[-2:]] == ["Briefly.", ANSWER]


async def test_a_reply_that_came_after_a_reopening_is_given_back_in_place_of_the_outage(path):
    async def main(ctx):
        reply = await ctx.answer()
        await ctx.report_progress()
        return reply.text, await ctx.receive()

    agent = Agent("a", provider="p0", main=main)
    async with supervising(Scripted([ProviderError("auth", "expired"), ANSWER]), journal=path) as sup:
        await (run := await sup.launch(agent, "Tell me.")).result()
        [run] = await sup.resume(agent, run=run.id)
        await until(run, "progress_reported")
    async with supervising(Scripted(["Unused."]), journal=path) as sup:
        [run] = await sup.resume(agent)
        await run.send("End.")
        assert (await run.result()).output == (ANSWER, "End.")


async def test_steering_a_run_that_found_no_provider_does_not_put_its_task_again(path):
    async with supervising(Scripted([ProviderError("auth", "expired"), ANSWER]), journal=path) as sup:
        run = await sup.launch(Agent("a", provider="p0", main=lambda ctx: ctx.answer()), "Tell me.")
        await run.result()
        await run.steer("Briefly.")
        await run.result()
    assert [message.text for message in run.history] == ["Tell me.", "Briefly.", ANSWER]


async def test_the_old_handle_of_a_resumed_run_cannot_start_it_a_second_time(path):
    agent = Agent("a", provider="p0", interactive=True)
    provider = Scripted([lambda request: ANSWER if "Brief" in sent(request) else LOOPING])
    async with supervising(provider, journal=path) as sup:
        old = await sup.launch(agent, "Tell me.")
        await old.result()
        [new] = await sup.resume(agent, run=old.id, message="Briefly.")
        with pytest.raises(UsageError, match="was resumed"):
            await old.send("Once more.")
        new.finish()
        assert (await new.result()).output == ANSWER


@pytest.mark.parametrize("last", ["Sunny.", ProviderError("auth", "expired")])
async def test_an_agent_that_is_due_a_restart_during_a_shutdown_can_be_resumed(path, last):
    asked, restarted = anyio.Event(), anyio.Event()

    async def slow() -> str:
        await asked.wait()
        restarted.set()
        async with run.subscribe(["run_restarted", "run_finished", "provider_failed"]) as events:
            await anext(events)
        return "Done."

    class Late(Scripted):
        async def _play(self, reply, number):
            asked.set()
            await closing.wait()
            async for chunk in super()._play(reply, number):
                yield chunk

    closing, agent = anyio.Event(), Agent("a", provider="p1", restart="permanent")
    async with supervising(Scripted([call("slow")]), Late([last]), journal=path) as sup:
        run = await sup.launch(agent, "Weather?")
        await sup.launch(Agent("b", provider="p0", tools=[slow]), "Work.")
        await restarted.wait()
        closing.set()
    assert run.status == "suspended"
    async with supervising(Scripted([ANSWER]), Scripted(["Rain now."]), journal=path) as sup:
        [run] = await sup.resume(agent)
        run.finish()
        assert (await run.result()).output == "Rain now."


@pytest.mark.parametrize("cancelled", [False, True])
async def test_a_resumed_child_may_write_to_a_sibling_that_is_not_back_yet(path, cancelled):
    resumed, sending = False, anyio.Event()

    async def writer(ctx):
        sibling = await ctx.receive()
        if not resumed:
            await anyio.sleep_forever()
        sending.set()
        await ctx.send(sibling, "hello")

    async def main(ctx):
        first = await ctx.launch(Agent("writer", main=writer))
        if resumed:
            await sending.wait()
        second = await ctx.launch(Agent("reader", main=lambda ctx: ctx.receive()))
        await ctx.send(first, second.id)
        await ctx.report_progress()
        with anyio.fail_after(60):
            return (await first.result()).status, (await second.result()).output

    agent = Agent("a", main=main)
    async with supervising(journal=path) as sup:
        await until(run := await sup.launch(agent), "progress_reported")
        if cancelled:
            run.cancel()
            await run.result()
            resumed = True
            [run] = await sup.resume(agent, run=run.id)
            await run.result()
    if not cancelled:
        resumed = True
        async with supervising(journal=path) as sup:
            [run] = await sup.resume(agent)
            await run.result()
    assert (await run.result()).output == ("completed", "hello")


@pytest.mark.parametrize("caller", ["model", "code", "code, in a task of its own"])
async def test_a_cancelled_call_is_reported_as_unknown(path, caller):
    began = anyio.Event()

    async def deploy() -> str:
        began.set()
        await anyio.sleep_forever()

    async def main(ctx):
        if caller == "code":
            await ctx.call("deploy")
        task = asyncio.create_task(ctx.call("deploy"))
        task.add_done_callback(lambda done: done.cancelled() or done.exception())
        await anyio.sleep_forever()

    agent = Agent("a", provider="p0", tools=[deploy], main=None if caller == "model" else main)
    async with supervising(Scripted([call("deploy")]), journal=path) as sup:
        run = await sup.launch(agent, "Ship it.")
        await began.wait()
        run.cancel()
        *_, cut, end = (await watch(run)).events
    assert (cut.type, cut.tool, cut.outcome_unknown, end.type) == (
        "tool_finished",
        "deploy",
        True,
        "run_finished",
    )
