"""Custom agents: what they do through their context, their mailboxes and their children."""

import asyncio

import anyio
import msgspec
import pytest

from supervisor import Agent, Message, Policy, UsageError
from supervisor.testing import Reply, Scripted, call
from tests.runtime.kit import ANSWER, LOOPING, add, forever, on_screen, play, supervising, watch

pytestmark = pytest.mark.anyio


class Job(msgspec.Struct):
    number: int


async def test_a_custom_agent_generates_calls_tools_and_returns_any_value():
    async def main(ctx):
        reply = await ctx.generate(f"Please: {ctx.task}")
        (result,) = await ctx.call_tools()
        direct = await ctx.call("add", a=result.value, b=10)
        final = await ctx.answer()
        return {"asked": reply.tool_calls[0].name, "sum": direct.value, "said": final.text}

    provider = Scripted([call("add", a=1, b=2), call("add", a=2, b=2), ANSWER])
    played = await play(provider, main=main, tools=[add], task="add")
    assert played.result.output == {"asked": "add", "sum": 13, "said": ANSWER}
    assert msgspec.json.decode(played.events[-1].output) == played.result.output
    assert provider.requests[0].messages == (Message("user", "Please: add"),)


async def test_a_custom_agent_cannot_swallow_its_halt():
    async def stubborn(ctx):
        while True:
            try:
                await ctx.generate("Go on.")
            except Exception:
                continue

    assert (await play(Scripted([ANSWER]), main=stubborn)).result.status == "halted"


async def test_calls_from_code_are_supervised():
    blocked = []

    async def main(ctx):
        while True:
            blocked.append((await ctx.call("add", a=0, b=0)).blocked)

    played = await play(Scripted([ANSWER]), main=main, tools=[add])
    assert (blocked, played.result.status) == ([False, False, True, True, True], "halted")


async def test_reported_progress_clears_strikes():
    async def main(ctx):
        for step in range(8):
            await ctx.generate("Go on.")
            await ctx.report_progress(f"saved part {step}")

    played = await play(Scripted([ANSWER]), main=main)
    assert (played.result.status, set(played.actions)) == ("completed", {"steer"})


async def test_agents_exchange_typed_messages_and_others_stay_in_the_mailbox():
    async def worker(ctx):
        job = await ctx.receive(Job)
        await ctx.send(ctx.parent, Job(job.number * 2))
        return await ctx.receive(str)

    async def boss(ctx):
        child = await ctx.launch(Agent("worker", main=worker))
        await ctx.send(child, "first")
        await ctx.send(child, Job(21))
        with pytest.raises(TimeoutError):
            await ctx.receive(str, timeout=5)
        return await ctx.receive(Job), (await child.result()).output

    assert (await play(Scripted([ANSWER]), main=boss)).result.output == (Job(42), "first")


async def test_a_full_mailbox_makes_the_sender_wait():
    async def slow(ctx):
        await anyio.sleep(50)
        return [await ctx.receive() for _ in range(300)]

    async with supervising() as sup:
        start, run = anyio.current_time(), await sup.launch(Agent("a", main=slow))
        for number in range(300):
            await run.send(number)
        assert anyio.current_time() - start == pytest.approx(50)
        assert (await run.result()).output == list(range(300))


async def test_a_child_is_supervised_under_its_parents_policy_and_ends_with_it():
    async def parent(ctx):
        looping = await ctx.launch(Agent("child", provider="p0"), "Go.")
        await looping.result()
        return looping, await ctx.launch(Agent("idle", main=forever))

    played = await play(Scripted([LOOPING]), main=parent, policy=Policy(halt_after=1))
    looping, idle = [await watch(child) for child in played.result.output]
    assert (looping.actions, looping.events[0].parent) == (["halt"], played.run.id)
    assert looping.result.detail.endswith(", after 1 strike")
    assert (idle.result.status, idle.result.reason) == ("cancelled", "parent_ended")


async def test_a_main_that_is_not_async_fails_with_the_cause():
    assert "async function" in (await play(Scripted([ANSWER]), main=lambda ctx: None)).result.detail


async def test_a_worker_may_give_many_jobs_the_same_short_answer():
    reviews = [
        "Loved it",
        "A joy to use",
        "Five stars",
        "Would buy again",
        "Superb",
        "Just right",
        "Brilliant",
    ]

    async def worker(ctx):
        while True:
            await ctx.send(ctx.parent, (await ctx.generate(await ctx.receive(str))).text)

    async def boss(ctx):
        child = await ctx.launch(Agent("worker", provider="p0", main=worker))
        for review in reviews:
            await ctx.send(child, review)
        return [await ctx.receive(timeout=60) for _ in reviews]

    assert (await play(Scripted(["positive"]), main=boss)).result.output == ["positive"] * 7


async def test_a_step_counter_in_the_prompt_does_not_hide_a_stuck_call():
    async def main(ctx):
        for step in range(100):
            await ctx.generate(f"Step {step}. Keep going.")
            await ctx.call_tools()

    played = await play(Scripted([call("add", a=0, b=0)]), main=main, tools=[add])
    assert played.result.status == "halted"
    assert len(played.of("tool_finished")) < 5


async def test_prompts_that_alternate_are_not_a_person():
    async def main(ctx):
        for step in range(100):
            await ctx.generate(
                ["Your colleague says: after you.", "Your colleague says: no, I insist."][step % 2]
            )

    played = await play(Scripted([ANSWER]), main=main)
    assert played.result.status == "halted"
    assert "re_ask" not in {event.kind for event in played.of("steered")}


async def test_a_cancelled_generate_is_retracted():
    async def main(ctx):
        with anyio.move_on_after(1):
            await ctx.generate()
        await ctx.generate()

    assert (
        on_screen((await play(Scripted([Reply("It is probably", fail_at=2), ANSWER]), main=main)).items)
        == ANSWER
    )


async def test_cancelled_calls_keep_the_results_that_were_ready():
    async def main(ctx):
        await ctx.generate()
        with anyio.move_on_after(5):
            await ctx.call_tools()
        await ctx.generate()

    provider = Scripted([Reply(calls=[call("add", a=1, b=1), call("add", a=99, b=1)]), ANSWER])
    await play(provider, main=main, tools=[add])
    done, interrupted = provider.requests[1].messages[2:]
    assert (done.text, "may have taken effect" in interrupted.text) == ("2", True)


async def test_concurrent_answers_take_turns():
    async def main(ctx):
        return [reply.text for reply in await asyncio.gather(ctx.answer("First?"), ctx.answer("Second?"))]

    played = await play(Scripted([call("add", a=1, b=1), "It is two.", ANSWER]), main=main, tools=[add])
    assert played.result.output == ["It is two.", ANSWER]


async def test_work_in_a_stray_task_ends_with_its_run():
    async def main(ctx):
        task = asyncio.create_task(ctx.generate())
        await anyio.sleep(1)
        return [task]

    async with supervising(Scripted([ANSWER], chunk_seconds=1)) as sup:
        run = await sup.launch(Agent("a", provider="p0", main=main), "Go.")
        with pytest.raises(UsageError, match="has ended"):
            await (await run.result()).output[0]
        assert (await watch(run)).events[-1].type == "run_finished"


async def test_a_call_from_code_does_not_turn_the_next_prompt_into_a_nudge():
    async def main(ctx):
        for number in range(12):
            await ctx.answer(f"Is ticket {1000 + number} spam?")
            await ctx.call("add", a=number, b=1000)
        return "All are sorted."

    played = await play(Scripted([ANSWER]), main=main, tools=[add])
    assert (played.result.status, played.result.output) == ("completed", "All are sorted.")
