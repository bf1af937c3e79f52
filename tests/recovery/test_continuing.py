"""A launched agent's reply goes on from before its loop."""

import random
import string

import pytest

from supervisor import Agent, Policy, Reasoning, Retraction
from supervisor.providers import OpenAI, Request
from tests.recovery.kit import (
    COUNTING,
    GOOD,
    KEPT,
    KEPT_THOUGHT,
    LOOP,
    LOOPING,
    PONDERING,
    REST,
    THOUGHT,
    asked,
    llama,
    prefill,
)
from tests.runtime.kit import ever_shown, on_screen, play, supervising, watch
from tests.servers import Call, Raw, Reply, serve

pytestmark = pytest.mark.anyio
RAMBLE = "".join(random.Random(1).choices(string.ascii_lowercase + "     ", k=1200))
REFUSED = Raw(400, {"error": {"message": "Assistant response prefill is incompatible with this template."}})


@pytest.mark.parametrize("api", ["openai", "anthropic"])
@pytest.mark.parametrize("size", [1, 4, 37, 5000])
async def test_the_text_before_the_loop_is_kept(api, size):
    async with llama(Reply(GOOD, loop=LOOP, size=size), REST) as server:
        played = await play(server.provider(api))
    assert played.result.output == on_screen(played.items) == KEPT + REST
    assert (ever_shown(played.items).count("The harbour"), played.markers) == (1, [])
    assert [prefill(body) for body in asked(server)] == [None, KEPT]
    assert asked(server)[1]["messages"][:-1] == asked(server)[0]["messages"]


async def test_the_events_record_it_and_only_the_loop_is_quarantined():
    async with llama(LOOPING, REST) as server:
        played = await play(server.provider("openai"))
    [aborted], [quarantined], [entry] = (
        played.of("turn_aborted"),
        played.of("tokens_quarantined"),
        played.run.quarantine,
    )
    assert (played.actions, aborted.kept_chars) == (["abort"], len(KEPT))
    assert quarantined.retracted_chars == len(ever_shown(played.items)) - len(KEPT + REST) > 0
    assert ("harbour" in entry.text, LOOP in entry.text) == (False, True)


async def test_a_loop_that_was_shown_is_retracted_and_marked():
    async with llama(COUNTING, REST) as server:
        played = await play(server.provider("openai"))
    assert played.result.output == on_screen(played.items) == prefill(asked(server)[1]) + REST
    assert played.result.output.count("same old") <= 1
    assert [marker.text for marker in played.markers] == [
        "[A loop was cut short. The reply goes on from before it.]"
    ]


async def test_a_second_loop_keeps_the_first_continuation():
    again = "It would not fly away from there at all! "
    more = " A gull landed on the rail, and looked at them both.\n"
    async with llama(LOOPING, Reply(more, loop=again), REST) as server:
        played = await play(server.provider("openai"))
    assert played.result.output == on_screen(played.items) == f"{KEPT}{more}{again.rstrip()}{REST}"


async def test_a_reply_that_always_loops_halts_and_leaves_nothing_shown():
    async with llama(LOOPING, Reply(loop=LOOP)) as server:
        played = await play(server.provider("openai"))
    assert (played.result.status, on_screen(played.items)) == ("halted", "")
    assert played.actions == ["abort", "abort", "abort", "halt"]


@pytest.mark.parametrize("size", [1, 7, 5000])
@pytest.mark.parametrize("echo", [KEPT, f"\n{KEPT}"])
async def test_an_echo_of_the_prefill_is_taken_out(echo, size):
    async with llama(LOOPING, Reply(echo + REST, size=size)) as server:
        played = await play(server.provider("openai"))
    assert played.result.output == on_screen(played.items) == KEPT + REST


async def test_an_echo_that_a_template_has_trimmed_is_taken_out():
    async with llama(
        Reply(GOOD, loop="Again and again.\n"), lambda r: f"{prefill(r.body).strip()}{REST}"
    ) as server:
        output = (await play(server.provider("openai"))).result.output
    assert output == prefill(asked(server)[1]) + REST


async def test_an_echo_in_a_reply_that_was_not_streamed_is_taken_out():
    whole = {"choices": [{"message": {"content": KEPT + REST}, "finish_reason": "stop"}]}
    async with llama(LOOPING, Raw(200, whole)) as server:
        assert (await play(server.provider("openai"))).result.output == KEPT + REST


@pytest.mark.parametrize("rest", ["", "The h", "The harbour was far behind them."])
async def test_new_text_that_begins_like_the_prefill_is_no_echo(rest):
    async with llama(LOOPING, rest) as server:
        assert (await play(server.provider("openai"))).result.output == KEPT + rest


async def test_a_continued_reply_may_call_a_tool():
    async def ring() -> str:
        return "Rung."

    async with llama(LOOPING, Reply(calls=[Call("ring")]), REST) as server:
        played = await play(server.provider("openai"), tools=[ring])
    reply = asked(server)[2]["messages"][1]
    assert (reply["content"], reply["tool_calls"][0]["function"]["name"]) == (KEPT, "ring")
    assert (played.result.output, "(Note" in str(asked(server))) == (REST, False)


async def test_a_continuation_that_is_only_short_of_tokens_stands():
    async with llama(LOOPING, Reply(REST, finish="length")) as server:
        result = (await play(server.provider("openai"))).result
    assert (result.output, result.reason) == (KEPT + REST, "length")


async def test_the_kept_text_counts_against_the_token_limit():
    async with llama(LOOPING, REST) as server:
        await play(server.provider("openai", options={"max_tokens": 500}))
    assert [body["max_tokens"] for body in asked(server)] == [500, 500 - len(KEPT) // 4]


async def test_reasoning_that_loops_is_closed_and_the_answer_asked_for():
    async with llama(PONDERING, "Twelve.") as server:
        played = await play(server.provider("openai"))
    retry = asked(server)[1]
    assert retry["messages"][-1] == {"role": "assistant", "content": "", "reasoning_content": KEPT_THOUGHT}
    assert (retry["continue_final_message"], retry["add_generation_prompt"]) == ("content", False)
    assert (played.result.output, played.items[-1].reasoning) == ("Twelve.", KEPT_THOUGHT)
    thought = sum(len(item.text) for item in played.items if isinstance(item, Reasoning))
    assert thought - sum(i.reasoning_chars for i in played.items if isinstance(i, Retraction)) == len(
        KEPT_THOUGHT
    )


async def test_reasoning_goes_back_between_tags_where_the_template_has_no_place_for_it():
    async with llama(Reply(f"<think>{THOUGHT}", loop=PONDERING.loop), "Twelve.", thinks=False) as server:
        played = await play(server.provider("openai"))
    assert prefill(asked(server)[1]) == f"<think>\n{KEPT_THOUGHT}\n</think>\n\n"
    assert (played.result.output, played.items[-1].reasoning) == ("Twelve.", KEPT_THOUGHT)


@pytest.mark.parametrize(
    ("failure", "is_remembered"),
    [
        (REFUSED, True),
        (Reply(GOOD[:60] + " and so on, in other words."), True),
        (Reply(reasoning="Let me think about this from the start."), True),
        (Raw(500, {"error": {"message": "The template raised."}}), False),
        (Reply("Then the ferry").failing("cut", 3), False),
        (Reply(RAMBLE, finish="length"), False),
    ],
    ids=["refused", "began again", "reasoned again", "server error", "cut", "wandered"],
)
async def test_when_continuing_fails_the_reply_starts_over(failure, is_remembered):
    async with (
        llama(LOOPING, failure, REST, LOOPING, REST) as server,
        supervising(server.provider("openai")) as sup,
    ):
        played, _ = [await watch(await sup.launch(Agent("a", provider="p0"), "Go.")) for _ in range(2)]
    assert played.result.output == on_screen(played.items) == REST
    assert [marker.text for marker in played.markers] == ["[A loop was cut short. p0 is trying again.]"]
    assert "starts over" in played.of("provider_failed")[0].detail
    assert [prefill(body) for body in asked(server)] == [
        None,
        KEPT,
        None,
        None,
        None if is_remembered else KEPT,
    ]


@pytest.mark.parametrize("api", ["openai", "anthropic", "responses"])
@pytest.mark.parametrize("program", ["", "cloudflare", "uvicorn"])
async def test_an_unknown_server_gets_no_prefill(api, program):
    async with serve(LOOPING, REST) as server:
        server.program = program
        assert (await play(server.provider(api))).result.output == REST
    assert prefill(asked(server)[1]) is None


@pytest.mark.parametrize("dialect", [None, "llama.cpp"])
async def test_a_llama_server_that_would_ignore_a_prefill_gets_none(dialect):
    async with llama(LOOPING, REST, prefills=False) as server:
        assert (await play(server.provider("openai", dialect=dialect))).result.output == REST
    assert prefill(asked(server)[1]) is None


@pytest.mark.parametrize("dialect", ["vllm", "llama.cpp", None])
async def test_a_server_is_known_by_its_dialect_or_by_its_models(dialect):
    async with serve(LOOPING, REST) as server:
        if dialect is None:
            server.program = "uvicorn"
            server.routes["/v1/models"] = Raw(200, {"data": [{"id": "m", "owned_by": "vllm"}]})
        assert (await play(server.provider("openai", dialect=dialect))).result.output == KEPT + REST
    retry = asked(server)[1]
    assert (retry["continue_final_message"], retry["add_generation_prompt"]) == (True, False)


@pytest.mark.parametrize(
    ("first", "agent"),
    [
        (LOOPING, {"policy": Policy(recovery="restart")}),
        (LOOPING, {"options": {"response_format": {"type": "json_object"}}}),
        (LOOPING, {"options": {"grammar": "root ::= .*"}}),
        (Reply(loop="ha "), {}),
        (Reply(GOOD, calls=[Call("write", '{"text": "')], loop=LOOP, loop_in="arguments"), {}),
    ],
    ids=["policy", "json", "grammar", "nothing before it", "in a call"],
)
async def test_some_replies_start_over_on_any_server(first, agent):
    async with llama(first, REST) as server:
        played = await play(server.provider("openai"), **agent)
    assert (played.result.output, on_screen(played.items), prefill(asked(server)[1])) == (REST, REST, None)


async def test_a_fallback_does_not_continue_another_models_reply():
    async with llama(LOOPING, Reply(loop=LOOP)) as first, llama(REST) as second:
        played = await play(first.provider("openai"), second.provider("openai"))
    assert (played.actions, played.result.output, on_screen(played.items)) == (
        ["abort", "escalate"],
        REST,
        REST,
    )
    assert prefill(asked(second)[0]) is None


async def test_an_own_loop_that_leaves_early_has_the_kept_text():
    async with (
        llama(LOOPING, Reply(REST).failing("stall", 2)) as server,
        supervising(server.provider("openai")) as sup,
    ):
        async with (
            sup.conversation("a", provider="p0") as chat,
            chat.turn([{"role": "user", "content": "Go."}]) as turn,
        ):
            async for item in turn:
                if isinstance(item, Retraction):
                    break
        assert turn.message["content"] == KEPT


async def test_a_subclass_that_writes_its_own_requests_starts_over():
    class Own(OpenAI):
        def stream(self, request):
            return super().stream(Request(request.messages, request.tools, request.options))

    async with llama(LOOPING, REST) as server:
        assert (await play(Own("m", base_url=server.url))).result.output == REST


async def test_a_refused_option_is_not_held_against_the_prefill():
    refused = Raw(400, {"error": {"message": "dry_multiplier is not supported"}})
    async with (
        llama(LOOPING, refused, REST, LOOPING, REST) as server,
        supervising(server.provider("openai")) as sup,
    ):
        results = [await (await sup.launch(Agent("a", provider="p0"), "Go.")).result() for _ in range(2)]
    assert [result.output for result in results] == [REST, KEPT + REST]
