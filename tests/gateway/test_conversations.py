"""Which run a request belongs to, and what is remembered of it."""

import asyncio
import copy
from contextlib import closing

import openai
import pytest

from supervisor._gateway import conversations
from supervisor._journal.sqlite import SqliteStore
from supervisor.stop import Turns
from tests.gateway.kit import ANSWER, LOOP, User, assert_extends, gateway, history_of
from tests.servers import APIS, Call, Raw, Reply, serve

pytestmark = pytest.mark.anyio

READ = Reply(calls=[Call("read", {"path": "dog.txt"}, "call_same")])
STUCK = Reply(calls=[Call("read", {"path": "dog.txt"})])
STORY = Reply("Here is the story. ", loop=LOOP)
NAMED = {"X-Supervisor-Run": "job-7"}
named_or_not = pytest.mark.parametrize("headers", [None, NAMED], ids=["unnamed", "named"])


@pytest.fixture(params=["in memory", "evicted"])
def memory(request, monkeypatch):
    if request.param == "evicted":
        monkeypatch.setattr(conversations, "KEPT_BYTES", 0)


def until_noted(request):
    return ANSWER if b"(Note " in request.raw else STUCK


@named_or_not
@pytest.mark.parametrize("api", APIS)
async def test_a_conversation_is_one_run_whose_strikes_add_up(journal, memory, api, headers):
    fresh = Reply("Thinking.", "Perhaps elsewhere.", [Call("read", {"path": "cat.txt"})])
    async with (
        serve(STUCK) as small,
        serve(fresh, ANSWER, "You are welcome.") as big,
        gateway(journal, small.provider(api), big.provider("anthropic")) as running,
    ):
        user = User(api, "stream", headers=headers).say("Where is the dog?")
        assert (await user.work(running)).text == ANSWER
    assert running.actions == ["block", "escalate"]
    assert {event.run for event in running.events} == {"job-7" if headers else running.events[0].run}
    assert [event.seq for event in running.events] == list(range(1, len(running.events) + 1))
    assert_extends(big.requests)
    assert b"signature-0" in big.requests[1].raw


@named_or_not
@pytest.mark.parametrize("failed", [False, True], ids=["response lost", "request failed"])
async def test_a_clients_retry_adds_no_strike(journal, memory, headers, failed):
    failing = False
    async with (
        serve(lambda request: Raw(503) if failing else until_noted(request)) as server,
        gateway(journal, server.provider("openai")) as running,
    ):
        user = User("openai", headers=headers).say("Where is the dog?")
        for _ in range(2):
            start, failing = len(server.requests), failed
            for _ in range(5):
                if failed:
                    with pytest.raises(openai.InternalServerError):
                        await user.ask(running)
                else:
                    await user.ask(running, keep=False)
            failing = False
            user.give(await user.ask(running))
            assert len({request.raw for request in server.requests[start:]}) == 1
        assert running.actions == []
        for _ in range(6):
            assert (await user.ask(running, keep=False)).text == ANSWER
    assert [event.strikes for event in running.of("loop_detected")] == [1] * 6


async def test_two_users_with_one_opening_stay_apart(journal, memory):
    def model(request):
        return READ if len(history_of(request)) == 1 else ANSWER if b"porch" in request.raw else STUCK

    async with serve(model) as server, gateway(journal, server.provider("openai")) as running:
        lucky, stuck = (User("openai").say("Where is the dog?") for _ in range(2))
        for user, said in zip(
            (lucky, stuck), await asyncio.gather(lucky.ask(running), stuck.ask(running)), strict=True
        ):
            user.give(said, "On the porch." if user is lucky else "No such file.")
        with pytest.raises(openai.BadRequestError):
            await stuck.work(running)
        assert (await lucky.ask(running)).text == ANSWER
        assert (await User("openai").say("Where is the dog?").ask(running)).calls
    assert b"(Note " not in server.requests[-2].raw


async def test_users_with_other_instructions_do_not_get_each_others_notes(journal, memory):
    async with (
        serve("Hello.", STORY, "Hello.", ANSWER) as server,
        gateway(journal, server.provider("openai")) as running,
    ):
        users = [User("openai"), User("openai")]
        for user, name in zip(users, ("Ines", "Omar"), strict=True):
            user.history.append({"role": "system", "content": f"You help {name}."})
            await user.say("Hi.").ask(running)
        for user in users:
            await user.say("Where is the dog?").ask(running)
    assert [b"(Note " in request.raw for request in server.requests[3:]] == [False, True]


async def test_one_name_under_two_keys_is_two_runs(journal, memory):
    async with serve(STUCK) as server, gateway(journal, server.provider("openai")) as running:
        users = [User("openai", key=f"sk-{name}-0123456789", headers=NAMED).say("Well?") for name in "ab"]
        for user in users * 2:
            user.give(await user.ask(running))
    assert (running.actions, [event.run[:6] for event in running.of("run_started")]) == (
        [],
        ["job-7", "job-7~"],
    )


async def test_a_subagent_and_a_request_in_parallel_have_runs_of_their_own(journal):
    session = {"X-Claude-Code-Session-Id": "s1"}
    async with (
        serve(Reply(ANSWER, delay=0.01)) as server,
        gateway(journal, server.provider("anthropic")) as running,
    ):
        await (
            User("anthropic", headers=session | {"X-Claude-Code-Agent-Id": "a2"}).say("Search.").ask(running)
        )
        await asyncio.gather(*(User("anthropic", headers=session).say(text).ask(running) for text in "ABC"))
    runs = [event.run for event in running.of("turn_committed")]
    assert (runs[0], "s1" in runs, len(runs)) == ("s1/a2", True, 4)


async def test_a_side_request_under_the_same_name_costs_the_conversation_nothing(journal, memory):
    script = [STORY, "First.", "A title.", "Second."]
    async with serve(*script) as server, gateway(journal, server.provider("openai")) as running:
        user = User("openai", "stream", headers=NAMED).say("Where is the dog?")
        await user.ask(running)
        await User("openai", headers=NAMED).say("Name this chat.").ask(running)
        await user.say("And the cat?").ask(running)
    assert history_of(server.requests[3])[:2] == [
        *history_of(server.requests[1]),
        {"role": "assistant", "content": "First."},
    ]


async def test_a_named_runs_evidence_survives_its_clients_compaction(journal, memory):
    async with serve(until_noted) as server, gateway(journal, server.provider("openai")) as running:
        user = User("openai", headers=NAMED).say("Where is the dog?")
        for number in range(2):
            user.give(await user.ask(running))
            user.history[:-2] = [{"role": "user", "content": f"Summary {number}: we seek a dog."}]
        assert (await user.ask(running)).text == ANSWER
    assert running.actions == ["block"]


async def test_a_history_from_before_the_gateway_is_evidence(journal):
    user = User("openai").say("Where is the dog?")
    async with serve(STUCK, STUCK, STUCK, ANSWER) as server:
        for file in ("one.db", "two.db", "three.db"):
            async with gateway(journal.with_name(file), server.provider("openai")) as running:
                user.give(said := await user.ask(running))
    assert (said.text, running.actions) == (ANSWER, ["block"])


async def test_a_system_prompt_that_changes_keeps_the_conversation(journal, memory):
    async with serve(STORY, "One.", "Two.") as server, gateway(journal, server.provider("openai")) as running:
        user = User("openai", "stream")
        for time in ("9:00", "9:01"):
            user.history[:1] = [{"role": "system", "content": f"It is {time}."}]
            await user.say(f"Question of {time}?").ask(running)
    system, asked, replied, _ = history_of(server.requests[2])
    assert (system["content"], "(Note " in asked["content"], replied["content"]) == (
        "It is 9:01.",
        True,
        "One.",
    )


@named_or_not
async def test_a_halt_stands_until_a_person_writes(journal, headers):
    async with (
        serve(lambda request: ANSWER if b"porch" in request.raw else STUCK) as server,
        gateway(journal, server.provider("openai")) as running,
    ):
        user = User("openai", headers=headers).say("Where is the dog?")
        for _ in range(3):
            with pytest.raises(openai.BadRequestError) as halt:
                await user.work(running)
        assert (halt.value.code, len(server.requests)) == ("supervisor_halted", 6)
        assert (await user.say("Try the porch.").ask(running)).text == ANSWER
    assert [len(running.of(kind)) for kind in ("run_started", "run_finished", "run_restarted")] == [1, 1, 1]


async def test_limits_count_across_requests(journal, memory):
    steps = [Reply(calls=[Call("read", {"path": name})]) for name in ("ant", "bee", "cat", "dog", "eel")]
    async with serve(*steps) as server, gateway(journal, server.provider("openai"), stop=Turns(3)) as running:
        with pytest.raises(openai.BadRequestError, match="max_turns"):
            await User("openai").say("Read everything.").work(running)
    assert len(server.requests) == 3


async def test_two_gateways_share_a_conversation_through_the_journal(journal):
    async with (
        serve(until_noted) as server,
        gateway(journal, server.provider("openai")) as first,
        gateway(journal, server.provider("openai")) as second,
    ):
        user = User("openai", headers=NAMED).say("Where is the dog?")
        for running in (first, second):
            user.give(await user.ask(running))
        assert (await user.ask(first)).text == ANSWER
    with closing(SqliteStore(journal, read_only=True)) as store:
        assert [(run.id, run.head.turns, run.head.status) for run in store.runs()] == [
            ("job-7", 4, "waiting")
        ]


@pytest.mark.parametrize("upstream", APIS)
@pytest.mark.parametrize("style", ["whole", "stream"])
async def test_previous_response_id_works_across_interventions_and_restarts(journal, upstream, style):
    user, previous = User("responses", style).say("Where is the dog?"), {}
    async with serve(STORY, STUCK, STUCK, STUCK, ANSWER, "Goodbye.") as server:
        for _ in range(4):
            async with gateway(journal, server.provider(upstream)) as running:
                said = await user.ask(running, instructions="Be brief.", **previous)
            user.history, previous = [], {"previous_response_id": user.response_id}
            user.give(said) if said.calls else user.say("Thanks.")
    assert (said.text, server.requests[-1].raw.count(b"(Note ")) == ("Goodbye.", 2)
    assert server.requests[-1].raw.count(b"Be brief.") == 1
    assert_extends(server.requests[1:])


async def test_a_stored_response_is_whole_and_belongs_to_its_key(journal):
    async with (
        serve("One.", "Two.", "Three.") as server,
        gateway(journal, server.provider("openai")) as running,
    ):
        user = User("responses")
        for text in ("First?", "Second?"):
            await user.say(text).ask(running)
        expected = [*(item["content"] for item in history_of(server.requests[1])), "Two.", "Third?"]
        follower, previous = copy.copy(user), {"previous_response_id": user.response_id}
        follower.history = []
        await follower.say("Third?").ask(running, **previous)
        assert [item["content"] for item in history_of(server.requests[2])] == expected
        with pytest.raises(openai.BadRequestError, match="no such response"):
            await User("responses", key="sk-someone-else-01234").say("Third?").ask(running, **previous)
