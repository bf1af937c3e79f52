"""One client never gets another's history, and two gateways do not get in each other's way."""

import asyncio
import json

import openai
import pytest

from tests.gateway.kit import ANSWER, User, gateway, history_of, page
from tests.gateway.test_conversations import NAMED, STUCK, memory  # noqa: F401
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
