"""Conversations that are easy to follow wrongly. Every front end must give each the same, right verdicts."""

import json

import pytest

from supervisor import Policy
from supervisor._guard.history import DELIVERIES
from supervisor._guard.markers import after_loop
from supervisor._scan import sources
from supervisor._scan.reader import read
from supervisor._scan.replay import replay
from supervisor.messages import ToolCall
from supervisor.stop import Turns
from supervisor.testing import Reply, Scripted, call
from tests.conformance.adapters import ADAPTERS, NAMED_ADAPTERS, ToolNode
from tests.conformance.client import World, add_default_argument
from tests.conformance.front_ends import (
    EVERY,
    OWNERS,
    Direct,
    Gateway,
    Launched,
    NamedAsyncClient,
    NamedGateway,
    OwnLoop,
    Reloaded,
    SupervisedClient,
    scan,
)
from tests.gateway.kit import fetch, gateway, renumber
from tests.runtime.kit import ANSWER, LOOP, sent

pytestmark = pytest.mark.anyio

STUCK = call("look", at="porch")
STORY = f"Here is the story. {LOOP * 40}"
HALTED = [("repeated_call", action) for action in ("block", "block", "block", "halt")]
CHAT = Policy(preset="chat")
PLACES = ("attic", "barn", "cellar", "dock", "field", "garden", "hall", "inn")
SUPERVISED = (OwnLoop, Gateway, NamedGateway, SupervisedClient, NamedAsyncClient)
"""Those with a budget and a provider, whose client owns the history."""
NAMED = (Direct, Reloaded, OwnLoop, NamedGateway, NamedAsyncClient, *NAMED_ADAPTERS)
"""Those that know whose history it is, whatever it holds."""
FRAMEWORKS = (*ADAPTERS, ToolNode)
"""For a case about calls. One about a reply without any has only `ADAPTERS`, since no tool node sees it."""


def news(at):
    return f"The {at} holds {' '.join(at[::-1] * n for n in range(1, 6))}."


async def seek(client, edit=None):
    client.say("Where is the dog?")
    await client.work(edit)


@pytest.mark.parametrize("edit", [None, add_default_argument, renumber])
async def test_a_stuck_model_is_stopped_whatever_its_client_makes_of_its_calls(play, edit):
    first, *_ = await play(
        World([STUCK]), lambda client: seek(client, edit), (*(OWNERS if edit else EVERY), *FRAMEWORKS)
    )
    assert (first.front_end.verdicts, len(first.got)) == (HALTED, 3)
    log = [*first.history, first.history[-2]]
    assert scan(first.world, log, [0] * len(log)) == HALTED[0]


async def test_turns_count_toward_a_limit_when_calls_are_edited(play):
    world = World([call("look", at=at) for at in PLACES], news, stop=Turns(3))
    first, *_ = await play(world, lambda client: seek(client, add_default_argument), SUPERVISED)
    assert first.got[3:] == ["halt"]


@pytest.mark.parametrize(("seconds", "verdicts"), [(90, []), (0, HALTED)])
async def test_a_slow_poll_passes_with_a_restart_between_turns(play, seconds, verdicts):
    async def poll(client):
        client.say("Where is the dog?")
        while await client.step():
            await client.front_end.stop()
            client.world.now += seconds
            await client.front_end.restart()

    first, *_ = await play(
        World([*[STUCK] * 24, ANSWER], lambda at: "The search is still running."),
        poll,
        (*OWNERS, *FRAMEWORKS),
    )
    assert first.front_end.verdicts == verdicts


@pytest.mark.parametrize("earlier", [0, 1])
async def test_regenerating_is_no_strike(play, earlier):
    async def regenerate(client):
        for _ in range(earlier):
            client.say("Hello.")
            await client.step()
        client.say("Where was the dog?")
        for _ in range(6):
            await client.step(keep=False)

    first, *_ = await play(
        World([*["Good day."] * earlier, ANSWER], policy=CHAT), regenerate, (*OWNERS, *ADAPTERS)
    )
    assert (first.front_end.verdicts, first.got[earlier:]) == ([], [(ANSWER, [])] * 6)


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("steps", [3, 5])
async def test_a_whole_job_may_be_done_again(play, restart, steps):
    async def again(client):
        for _ in range(6):
            client.history = []
            client.say("Where is the dog?")
            for _ in range(steps):
                await client.step()
            if restart:
                await client.front_end.restart()

    job = [*(call("look", at=at) for at in PLACES[:4]), ANSWER][:steps]
    first, *_ = await play(World(job * 6, news), again, (*OWNERS, *FRAMEWORKS))
    assert (first.front_end.verdicts, len(first.got)) == ([], 6 * steps)


async def test_a_summary_in_the_midst_of_work_keeps_the_evidence(play):
    async def summarise(client):
        client.say("Where is the dog?")
        for _ in range(3):
            await client.step()
        client.history = [{"role": "user", "content": "So far, the porch was empty. Find the dog."}]
        await client.work()

    # Without a name, a summary may be another user's opening.
    world = World([call("look", at="attic"), STUCK])
    first, *_ = await play(world, summarise, NAMED)
    fresh, *_ = await play(World([STUCK]), seek, [Direct])
    assert first.got[-1] == "halt"
    assert len(first.got) - 3 < len(fresh.got)


def same_id(at):
    return ToolCall("call_0", "look", json.dumps({"at": at}))


async def test_a_loop_in_a_sliding_window_is_stopped_though_its_ids_are_reused(play):
    def slide(history):
        del history[1:-6]

    world = World([Reply(calls=[same_id(at)]) for at in PLACES[:2]] * 20)
    first, *_ = await play(world, lambda client: seek(client, slide), NAMED)
    assert first.got[-1] == "halt"


@pytest.mark.parametrize(("seconds", "delivered"), [(1, DELIVERIES), (300, 25)], ids=["at once", "scheduled"])
async def test_one_request_does_not_get_one_call_for_ever(play, seconds, delivered):
    async def drop_the_calls(client):
        client.say("Where is the dog?")
        while len(client.got) < 25 and await client.step(keep=False):
            client.world.now += seconds

    # Without a name, each of these requests may be another user's. A framework never drops a call, so for an
    # adapter each is another run.
    front_ends = [each for each in NAMED if each not in NAMED_ADAPTERS]
    first, *_ = await play(World([STUCK]), drop_the_calls, front_ends)
    assert first.got == [("", ["porch"])] * delivered + ["halt"] * (delivered < 25)


@pytest.mark.parametrize(("words", "steps"), [(PLACES, 8), (["porch"] * 8, 4)], ids=["new", "automatic"])
async def test_a_person_who_writes_straight_after_a_result_renews_the_budget(play, words, steps):
    async def coach(client):
        client.say("Where is the dog?")
        for word in words:
            if not await client.step():
                break
            client.say(f"Try the {word}.")

    world = World([call("look", at=at) for at in PLACES], news, stop=Turns(3))
    # Only a launched run knows that a person wrote the same words again.
    first, *_ = await play(world, coach, (*SUPERVISED, Launched) if words is PLACES else SUPERVISED)
    assert len([each for each in first.got if each != "halt"]) == steps


async def test_a_launched_run_knows_a_person_whose_messages_differ_only_in_numbers(play):
    async def coach(client):
        client.say("Where is the dog?")
        for number in range(8):
            await client.step()
            client.say(f"Also fix issue {100 + number}.")

    world = World([call("look", at=at) for at in PLACES], news, stop=Turns(3))
    (client,) = await play(world, coach, [Launched])
    assert "halt" not in client.got


async def test_requests_that_differ_in_the_system_prompts_numbers_may_get_one_call(play):
    async def label(client):
        for number in range(3 * DELIVERIES):
            client.history = [{"role": "system", "content": f"Sensor {number} reads {1000 + 37 * number}."}]
            client.say("Label it.")
            await client.step(keep=False)

    first, *_ = await play(World([STUCK]), label, (*OWNERS, *FRAMEWORKS))
    assert (first.front_end.verdicts, len(first.got)) == ([], 3 * DELIVERIES)


async def test_an_override_for_a_model_can_make_it_only_observed(play):
    class Qwen(World):
        def new_model(self):
            model = super().new_model()
            model.model = "qwen3"
            return model

    world = Qwen([*[STUCK] * 4, ANSWER], policy=Policy(models={"qwen*": {"observe_only": True}}))
    first, *_ = await play(world, seek, (*SUPERVISED, Launched, *FRAMEWORKS))
    assert (first.front_end.verdicts, len(first.got)) == ([("repeated_call", None)] * 2, 5)


@pytest.mark.parametrize("headers", [{}, {"x-supervisor-run": "c"}], ids=["unnamed", "named"])
@pytest.mark.parametrize("restart", [False, True])
async def test_observing_moves_nothing(tmp_path, headers, restart):
    small, big = Scripted([*[STUCK] * 7, ANSWER]), Scripted(["From the fallback."])
    history, actions = [{"role": "user", "content": "Where is the dog?"}], []

    async def ask(running, mode):
        body = {"model": "p0", "messages": history}
        reply = (await fetch(running, "openai", body, headers | {"x-supervisor-mode": mode})).json
        history.append(message := reply["choices"][0]["message"])
        history.extend(
            {"role": "tool", "tool_call_id": c["id"], "content": "No."} for c in message.get("tool_calls", ())
        )

    modes = ["observe"] * 6 + ["enforce"]
    for batch in (modes[:-1], modes[-1:]) if restart else (modes,):
        async with gateway(tmp_path / "runs.db", small, big) as running:
            for mode in batch:
                await ask(running, mode)
        actions += [(e.action, e.strikes) for e in running.of("loop_detected") if e.enforced]
    assert (history[-1]["content"], big.requests, actions) == (ANSWER, [], [("block", 1)])


@pytest.mark.parametrize("copies", [3, 6])
async def test_replies_that_each_repeat_a_new_call_complete(play, copies):
    script = [*(Reply(calls=[call("look", at=at)] * copies) for at in PLACES[:5]), ANSWER]
    first, *_ = await play(World(script, news), seek, (*EVERY, *FRAMEWORKS))
    ran = copies if copies == 3 else 1
    assert first.got == [*(("", [at] * ran) for at in PLACES[:5]), (ANSWER, [])]


@pytest.mark.parametrize("restart", [False, True])
async def test_notes_outlast_a_clock_in_the_system_prompt(play, restart):
    async def chat(client):
        client.say("", "system")
        for minute in range(3):
            client.history[0]["content"] = f"It is 9:0{minute}."
            client.say(f"And the {PLACES[minute]}?")
            await client.step()
            if restart:
                await client.front_end.restart()

    for client in await play(World([STORY, "One.", "Two.", "Three."]), chat, SUPERVISED):
        last = client.front_end.model.requests[-1]
        assert (last.messages[0].text, sent(last).count("(Note ")) == ("It is 9:02.", 1)
    # This client keeps only a reply's text and calls. An adapter's notes go with the framework's own
    # messages, and tests/frameworks has that case.


async def test_a_log_with_a_takeover_marker_is_judged_as_it_was_live(play, tmp_path):
    async def chat(client):
        for question in ("Tell me a story.", "Thank you."):
            client.say(question)
            await client.step()

    world = World([STORY, ANSWER, "You are welcome."])
    *_, streamed = await play(world, chat, (Direct, *ADAPTERS, OwnLoop, Launched, NamedGateway))
    assert [action for _, action in streamed.front_end.verdicts] == ["abort"]
    assert after_loop("p0", is_same=True).text in streamed.history[1]["content"]
    streamed.history[1]["content"] = STORY + streamed.history[1]["content"]  # A hold that ran out shows more.
    (log := tmp_path / "log.json").write_text(json.dumps(streamed.history))
    (recording,) = read(sources.expand([str(log)]), lambda _: None)
    assert replay(recording, world.policy).findings == []
    assert Direct(world, tmp_path).check(streamed.history[:2]).finding is None


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize(("heard", "struck"), [(ANSWER[:-12], False), (ANSWER, True)], ids=["part", "all"])
async def test_an_interrupted_reply_may_be_said_again(play, restart, heard, struck):
    async def interrupt(client):
        client.say("Where was the dog?")
        await client.step()
        client.history[-1]["content"] = heard
        if restart:
            await client.front_end.restart()
        client.say("Sorry, the line broke up.")
        await client.step()

    first, *_ = await play(
        World([ANSWER, ANSWER, "As I said."], policy=CHAT), interrupt, (*OWNERS, *ADAPTERS)
    )
    assert first.front_end.verdicts == [("duplicate_reply", "abort")] * struck


@pytest.mark.parametrize("restart", [False, True])
async def test_a_reply_that_was_left_while_it_streamed_may_be_said_again(play, restart):
    async def leave(client):
        client.say("Where was the dog?")
        async with client.front_end.chat.turn(client.history) as turn:
            await anext(turn)
        client.add(turn.message)
        if restart:
            await client.front_end.restart()
        client.say("Sorry, the line broke up.")
        await client.step()

    (client,) = await play(World([ANSWER], policy=CHAT), leave, [OwnLoop])
    assert (client.front_end.verdicts, client.history[1]["content"], client.got) == (
        [],
        ANSWER,
        [(ANSWER, [])],
    )


async def test_a_duplicate_that_is_let_through_is_marked(play):
    async def chat(client):
        for question in ("Where was the dog?", "What is the capital of Peru?"):
            client.say(question)
            await client.step()

    # Like a Guard, an adapter has no stream of its own to put a marker in.
    guard, *others = await play(World([ANSWER]), chat, (*EVERY, *ADAPTERS))
    others = others[1 : -len(ADAPTERS)]
    assert guard.front_end.verdicts == [("duplicate_reply", "steer")]
    assert [client.front_end.markers for client in others] == [["repeat"]] * len(EVERY[2:])
