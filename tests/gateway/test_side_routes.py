"""Prefills, and the requests that are passed on unsupervised."""

import asyncio

import pytest

from tests.gateway.kit import ANSWER, KEY, LOOP, User, asking, fetch, gateway, history_of
from tests.servers import APIS, Raw, Reply, serve

pytestmark = pytest.mark.anyio

STORY = Reply("Here is the story. ", loop=LOOP)
THOUGHTFUL = Reply(ANSWER, "Where would it sleep?")


def key_of(api):
    return "input" if api == "responses" else "messages"


def is_clean(request):
    return ANSWER.encode() in request.raw and not any(
        ours in request.raw for ours in (b"supervisor", b"trying again", LOOP.encode())
    )


@pytest.mark.parametrize("api", APIS)
async def test_a_prefill_stays_last_when_a_note_is_added(journal, api):
    body, prefill = asking(api), {"role": "assistant", "content": "Well,"}
    body[key_of(api)].append(prefill)
    async with serve(STORY, ANSWER) as server, gateway(journal, server.provider(api)) as running:
        server.checking = False
        assert (await fetch(running, api, body)).status == 200
    asked, last = history_of(server.requests[1])
    assert ("(Note " in str(asked), last) == (True, prefill)


@pytest.mark.parametrize("api", APIS)
async def test_a_reply_that_is_sent_back_to_be_continued_holds_nothing_of_ours(journal, api):
    async with (
        serve(STORY, THOUGHTFUL, "Asleep.") as server,
        gateway(journal, server.provider(api)) as running,
    ):
        server.checking = False
        user = User(api, "stream").say("Where is the dog?")
        for _ in range(2):
            await user.ask(running)
    assert is_clean(server.requests[2])


@pytest.mark.parametrize(
    ("api", "route", "fields"),
    [
        ("anthropic", "/v1/messages/count_tokens", {}),
        ("responses", "/v1/responses/input_tokens", {}),
        ("responses", "/v1/responses/compact", {}),
        ("responses", "/v1/responses", {"background": True}),
        ("openai", "/v1/chat/completions", {"n": 2}),
    ],
)
async def test_a_history_that_is_passed_on_holds_nothing_of_ours(journal, api, route, fields):
    async with serve(STORY, THOUGHTFUL) as server, gateway(journal, server.provider(api)) as running:
        user = User(api, "stream").say("Where is the dog?")
        await user.ask(running)
        server.checking, server.routes[route] = False, Raw(200, {})
        await fetch(running, route, {"model": "p0", key_of(api): user.say("Sure?").history, **fields})
        if api == "responses":
            body = asking(api, "Sure?", previous_response_id=user.response_id, **fields)
            await fetch(running, route, body, {"authorization": f"Bearer {KEY}"})
    assert [is_clean(request) for request in server.requests[2:]] == [True] * (1 + (api == "responses"))


async def test_shutdown_waits_for_a_request_that_is_not_supervised(journal):
    async with serve(Reply(ANSWER, at=1, gate=(gate := asyncio.Event()))) as server:
        async with gateway(journal, server.provider("openai")) as running:
            running.supervisor._runtime.shutdown_seconds = 60
            answer = asyncio.create_task(fetch(running, "openai", asking("openai", n=2, stream=True)))
            while not server.requests:
                await asyncio.sleep(0.01)
            asyncio.get_running_loop().call_later(0.3, gate.set)  # A shutdown that waits ends only then.
        assert (await answer).raw.endswith(b"[DONE]\n\n")


async def test_a_query_goes_only_where_the_clients_key_does(journal):
    async with (
        serve(ANSWER) as small,
        serve(ANSWER) as big,
        gateway(journal, small.provider("openai"), big.provider("openai")) as running,
    ):
        for model in ("p0", "p1"):
            await fetch(running, f"/v1/chat/completions?key={KEY}", asking("openai", model=model, n=2))
    assert [KEY in server.requests[0].path for server in (small, big)] == [True, False]
