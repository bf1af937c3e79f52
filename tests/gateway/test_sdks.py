"""The official SDKs, in each API and each style, with an upstream in the same API or another."""

import itertools

import anthropic
import openai
import pytest

from tests.gateway.kit import ANSWER, LOOP, STYLES, User, assert_extends, gateway, history_of
from tests.servers import APIS, Call, Reply, serve

pytestmark = pytest.mark.anyio

ERRORS = (openai.APIError, anthropic.APIError)
READ = Reply("Let me look.", "The file will say.", [Call("read", {"path": "dog.txt"})])
STORY = Reply("Here is the story. ", loop=LOOP)
MARKER = "[A loop was cut short. p0 is trying again.]"

SAME = [(api, style, api) for api in APIS for style in STYLES]
ACROSS = [(api, style, other) for api, other in itertools.permutations(APIS, 2) for style in STYLES[:2]]
every_way = pytest.mark.parametrize(("api", "style", "upstream"), SAME + ACROSS)


@every_way
async def test_clean_traffic(journal, api, style, upstream):
    async with (
        serve(READ, Reply(ANSWER, "So that is it.")) as server,
        gateway(journal, server.provider(upstream)) as running,
    ):
        user = User(api, style).say("Where is the dog?")
        first = await user.ask(running)
        assert (first.text, first.calls[0][1:], first.usage) == (
            READ.text,
            ("read", {"path": "dog.txt"}),
            (11, 7),
        )
        sent = list(user.give(first, "Under the porch.").history)
        assert (await user.ask(running)).text == ANSWER
    assert api != upstream or history_of(server.requests[1]) == sent
    assert "The file will say." in server.requests[1].raw.decode()
    assert [event.type for event in running.events] == ["run_started", "turn_committed", "turn_committed"]


@every_way
async def test_a_text_loop_is_cut_and_never_sent_back(journal, api, style, upstream):
    async with (
        serve(STORY, ANSWER, "Goodbye.") as server,
        gateway(journal, server.provider(upstream)) as running,
    ):
        user = User(api, style).say("Where is the dog?")
        text = (await user.ask(running)).text
        assert (await user.say("Thanks.").ask(running)).text == "Goodbye."
    if style == "whole":
        assert text == ANSWER
    else:
        assert text.startswith(STORY.text)
        assert (text.endswith(f"\n\n{MARKER}\n\n{ANSWER}"), text.count(LOOP) < 8) == (True, True)
    assert server.requests[0].disconnected_at
    assert server.requests[1].body.get("temperature") == 1
    assert not any(word in server.requests[2].raw for word in (b"glad", b"cut short"))
    assert history_of(server.requests[2])[0] == history_of(server.requests[1])[0]
    assert running.actions == ["abort"]


@every_way
async def test_a_tool_loop_is_blocked_before_the_client_sees_it(journal, api, style, upstream):
    other = Reply(calls=[Call("read", {"path": "cat.txt"})])
    async with (
        serve(READ, READ, READ, other, ANSWER) as server,
        gateway(journal, server.provider(upstream)) as running,
    ):
        user = User(api, style).say("Where is the dog?")
        assert (await user.work(running)).text == ANSWER
    assert (str(user.history).count("dog.txt"), "(Note " in str(user.history)) == (2, False)
    assert [request.raw.count(b"(Note ") for request in server.requests] == [0, 0, 0, 1, 1]
    assert_extends(server.requests)
    assert (running.actions, len(running.of("run_started"))) == (["block"], 1)


@every_way
@pytest.mark.parametrize("fault", ["cut", "error", "end"])
async def test_a_stream_that_dies_never_looks_like_success(journal, api, style, upstream, fault):
    dying = Reply("The dog was last seen near the old mill.", calls=READ.calls).failing(fault, 9)
    async with serve(dying) as first, serve(ANSWER) as second:
        async with gateway(journal, first.provider(upstream)) as running:
            with pytest.raises(ERRORS):
                await User(api, style).say("Where is the dog?").ask(running)
        async with gateway(journal, first.provider(upstream), second.provider(upstream)) as running:
            said = await User(api, style).say("Where is the dog?").ask(running)
    assert (said.text.endswith(ANSWER), said.calls) == (True, [])
    assert ("[A provider failed. p1 is taking over.]" in said.text) == (style != "whole")


@every_way
@pytest.mark.parametrize("stuck", [STORY, READ], ids=["text", "tool"])
async def test_a_halt_is_raised_and_not_retried(journal, api, style, upstream, stuck):
    async with serve(stuck) as server, gateway(journal, server.provider(upstream)) as running:
        with pytest.raises(ERRORS, match="halted this agent"):
            await User(api, style, retries=2).say("Where is the dog?").work(running)
    assert len(server.requests) == (4 if stuck is STORY else 6)
    assert [(event.status, event.reason) for event in running.of("run_finished")] == [("halted", "loop")]


@every_way
@pytest.mark.parametrize("kept", [True, False], ids=["journal kept", "journal lost"])
async def test_an_abort_in_mid_thinking_then_a_restart(journal, api, style, upstream, kept):
    musing = Reply(reasoning="Where could she be? ", loop=LOOP, loop_in="reasoning")
    async with serve(musing, READ, Reply(ANSWER, "Now I know."), "Goodbye.") as server:
        async with gateway(journal, server.provider(upstream)) as running:
            user = User(api, style).say("Where is the dog?")
            user.give(await user.ask(running), "Under the porch.")
        async with gateway(
            journal if kept else journal.with_name("new.db"), server.provider(upstream)
        ) as running:
            assert (await user.ask(running)).text == ANSWER
            await user.say("Thanks.").ask(running)
    later = server.requests[2].raw
    assert (b"glad" in later, b"cut short" in later) == (False, False)
    assert_extends(server.requests[1 if kept else 2 :])
    if kept:
        assert (b"(Note " in later, b"The file will say." in later) == (True, True)
        assert [event.type for event in running.events] == ["turn_committed"] * 2
    elif api == "anthropic":
        assert [event.replies for event in running.of("thinking_dropped")] == [1]
