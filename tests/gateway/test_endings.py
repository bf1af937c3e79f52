"""Replies whose ending the gateway writes anew, as the official SDKs read them."""

import pytest

from supervisor._guard.markers import REPEAT
from tests.gateway.kit import ANSWER, STYLES, User, assert_extends, gateway
from tests.servers import APIS, Call, Reply, serve

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.parametrize("style", STYLES),
    pytest.mark.parametrize("api", APIS),
    pytest.mark.parametrize("native", [True, False], ids=["its own API", "another"]),
]


def upstream_for(api, native):
    return api if native else "anthropic" if api == "openai" else "openai"


@pytest.mark.parametrize(("text", "thinking"), [("", ""), ("Looking.", "Where now?")])
async def test_surplus_copies_of_a_call_are_left_out(journal, api, style, native, text, thinking):
    calls = [*[Call("read", {"path": "dog.txt"})] * 6, Call("read", {"path": "cat.txt"})]
    async with (
        serve(Reply(text, thinking, calls), ANSWER) as server,
        gateway(journal, server.provider(upstream_for(api, native))) as running,
    ):
        user = User(api, style).say("Where is the dog?")
        said = await user.ask(running)
        assert (await user.give(said).ask(running)).text == ANSWER
    assert (said.text, [arguments["path"] for *_, arguments in said.calls]) == (text, ["dog.txt", "cat.txt"])
    assert (len(running.of("tool_blocked")), len(running.of("run_started"))) == (5, 1)
    assert b"same call 6 times" in server.requests[1].raw
    assert_extends(server.requests)


async def test_a_duplicate_is_marked_in_a_stream_and_never_for_the_model(journal, api, style, native):
    async with (
        serve(ANSWER, Reply(ANSWER, "Hm."), "Lima.") as server,
        gateway(journal, server.provider(upstream_for(api, native))) as running,
    ):
        user = User(api, style)
        said = [await user.say(text).ask(running) for text in ("The dog?", "The capital of Peru?", "Well?")]
    marker = "" if style == "whole" else f"\n\n{REPEAT.text}"
    assert [each.text for each in said] == [ANSWER, ANSWER + marker, "Lima."]
    assert REPEAT.text.encode() not in server.requests[-1].raw
    assert len(running.of("run_started")) == 1
