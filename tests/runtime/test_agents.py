"""Launched agents: the built-in loop, custom ones, mailboxes, children and isolation."""

import asyncio
import gc

import anyio
import msgspec
import pytest

from supervisor import Agent, ConfigError, Image, Message, Policy, ProviderError, Supervisor, Text, UsageError
from supervisor.testing import Reply, Scripted, call
from tests.runtime.kit import ANSWER, LOOPING, next_reply, on_screen, play, supervising, watch

pytestmark = pytest.mark.anyio


class Job(msgspec.Struct):
    number: int


async def add(a: int, b: int) -> int:
    await anyio.sleep(a)
    return a + b


async def forever(ctx):
    await anyio.sleep_forever()


async def test_calls_run_in_parallel_and_results_keep_their_order():
    provider = Scripted(
        [Reply(calls=[call("add", a=9, b=1), call("add", a=2, b=1), call("add", a="x")]), ANSWER]
    )
    start = anyio.current_time()
    await play(provider, tools=[add])
    assert anyio.current_time() - start == pytest.approx(9)
    results = provider.requests[1].messages[2:]
    assert [message.text for message in results[:2]] == ["10", "3"]
    assert [message.is_error for message in results] == [False, False, True]


async def test_calls_that_share_an_id_each_get_their_own_result():
    calls = [msgspec.structs.replace(call("add", a=a, b=0), id="same") for a in (1, 2)]
    provider = Scripted([Reply(calls=calls), ANSWER])
    await play(provider, tools=[add])
    _, reply, *results = provider.requests[1].messages
    assert {m.tool_call_id: m.text for m in results} == dict(
        zip([c.id for c in reply.tool_calls], "12", strict=True)
    )


async def test_a_task_may_hold_images_or_be_a_typed_value():
    provider, picture = (
        Scripted([ANSWER]),
        Message("user", (Text("Look."), Image("data:image/png;base64,AA=="))),
    )
    await play(provider, task=picture)
    await play(provider, task=Job(3))
    assert [request.messages[0] for request in provider.requests] == [
        picture,
        Message("user", '{"number":3}'),
    ]


@pytest.mark.parametrize("finish", ["length", "pause_turn"])
async def test_a_reply_that_was_cut_off_says_so(finish):
    result = (await play(Scripted([Reply(ANSWER, finish=finish)]))).result
    assert (result.status, result.reason, result.output) == ("completed", finish, ANSWER)


async def test_an_interactive_agent_waits_answers_each_message_and_finishes():
    async with supervising(Scripted(["Hello there.", ANSWER, "Goodbye now."])) as sup:
        run = await sup.launch(Agent("a", provider="p0", interactive=True))
        await anyio.sleep(1000)
        assert run.status == "waiting"
        async with run.stream() as items:
            await run.send("Hi.")
            assert await next_reply(items) == "Hello there."
        await run.send("Where was the dog?")
        await run.send("Bye.")
        run.finish()
        assert (await run.result()).output == "Goodbye now."
        with pytest.raises(UsageError, match="it is completed"):
            await run.send("One more thing.")


async def test_a_message_to_a_working_agent_joins_after_the_results():
    provider = Scripted([call("add", a=5, b=1), ANSWER])
    async with supervising(provider) as sup:
        run = await sup.launch(Agent("a", provider="p0", tools=[add]), "Add.")
        await anyio.sleep(1)
        await run.send("Be quick.")
        await run.result()
    assert [message.text for message in provider.requests[1].messages[2:]] == ["6", "Be quick."]


async def test_a_message_that_came_before_a_halt_is_not_lost():
    provider = Scripted([*[LOOPING] * 4, ANSWER], chunk_seconds=0.01)
    async with supervising(provider) as sup:
        run = await sup.launch(Agent("a", provider="p0"), "Tell a story.")
        await anyio.sleep(0.1)
        await run.send("Stop, just say where it was.")
        assert (await run.result()).output == ANSWER


@pytest.mark.parametrize("step", [Reply("Thinking", fail_at=1), call("add", a=99, b=0)])
async def test_cancel_stops_a_run_wherever_it_is(step):
    async with supervising(Scripted([step])) as sup:
        run = await sup.launch(Agent("a", provider="p0", tools=[add]), "Go.")
        await anyio.sleep(1)
        start = anyio.current_time()
        run.cancel()
        played = await watch(run)
        assert anyio.current_time() == start
    assert (played.result.status, played.events[-1].status) == ("cancelled", "cancelled")


async def test_a_run_that_is_cancelled_before_it_starts_asks_nothing():
    provider = Scripted([ANSWER])
    async with supervising(provider) as sup:
        run = await sup.launch(Agent("a", provider="p0"), "Go.")
        run.cancel()
        assert ((await run.result()).status, provider.requests) == ("cancelled", [])


@pytest.mark.parametrize(
    "error",
    [
        ValueError("bad"),
        SystemExit(3),
        asyncio.CancelledError(),
        ExceptionGroup("two", [KeyError("k"), OSError("o")]),
    ],
    ids=repr,
)
async def test_one_agents_crash_never_touches_another(error):
    async def crash(ctx):
        raise error

    async with supervising(Scripted([ANSWER], chunk_seconds=1)) as sup:
        good = await sup.launch(Agent("good", provider="p0"), "Go.")
        bad = await (await sup.launch(Agent("bad", main=crash))).result()
        assert (bad.status, bad.reason, bad.error) == ("failed", "error", error)
        assert (await good.result()).output == ANSWER


async def test_the_callers_own_error_comes_out_unwrapped_and_runs_are_cancelled():
    runs = []

    async def body():
        async with Supervisor() as sup:
            runs.append(await sup.launch(Agent("a", main=forever)))
            raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        await body()
    assert ((await runs[0].result()).status, (await runs[0].result()).reason) == ("cancelled", "shutdown")


@pytest.mark.parametrize("native", [False, True])
async def test_cancelling_the_supervisor_ends_every_run_and_leaves_no_task(native):
    before, runs = asyncio.all_tasks(), []

    async def body():
        async with supervising(Scripted([Reply("Thinking", fail_at=1)])) as sup:
            runs.append(await sup.launch(Agent("a", provider="p0"), "Go."))
            async with (
                sup.conversation("c", provider="p0") as chat,
                chat.turn([Message("user", "Hi")]) as turn,
            ):
                await turn.result()

    if native:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(body(), 1)
    else:
        with anyio.move_on_after(1):
            await body()
    gc.collect()
    assert (runs[0].status, asyncio.all_tasks()) == ("cancelled", before)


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
    assert (idle.result.status, idle.result.reason) == ("cancelled", "parent_ended")


@pytest.mark.parametrize(
    ("settings", "task", "error"),
    [
        ({}, "Go.", "needs one, or a main"),
        ({"provider": "p0"}, None, "needs a task"),
        ({"provider": "p0"}, "  ", "message is empty"),
        ({"provider": "p0"}, object(), "as JSON"),
        ({"provider": "p0"}, Message("assistant", "Hi"), "user role"),
        ({"provider": "p0", "preset": "chatty"}, "Go.", "preset.*chatty"),
        ({"provider": "p0", "tools": add}, "Go.", "list of functions"),
        ({"provider": "p0", "policy": {"strict": True}}, "Go.", "expected a Policy"),
    ],
)
async def test_a_bad_launch_is_refused_by_name(settings, task, error):
    async with supervising(Scripted([ANSWER])) as sup:
        with pytest.raises(ConfigError, match=error):
            await sup.launch(Agent("a", **settings), task)


async def test_a_main_that_is_not_async_fails_with_the_cause():
    assert "async function" in (await play(Scripted([ANSWER]), main=lambda ctx: None)).result.detail


async def test_a_supervisor_must_be_running():
    with pytest.raises(UsageError, match="async with"):
        await Supervisor().launch(Agent("a", main=forever))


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


async def test_a_nudge_cannot_reopen_a_run_for_ever():
    async def nudge(run):
        for _ in range(20):
            await run.result()
            await run.send("continue")

    async with supervising(Scripted([LOOPING])) as sup:
        run = await sup.launch(Agent("a", provider="p0"), "Go.")
        with pytest.raises(UsageError, match="something new"):
            await nudge(run)
        assert len((await watch(run)).of("run_restarted")) == 3


async def test_a_chat_goes_on_after_its_provider_failed():
    async with supervising(Scripted([ProviderError("auth", "bad key"), ANSWER])) as sup:
        run = await sup.launch(Agent("a", provider="p0", interactive=True), "Where?")
        assert (await run.result()).status == "failed"
        await run.send("Try now.")
        run.finish()
        assert (await run.result()).output == ANSWER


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


async def test_images_and_dicts_are_sent_as_messages_and_not_as_json():
    provider, image = Scripted([ANSWER]), Image("data:image/png;base64,AA==")
    for task in (["Look.", image], image, {"role": "user", "content": "Look."}):
        await play(provider, task=task)
    parts = [request.messages[0].parts for request in provider.requests]
    assert parts == [(Text("Look."), image), (image,), (Text("Look."),)]
