"""The built-in loop and conversations, taken up from the journal."""

import anyio
import pytest

from supervisor import Agent, ConfigError, Halted, Policy, ProviderError, UsageError, tool
from supervisor.checks import FilesChanged
from supervisor.messages import Usage
from supervisor.providers import Price
from supervisor.stop import Turns
from supervisor.testing import Reply, Scripted, call
from tests.journal.kit import crash_image, types, until
from tests.runtime.kit import ANSWER, LOOPING, assert_grows, read, sent, supervising, watch

pytestmark = pytest.mark.anyio

STALL = Reply(fail_at=0)


async def asked(provider, times):
    while len(provider.requests) < times:
        await anyio.sleep(0.005)


async def resumed(path, agent, *providers, **how):
    async with supervising(*providers, journal=path) as sup:
        [run] = await sup.resume([agent], **how)
        return await watch(run)


async def look(item: str) -> str:
    return f"There is no {item} here."


async def test_only_an_idempotent_call_in_flight_runs_again(path):
    ran, crashed = [], False

    async def work(name: str) -> str:
        ran.append(name)
        if name != "quick" and not crashed:
            await anyio.sleep_forever()
        return f"{name} is done"

    agent = Agent("a", provider="p0", tools=[work, tool(work, name="fetch", idempotent=True)])
    batch = Reply(calls=[call("work", name="quick"), call("work", name="pay"), call("fetch", name="page")])
    async with supervising(Scripted([batch]), journal=path, shutdown_seconds=0) as sup:
        await until(await sup.launch(agent, "Work."), "tool_finished")
        image = crash_image(path)

    crashed = True
    for journal in (image, path):  # killed, and shut down past the deadline
        ran.clear()
        played = await resumed(journal, agent, provider := Scripted([ANSWER]))
        quick, pay, page = (message.text for message in provider.requests[0].messages[2:])
        assert (ran, quick, page) == (["page"], "quick is done", "page is done")
        assert "outcome is unknown" in pay
        assert [event.outcome_unknown for event in played.of("tool_finished")] == [False, True, False]
        assert [event.seq for event in played.events] == list(range(1, len(played.events) + 1))
        assert len(played.of("run_finished")) == 1


async def test_shutdown_lets_a_call_finish_and_starts_no_other(path):
    ran, began = [], anyio.Event()

    async def work(step: int) -> str:
        began.set()
        await anyio.wait_all_tasks_blocked()  # The shutdown has begun by then.
        ran.append(step)
        return f"Step {step} is done."

    agent, first = Agent("a", provider="p0", tools=[work]), Scripted([call("work", step=1)])
    async with supervising(first, journal=path) as sup:
        run = await sup.launch(agent, "Work.")
        await began.wait()
    assert ((await run.result()).status, ran, len(first.requests)) == ("suspended", [1], 1)
    assert (await types(run))[-2:] == ["tool_finished", "run_suspended"]

    played = await resumed(path, agent, second := Scripted([call("work", step=2), ANSWER]))
    assert (played.result.output, ran) == (ANSWER, [1, 2])
    assert_grows(first.requests + second.requests)


async def test_evidence_strikes_notes_and_fallback_position_survive(path):
    agent, same = Agent("a", provider="p0", tools=[look]), call("look", item="dog")
    small, big = Scripted([same]), Scripted([STALL])
    async with supervising(small, big, journal=path) as sup:
        await sup.launch(agent, "Find the dog.")
        await asked(big, 1)
        image = crash_image(path)

    played = await resumed(image, agent, unused := Scripted([ANSWER]), again := Scripted([same]))
    assert (unused.requests, again.requests[0].messages) == ([], big.requests[0].messages)
    assert len(played.of("tool_finished")) == 2
    assert [event.strikes for event in played.of("loop_detected") if event.action != "steer"] == [
        *range(1, 7)
    ]
    assert len({event.intervention for event in played.of("loop_detected")}) == len(played.actions)
    assert played.result.reason == "loop"


async def test_the_budget_and_usage_survive(path):
    agent, steps = Agent("a", provider="p0", tools=[look], stop=Turns(5)), iter(range(100))

    def model(_):
        return Reply(calls=[call("look", item=f"thing{next(steps)}")], usage=Usage(100, 10))

    first = Scripted([model, model, model, STALL], price=Price(1e4, 0))
    async with supervising(first, journal=path) as sup:
        await sup.launch(agent, "Look.")
        await asked(first, 4)
    result = (await resumed(path, agent, Scripted([model], price=Price(1e4, 0)))).result
    assert (result.reason, result.usage, result.cost) == ("max_turns", Usage(500, 50), 5)


async def test_a_spend_cap_survives(path):
    statuses = []
    for _ in range(3):
        provider = Scripted([Reply(ANSWER, usage=Usage(1000, 0))], price=Price(1000, 0), spend_cap=2)
        async with supervising(provider, journal=path) as sup:
            statuses.append((await (await sup.launch(Agent("a", provider="p0"), "Go.")).result()).status)
    assert statuses == ["completed", "completed", "failed"]


async def test_unread_messages_a_pause_and_finish_survive(path):
    agent = Agent("a", provider="p0", interactive=True)
    async with supervising(Scripted([ANSWER]), journal=path) as sup:
        run = await sup.launch(agent)
        run.pause()
        await run.send("Where is the cat?")
        run.finish()
    async with supervising(provider := Scripted(["Upstairs."]), journal=path) as sup:
        [run] = await sup.resume(agent)
        await until(run, "run_restarted")
        assert (run.status, provider.requests) == ("paused", [])
        run.unpause()
        assert (await run.result()).output == "Upstairs."
    assert sent(provider.requests[0]) == "Where is the cat?"


async def test_a_duplicate_of_a_reply_from_before_the_crash_is_caught(path):
    agent = Agent("a", provider="p0", interactive=True, preset="chat")
    async with supervising(Scripted([ANSWER]), journal=path) as sup:
        await until(await sup.launch(agent, "Where was the dog?"), "run_waiting")
    async with supervising(Scripted([ANSWER, "It is raining."]), journal=path) as sup:
        [run] = await sup.resume(agent)
        await run.send("What is the weather like?")
        run.finish()
        played = await watch(run)
    assert (played.result.output, played.of("loop_detected")[0].kind) == ("It is raining.", "duplicate_reply")
    assert played.of("tokens_quarantined")[0].retracted_chars < len(ANSWER)


async def test_a_compacted_history_comes_back_as_it_was_sent(path):
    async def page(number: int) -> str:
        return " ".join(str(hash((number, at))) for at in range(40))

    agent, pages = Agent("a", provider="p0", tools=[page]), [call("page", number=n) for n in range(12)]
    for length in range(8, 12):
        first = Scripted([*pages[:length], LOOPING, STALL], context_window=2000)
        async with supervising(first, journal=path) as sup:
            await sup.launch(agent, "Read.")
            await asked(first, length + 2)
        played = await resumed(path, agent, second := Scripted([ANSWER], context_window=2000))
        assert played.of("history_compacted")
        assert second.requests[0].messages == first.requests[-1].messages


async def test_the_checklist_keeps_its_baseline(path, tmp_path):
    agent = Agent("a", provider="p0", checklist=[FilesChanged("*.md", folder=tmp_path)])
    async with supervising(first := Scripted([STALL]), journal=path) as sup:
        await sup.launch(agent, "Write the docs.")
        await asked(first, 1)
        (tmp_path / "guide.md").write_text("New.")
    assert (await resumed(path, agent, Scripted([ANSWER]))).result.status == "completed"


@pytest.mark.parametrize("on_halt", ["end", "pause"])
async def test_a_halted_run_goes_on_only_for_a_message(path, on_halt):
    agent = Agent("a", provider="p0", policy=Policy(on_halt=on_halt))
    async with supervising(Scripted([LOOPING]), journal=path) as sup:
        run = await sup.launch(agent, "Tell me.")
        await until(run, ["run_finished", "run_paused"])
    if on_halt == "end":
        with pytest.raises(UsageError, match="give a message"):
            await resumed(path, agent, Scripted([ANSWER]), run=run.id)
    played = await resumed(path, agent, provider := Scripted([ANSWER]), run=run.id, message="Be brief.")
    assert (played.result.output, len(played.run.quarantine)) == (ANSWER, 4)
    assert [m.parts[0].text for m in provider.requests[0].messages] == ["Tell me.", "Be brief."]
    with pytest.raises(UsageError, match="has completed"):
        await resumed(path, agent, provider, run=run.id, message="More.")


async def test_a_failed_run_is_reopened_only_by_name(path):
    agent = Agent("a", provider="p0")
    async with supervising(Scripted([ProviderError("auth", "no")]), journal=path) as sup:
        run = await sup.launch(agent, "Tell me.")
        await run.result()
        assert await sup.resume(agent) == []
        for how, words in [({"run": "nope"}, "no run 'nope'"), ({"message": "Hi"}, "which run")]:
            with pytest.raises(ConfigError, match=words):
                await sup.resume(agent, **how)
        with pytest.raises(ConfigError, match="belongs to agent 'a'"):
            await sup.resume([Agent("b", provider="p0")], run=run.id)
    assert (await resumed(path, agent, Scripted([ANSWER]), run=run.id)).result.output == ANSWER


async def test_a_conversation_keeps_its_notes_and_evidence_between_processes(path):
    messages, providers = [{"role": "user", "content": "Where was the dog?"}], []

    async def turn(*script):
        providers.append(Scripted(script))
        async with (
            supervising(providers[-1], journal=path) as sup,
            sup.conversation("user-42", provider="p0", preset="chat") as chat,
            chat.turn(messages) as reply,
        ):
            messages.extend([await reply.result(), {"role": "user", "content": f"Question {len(messages)}?"}])
        return [event.type for event in await read(chat.subscribe())]

    await turn(LOOPING, ANSWER)
    events = await turn(ANSWER, "It is raining.")
    assert (events[0], "turn_aborted" in events) == ("run_restarted", True)
    assert_grows(providers[0].requests + providers[1].requests)
    with pytest.raises(Halted):
        await turn(LOOPING)


async def test_two_processes_take_turns_at_one_conversation(path):
    async with (
        supervising(Scripted(["One."]), journal=path) as first,
        supervising(Scripted(["Two."]), journal=path) as second,
    ):
        messages = []
        for number, sup in enumerate([first, second, first, first]):
            messages.append({"role": "user", "content": f"Say number {number}."})
            async with sup.conversation("c", provider="p0") as chat, chat.turn(messages) as turn:
                messages.append(await turn.result())
                with pytest.raises(UsageError, match="another process"):
                    await (second if sup is first else first).conversation("c", provider="p0").__aenter__()
        committed = await read(first.replay("c", "turn_committed"))
    assert [event.turn for event in committed] == list(range(len(committed)))
    assert [event.text for event in committed[:3]] == ["One.", "Two.", "One."]
