"""One client never gets another's history, and two gateways do not get in each other's way."""

import asyncio
import json

import openai
import pytest

from supervisor.stop import Turns
from tests.gateway.kit import ANSWER, User, gateway, history_of, page
from tests.gateway.test_conversations import NAMED, STORY, STUCK, memory, named_or_not  # noqa: F401
from tests.gateway.test_load import prose
from tests.gateway.test_nothing_lost import halted, reader
from tests.servers import Call, Raw, Reply, serve

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("memory")]


def with_one_id(reply):
    """As a server whose ids all collide would send it."""
    return Raw(200, b"".join(reply.events("responses", 7)), {"content-type": "text/event-stream"})


def follow_up(user):
    user.history = []
    return {"previous_response_id": user.response_id}


async def test_an_id_that_two_responses_have_is_refused(journal):
    async with (
        serve(lambda request: with_one_id(Reply(f"Hello {history_of(request)[0]['content']}"))) as server,
        gateway(journal, server.provider("responses")) as running,
    ):
        users = [User("responses").say(name) for name in ("Ines", "Omar")]
        for user in users:
            await user.ask(running)
        for user in users:
            previous = follow_up(user)
            with pytest.raises(openai.BadRequestError, match=r"previous_response_id: .* more than one"):
                await user.say("Who am I?").ask(running, **previous)
            user.history = [{"type": "item_reference", "id": "msg_7"}]
            with pytest.raises(openai.BadRequestError, match=r"input\[0\].id: .* more than one"):
                await user.say("Who am I?").ask(running)
    assert len(server.requests) == 2


@pytest.mark.parametrize("told_by", ["name", "key", "call"])
async def test_each_user_goes_on_from_their_own_response(journal, told_by):
    def model(request):
        name, turn = history_of(request)[0]["content"], len(history_of(request))
        return with_one_id(Reply(calls=[Call("read", {"path": name * turn}, f"call_{name}_{turn}")]))

    async with serve(model) as server, gateway(journal, server.provider("responses")) as running:
        users = {}
        for name in ("Ines", "Omar"):
            own = {"name": {"headers": {"X-Supervisor-Run": name}}, "key": {"key": f"sk-{name}-0123456789"}}
            users[name] = (
                (user := User("responses", **own.get(told_by, {})).say(name)),
                await user.ask(running),
            )
        for turn in range(3):
            for name, (user, said) in users.items():
                previous = follow_up(user)
                users[name] = user, await user.give(said, f"{name}'s file {turn}").ask(running, **previous)
                sent = json.dumps(history_of(server.requests[-1]))
                assert (sent.count("'s file"), "Ines" in sent, "Omar" in sent) == (
                    turn + 1,
                    name == "Ines",
                    name == "Omar",
                )


@pytest.mark.parametrize("stored", [False, True], ids=["whole history", "previous_response_id"])
async def test_users_whose_instructions_differ_in_a_number_get_their_own_history(journal, stored):
    def model(request):
        account = "1111" if b"1111" in request.raw else "2222"
        return Reply(
            "Hello." if len(history_of(request)) == 1 else f"Turn {len(history_of(request))}.",
            f"It is {account}.",
        )

    async with serve(model) as server, gateway(journal, server.provider("anthropic")) as running:
        users = {account: User("responses") for account in ("1111", "2222")}
        for account, user in users.items():
            user.history.append({"role": "system", "content": f"The account is {account}."})
        for turn in range(3):
            for account, user in users.items():
                previous = follow_up(user) if stored and turn == 2 else {}
                await user.say(f"Question {turn}?").ask(running, **previous)
                sent = server.requests[-1].raw
                assert {each for each in users if each.encode() in sent} == {account}


async def test_a_reply_with_another_users_call_ids_does_not_bring_that_users_turns(journal):
    secret = Reply("Ines is in room 12.", calls=[Call("read", {"path": "ines.txt"}, "call_0")])
    async with (
        serve("Yes?", secret, ANSWER) as server,
        gateway(journal, server.provider("anthropic")) as running,
    ):
        ines, omar = User("openai").say("I am Ines."), User("openai").say("I am Omar.")
        await ines.ask(running)
        await ines.say("Go on.").ask(running)
        call = {"id": "call_0", "type": "function", "function": {"name": "read", "arguments": "{}"}}
        omar.say("Go on.").history += [
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "call_0", "content": "Nothing."},
        ]
        await omar.ask(running)
    assert b"ines" not in server.requests[-1].raw.lower()


async def test_one_sibling_that_halts_does_not_halt_another(journal):
    async with (
        serve(lambda request: ANSWER if b"porch" in request.raw else STUCK) as server,
        gateway(journal, server.provider("openai")) as running,
    ):
        stuck, lucky = User("openai").say("Where is the dog?"), User("openai")
        stuck.give(await stuck.ask(running))
        said = await stuck.ask(running)
        lucky.history = list(stuck.history)
        assert (await lucky.give(said, "On the porch.").ask(running, keep=False)).text == ANSWER
        for _ in range(2):
            with pytest.raises(openai.BadRequestError, match="halted"):
                await (stuck.give(said) if len(stuck.history) == 4 else stuck).ask(running)
            assert len(server.requests) == 7
        assert (await lucky.ask(running)).text == ANSWER


@pytest.mark.parametrize("earlier_turns", [0, 1])
async def test_two_gateways_that_are_asked_under_one_name_at_once_both_answer(journal, earlier_turns):
    def model(request):
        return Reply(f"You said: {history_of(request)[-1]['content']}", delay=0.01)

    async with (
        serve(model) as server,
        gateway(journal, server.provider("openai")) as first,
        gateway(journal, server.provider("openai")) as second,
    ):
        for name in "abcde":
            users = [User("openai", "stream", headers={"X-Supervisor-Run": name}) for _ in range(2)]
            for user, running in zip(users * earlier_turns, (first, second), strict=False):
                await user.say("Hello.").ask(running)
            prompts = [f"Tell {name} of the {pet}." for pet in ("dog", "cat")]
            asked = zip(users, prompts, (first, second), strict=True)
            said = await asyncio.gather(*(user.say(prompt).ask(running) for user, prompt, running in asked))
            assert [each.text for each in said] == [f"You said: {prompt}" for prompt in prompts]
        for event in (*first.of("turn_committed"), *second.of("turn_committed")):
            assert (await page(first, event.run))["messages"][event.position]["text"] == event.text
    assert len(server.requests) == 10 * (1 + earlier_turns)


def shown(run):
    return [message["text"] for message in run["messages"]]


async def test_one_users_halt_holds_no_other_with_the_same_opening(journal):
    looping = True

    def model(request):
        return "Hello." if len(history_of(request)) == 1 else STORY if looping else ANSWER

    async with serve(model) as server, gateway(journal, server.provider("openai")) as running:
        early, stuck, late = (User("openai").say("Hi.") for _ in range(3))
        for user in (early, stuck):
            await user.ask(running)
        stuck.say("Tell me a story.")
        [run] = {await halted(running, stuck) for _ in range(5)}
        looping = False
        assert (await early.say("Is it raining?").ask(running)).text == ANSWER
        await late.ask(running)
        assert (await late.say("Tell me a story.").ask(running)).text == ANSWER
        after = await page(running, run)
        other = await page(running, running.of("turn_committed")[2].run)
    assert (after["status"], set(shown(after))) == ("halted", {"Hi.", "Hello.", "Tell me a story."})
    assert shown(other) == ["Hi.", "Hello.", "Is it raining?", ANSWER]


@named_or_not
async def test_a_job_that_is_done_again_with_the_same_call_ids_does_not_meet_the_old_halt(journal, headers):
    def model(request):
        turn = len(history_of(request)) // 2
        return Reply(calls=[Call("read", {"path": prose(turn, 1)}, f"call_{turn}")]) if turn < 6 else ANSWER

    async with serve(model) as server:
        async with gateway(journal, server.provider("openai"), stop=Turns(4)) as running:
            await halted(running, User("openai", headers=headers).say("Read it all."))
        async with gateway(journal, server.provider("openai")) as running:
            assert (await User("openai", headers=headers).say("Read it all.").work(running)).text == ANSWER


@named_or_not
async def test_a_side_request_with_the_history_neither_shares_its_halt_nor_lifts_one(journal, headers):
    def model(request):
        last = json.dumps(history_of(request)[-1])
        return STORY if "Summarise" in last else "A title." if "title" in last else STUCK

    def beside(user, prompt):
        side = User("openai", headers=headers)
        side.history = list(user.history)
        return side.say(prompt)

    async with serve(model) as server, gateway(journal, server.provider("openai")) as running:
        user = User("openai", headers=headers).say("Where is the dog?")
        user.give(await user.ask(running))
        await halted(running, beside(user, "Summarise this."))
        user.give(await user.ask(running))
        await halted(running, user)
        assert (await beside(user, "Write a title.").ask(running)).text == "A title."
        asked = len(server.requests)
        await halted(running, user)
    assert len(server.requests) == asked


async def test_side_requests_do_not_renew_a_conversations_budget(journal):
    async with (
        serve(lambda request: "A title." if b"title" in request.raw else reader(request)) as server,
        gateway(journal, server.provider("openai"), stop=Turns(4)) as running,
    ):
        user = User("openai", headers=NAMED).say("Read it all.")
        for turn in range(4):
            user.give(await user.ask(running), prose(turn, 9))
            await User("openai", headers=NAMED).say(f"Write a title for {prose(turn, 2)}.").ask(running)
        with pytest.raises(openai.BadRequestError, match="max_turns"):
            await user.ask(running)


@pytest.mark.parametrize("edit", ["other ids", "cut short"])
async def test_a_reply_that_its_client_edits_is_not_taken_for_another_users(journal, edit):
    def model(request):
        account = "1111" if b"1111" in request.raw else "2222"
        if account == "2222" and b"(Note " not in request.raw:
            return STORY
        calls = [Call("read", {"path": "balance"})] if edit == "other ids" else []
        return Reply(f"Looking up {account}." if calls else "Let me look that up.", calls=calls)

    async with serve(model) as server, gateway(journal, server.provider("anthropic")) as running:
        users = [User("openai") for _ in range(2)]
        for user, account in zip(users, ("1111", "2222"), strict=True):
            user.history.append({"role": "system", "content": f"The account is {account}."})
            await user.say("What is my balance?").ask(running)
        user, reply = users[0], users[0].history[-1]
        if edit == "other ids":
            reply["tool_calls"][0]["id"] = "own_1"
            user.history.append({"role": "tool", "tool_call_id": "own_1", "content": "Ten."})
        else:
            reply["content"] = "Let me"
            user.say("Well?")
        await user.ask(running)
    assert (b"2222" in server.requests[-1].raw, b"(Note " in server.requests[-1].raw) == (False, False)


async def test_a_stored_response_holds_its_own_clients_developer_messages(journal):
    async with (
        serve(lambda request: f"Answer {request.raw.count(b'Question')}.") as server,
        gateway(journal, server.provider("responses")) as running,
    ):
        users = {account: User("responses").say("Question one?") for account in ("1111", "2222")}
        for account, user in users.items():
            user.history.append({"role": "developer", "content": f"The account is {account}."})
            await user.say("Go on.").ask(running)
        for user in users.values():
            await user.say("Question two?").ask(running)
        for account, user in users.items():
            previous = follow_up(user)
            await user.say("Question three?").ask(running, **previous)
            sent = server.requests[-1]
            assert ({each for each in users if each.encode() in sent.raw}, len(history_of(sent))) == (
                {account},
                7,
            )


async def test_a_response_that_two_users_got_leads_to_neithers_follow_up(journal):
    async with (
        serve(with_one_id(Reply("Hello."))) as server,
        gateway(journal, server.provider("responses")) as running,
    ):
        users = [User("responses").say("Hi.") for _ in range(2)]
        for user in users:
            await user.ask(running)
        previous = [follow_up(user) for user in users]
        await users[0].say("I am Ines.").ask(running, **previous[0])
        with pytest.raises(openai.BadRequestError, match="more than one"):
            await users[1].say("Who am I?").ask(running, **previous[1])


async def test_users_who_end_alike_are_not_joined_when_a_window_slides(journal):
    async with (
        serve(
            lambda request: "You are welcome." if b"Thanks" in request.raw else prose(request.raw, 6)
        ) as server,
        gateway(journal, server.provider("openai")) as running,
    ):
        users = {name: User("openai") for name in ("Ines", "Omar")}
        for name, user in users.items():
            for prompt in (f"I am {name}.", "Thanks."):
                await user.say(prompt).ask(running)
        del users["Ines"].history[:2]
        await users["Ines"].say("One more thing.").ask(running)
        assert "I am Omar." not in shown(await page(running, running.events[-1].run))
