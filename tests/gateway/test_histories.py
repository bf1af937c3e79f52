"""Clients that change their history, or use one run's name for many jobs."""

import itertools
import time
from contextlib import closing, suppress

import openai
import pytest

from supervisor._journal.sqlite import SqliteStore
from supervisor.errors import JournalError
from tests.gateway.kit import ANSWER, User, assert_extends, gateway, history_of, renumber
from tests.gateway.test_conversations import NAMED, STORY, STUCK, memory, named_or_not  # noqa: F401
from tests.servers import APIS, Call, Raw, Reply, serve
from tests.servers.replies import data_line

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("memory")]

STOCK = "I cannot find that in the supplied context, so I am unable to answer the question."
PETS = ("ant", "bee", "cat", "dog", "eel", "fox")
EXAMPLE = [{"role": "user", "content": "Where is the yak?"}, {"role": "assistant", "content": STOCK}]


@pytest.mark.parametrize("examples", [[], EXAMPLE], ids=["bare", "with an example"])
async def test_one_shot_requests_under_one_name_are_judged_apart(journal, examples):
    async with serve(STOCK) as server, gateway(journal, server.provider("openai")) as running:
        for pet in PETS:
            user = User("openai", headers=NAMED)
            user.history += examples
            await user.say(f"Where is the {pet}?").ask(running)
    assert [b"(Note " in request.raw for request in server.requests] == [False] * len(PETS)


@pytest.mark.parametrize("tasks", [PETS, ["dog"] * 6], ids=["varied", "the same"])
async def test_jobs_that_ended_under_one_name_are_judged_apart(journal, tasks):
    async with (
        serve(lambda request: STOCK if len(history_of(request)) > 1 else STUCK) as server,
        gateway(journal, server.provider("openai")) as running,
    ):
        for pet in tasks:
            await User("openai", headers=NAMED).say(f"Where is the {pet}?").work(running)
    assert (running.actions, {event.run for event in running.events}) == ([], {"job-7"})


async def test_evidence_outlasts_a_summary_that_a_side_request_wrote(journal):
    async with (
        serve(STUCK, STUCK, "We seek a dog.", STUCK, ANSWER) as server,
        gateway(journal, server.provider("openai")) as running,
    ):
        user = User("openai", headers=NAMED).say("Where is the dog?")
        for _ in range(2):
            user.give(await user.ask(running))
        summary = await User("openai", headers=NAMED).say("Summarise this.").ask(running)
        user.history[:-2] = [{"role": "user", "content": summary.text}]
        assert (await user.ask(running)).text == ANSWER
    assert running.actions == ["block"]


def slide(history):
    del history[1:-4]


def mask(history):
    for message in history[:-2]:
        if message["role"] == "tool":
            message["content"] = "(omitted)"


@named_or_not
@pytest.mark.parametrize("edit", [slide, mask, renumber])
async def test_an_edited_history_keeps_its_run_and_its_strikes(journal, headers, edit):
    """The model obeys each note for one turn, so only strikes that add up can stop it."""
    others = (Reply(calls=[Call("read", {"path": f"{pet}.txt"})]) for pet in itertools.cycle(PETS))
    async with (
        serve(lambda request: next(others) if "(Note " in str(history_of(request)[-1]) else STUCK) as server,
        gateway(journal, server.provider("openai")) as running,
    ):
        user = User("openai", headers=headers).say("Where is the dog?")
        with suppress(openai.BadRequestError):
            for _ in range(20):
                user.give(await user.ask(running))
                edit(user.history)
    assert running.actions[-1] == "halt"
    strikes = [event.strikes for event in running.of("loop_detected") if event.action != "steer"]
    assert (len(running.of("run_started")), strikes) == (1, sorted(set(strikes)))
    if edit is renumber:
        assert server.requests[-1].raw.count(b"(Note ") >= len(strikes) - 1


@named_or_not
async def test_a_conversation_goes_on_as_soon_as_the_journal_works_again(journal, headers, monkeypatch):
    def full(*_):
        raise JournalError("the disk is full")

    async with serve("One.", "Two.") as server, gateway(journal, server.provider("openai")) as running:
        user = User("openai", headers=headers).say("First?")
        await user.ask(running)
        with monkeypatch.context() as patch:
            patch.setattr(SqliteStore, "write", full)
            with pytest.raises(openai.InternalServerError, match="disk is full"):
                await user.say("Second?").ask(running)
        assert (await user.ask(running)).text == "Two."
    assert_extends(server.requests)
    assert len(running.of("run_started")) == 1


@named_or_not
async def test_a_conversation_goes_on_after_it_is_pruned(journal, headers):
    async with (
        serve(STORY, Reply("One.", "Hm."), "Two.") as server,
        gateway(journal, server.provider("anthropic")) as running,
    ):
        user = User("anthropic", "stream", headers=headers).say("First?")
        await user.ask(running)
        with closing(SqliteStore(journal)) as store:
            assert store.prune(time.time() + 1)
        assert (await user.say("Second?").ask(running)).text == "Two."
    assert len(running.of("thinking_dropped")) == 1


@pytest.mark.parametrize("upstream", APIS)
async def test_references_to_items_are_resolved(journal, upstream):
    async with (
        serve(STORY, STUCK, STUCK, STUCK, ANSWER) as server,
        gateway(journal, server.provider(upstream)) as running,
    ):
        user = User("responses", "stream").say("Where is the dog?")
        while (said := await user.ask(running)).calls:
            user.history = [
                {"type": "item_reference", "id": item["id"]} if "id" in item else item
                for item in user.history
            ]
            user.give(said)
    assert (said.text, running.actions) == (ANSWER, ["abort", "block"])
    assert_extends(server.requests[1:])


async def test_signed_thinking_is_not_given_the_notes_of_a_user_with_the_same_reply(journal):
    script = [Reply("Hello.", "A greeting."), STORY, Reply("Hello.", "Once more."), ANSWER]
    async with serve(*script) as server, gateway(journal, server.provider("anthropic")) as running:
        users = [User("anthropic").say("Hi.") for _ in range(2)]
        for user in users:
            await user.ask(running)
        for user in users:
            await user.say("Where is the dog?").ask(running)
    assert [b"(Note " in request.raw for request in server.requests[3:]] == [False, True]


async def test_calls_that_come_without_ids_keep_their_run(journal):
    call = {"id": "", "type": "function", "function": {"name": "read", "arguments": "{}"}}
    choice = {"index": 0, "delta": {"role": "assistant", "tool_calls": [call]}, "finish_reason": "stop"}
    reply = data_line({"choices": [choice], "usage": {"prompt_tokens": 1, "completion_tokens": 1}})
    async with serve(Raw(200, reply)) as server, gateway(journal, server.provider("openai")) as running:
        with pytest.raises(openai.BadRequestError, match="halted"):
            await User("openai").say("Where is the dog?").work(running)
    assert len(running.of("run_started")) == 1
