"""A client of the gateway gets one answer."""

import pytest

from supervisor._guard.markers import own_words
from tests.gateway.kit import STYLES, User, asking, fetch, gateway
from tests.recovery.kit import (
    COUNTING,
    GOOD,
    KEPT,
    LOOP,
    LOOPING,
    PONDERING,
    REST,
    THOUGHT,
    asked,
    llama,
    prefill,
)
from tests.servers import Call, Raw, Reply

pytestmark = pytest.mark.anyio
WAYS = [(api, "openai") for api in ("openai", "anthropic", "responses")] + [("anthropic", "anthropic")]
every_way = pytest.mark.parametrize(
    ("api", "upstream", "style"), [(*way, style) for way in WAYS for style in STYLES]
)


async def converse(journal, server, api, upstream, style, **settings):
    """Return the first answer as the client has it, and as the model gets it back."""
    async with gateway(journal, server.provider(upstream)) as running:
        user = User(api, style, **settings).say("Tell me a story.")
        text = (await user.ask(running)).text
        await user.say("Thanks.").ask(running)
    assert len(running.of("run_started")) == 1
    return text, prefill({"messages": asked(server)[-1]["messages"][:-1]}), user.history[1:-2]


@every_way
async def test_a_loop_that_was_held_back_leaves_no_marker(journal, api, upstream, style):
    async with llama(LOOPING, REST, "Goodbye.") as server:
        text, sent_back, reply = await converse(journal, server, api, upstream, style)
    if style == "whole":
        assert (text, prefill(asked(server)[1])) == (KEPT + REST, KEPT)
    else:  # The client had the start of the second copy, so it gets the rest of that sentence.
        assert (text, prefill(asked(server)[1])) == (f"{KEPT} {LOOP.rstrip()}{REST}", KEPT)
    assert sent_back == text
    assert len(reply) == 1
    assert api == "openai" or len(reply[0]["content"]) == 1


@every_way
async def test_a_loop_that_was_shown_is_marked_and_never_sent_back(journal, api, upstream, style):
    async with llama(COUNTING, REST, "Goodbye.") as server:
        text, sent_back, _ = await converse(journal, server, api, upstream, style)
    assert sent_back == own_words(text) == prefill(asked(server)[1]) + REST
    assert (text.count("The harbour"), "characters were a loop" in text) == (1, style != "whole")


@every_way
async def test_two_shown_loops_in_one_reply_are_both_taken_out(journal, api, upstream, style):
    again = Reply("So it went.\n" + "".join(f"Row {n}: nothing else to be said today.\n" for n in range(200)))
    async with llama(COUNTING, again, REST, "Goodbye.") as server:
        text, sent_back, _ = await converse(journal, server, api, upstream, style)
    assert sent_back == own_words(text) == prefill(asked(server)[2]) + REST
    assert "So it went." in sent_back


@every_way
async def test_a_refused_prefill_starts_over(journal, api, upstream, style):
    async with llama(
        LOOPING, Raw(400, {"error": {"message": "No prefill."}}), REST.strip(), "Goodbye."
    ) as server:
        text, sent_back, _ = await converse(journal, server, api, upstream, style)
    assert sent_back == own_words(text) == REST.strip()
    assert ("p0 is trying again" in text) == (style != "whole")


@every_way
async def test_reasoning_that_loops_leaves_only_the_answer_in_the_text(journal, api, upstream, style):
    async with llama(PONDERING, "Twelve.", "Goodbye.") as server:
        text, sent_back, _ = await converse(journal, server, api, upstream, style)
    assert text == sent_back == "Twelve."
    assert THOUGHT.strip() in str(asked(server)[1]["messages"][-1])
    assert max(str(body).count("check that once more") for body in asked(server)) == 1


async def test_inline_reasoning_that_a_client_has_open_is_closed(journal):
    async with llama(
        Reply(f"<think>{THOUGHT}", loop=PONDERING.loop), "Twelve.", "Bye.", thinks=False
    ) as server:
        text, _, _ = await converse(journal, server, "openai", "openai", "stream")
    assert (text.startswith(f"<think>{THOUGHT}"), text.endswith("</think>\n\nTwelve.")) == (True, True)
    assert max(str(body).count("check that once more") for body in asked(server)) == 1


async def test_a_buffered_stream_has_no_trace_of_the_loop(journal):
    async with llama(COUNTING, REST, "Goodbye.") as server:
        headers = {"x-supervisor-mode": "buffered"}
        text, _, _ = await converse(journal, server, "openai", "openai", "stream", headers=headers)
    assert text == prefill(asked(server)[1]) + REST


@every_way
async def test_a_continued_reply_may_call_a_tool(journal, api, upstream, style):
    async with (
        llama(LOOPING, Reply(calls=[Call("read", {"path": "log"})]), REST) as server,
        gateway(journal, server.provider(upstream)) as running,
    ):
        user = User(api, style).say("Tell me a story.")
        said = await user.ask(running)
        assert (await user.give(said, "Empty.").ask(running)).text == REST
    assert (said.text.startswith(GOOD), [made[1:] for made in said.calls]) == (
        True,
        [("read", {"path": "log"})],
    )


@pytest.mark.parametrize("size", [1, 3, 16, 61, 400])
async def test_the_client_has_the_committed_text_however_the_stream_is_cut(journal, size):
    async with (
        llama(Reply(GOOD, loop=LOOP, size=size), REST) as server,
        gateway(journal, server.provider("openai")) as running,
    ):
        said = await User("openai", "stream").say("Tell me a story.").ask(running)
    assert own_words(said.text) == running.of("turn_committed")[0].text
    assert (said.text.count("The harbour"), said.text.endswith(REST)) == (1, True)


@pytest.mark.parametrize("api", ["openai", "anthropic"])
async def test_a_clients_own_prefill_is_not_followed_by_ours(journal, api):
    body = asking(api)
    body["messages"].append({"role": "assistant", "content": "Well,"})
    async with llama(LOOPING, REST) as server, gateway(journal, server.provider(api)) as running:
        assert (await fetch(running, api, body)).status == 200
    assert [prefill(each) for each in asked(server)] == ["Well,", "Well,"]


async def test_a_few_words_that_were_shown_many_times_are_marked(journal):
    async with llama(Reply(GOOD, loop="No! "), REST, "Goodbye.") as server:
        text, sent_back, _ = await converse(journal, server, "openai", "openai", "stream")
    assert ("characters were a loop" in text, sent_back) == (True, f"{GOOD}No!{REST}")
