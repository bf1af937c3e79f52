import json

import pytest

from supervisor.errors import ProviderError
from supervisor.messages import ToolCall, Usage
from tests.wire.streams import chat, decode, delta, feed, sse


def call(arguments=None, name=None, **fields):
    return delta(tool_calls=[{"function": {"name": name, "arguments": arguments}, **fields}])


@pytest.mark.parametrize(
    ("content", "reasoning", "text"),
    [
        ("<think>a < b</think>\n\nYes", "a < b", "Yes"),
        ("\n<thought>a</think>b</thought>  Yes", "a</think>b", "  Yes"),
        ("<think>never closed</thi", "never closed</thi", ""),
        ("Write <think>x</think> so", "", "Write <think>x</think> so"),
        ("  <thin ice>", "", "  <thin ice>"),
        ("<thi", "", "<thi"),
        (" " * 40 + "<think>a</think>", "", " " * 40 + "<think>a</think>"),
    ],
)
def test_inline_thinking_is_split_off_only_at_the_start(content, reasoning, text):
    for pieces in [list(content), *([content[:cut], content[cut:]] for cut in range(len(content)))]:
        message = chat(*(delta(content=piece) for piece in pieces)).message
        assert (message.reasoning, message.text) == (reasoning, text)


@pytest.mark.parametrize(
    "fields",
    [
        {"reasoning": "Hm"},
        {"reasoning_content": "Hm", "content": None},
        {"reasoning": "Hm", "reasoning_content": "Hm"},
        {"reasoning": "Hm", "reasoning_details": [{"type": "reasoning.text", "text": "Hm"}]},
        {"reasoning_details": [{"type": "reasoning.summary", "summary": "Hm"}]},
        {"content": "Hm", "extra_content": {"google": {"thought": True}}},
        {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]}]},
    ],
)
def test_reasoning_is_read_once_from_any_field(fields):
    message = chat(delta(**fields), delta(**fields), delta(content="Yes")).message
    assert (message.reasoning, message.text) == ("HmHm", "Yes")


def test_geminis_thought_closes_in_an_unflagged_chunk():
    flag = {"google": {"thought": True}}
    events = delta(content="<thought>a", extra_content=flag), delta(content="b", extra_content=flag)
    message = chat(*events, delta(content="</thought>Yes")).message
    assert (message.reasoning, message.text) == ("ab", "Yes")


def test_openrouters_details_are_put_back_together():
    text, sealed = {"type": "reasoning.text", "index": 0}, {"type": "reasoning.encrypted", "data": "x"}
    details = [text | {"text": "a"}, text | {"text": "b"}, text | {"signature": "s"}, sealed, sealed]
    (part,) = chat(*(delta(reasoning_details=[detail]) for detail in details)).message.parts
    assert part.opaque == {"reasoning_details": [text | {"text": "ab", "signature": "s"}, sealed, sealed]}


A, B = '{"a":1}', '{"a":2}'


@pytest.mark.parametrize(
    "events",
    [
        [call("", "f", id="x", index=0), call("", "f", id="y", index=1), call(B, index=1), call(A, index=0)],
        [call("", "f", id="x"), call("", "f", id="y"), call(A, id="x"), call(B, id="y")],
        [call('{"a"', "f", id="x"), call(":1}"), call('{"a"', "f", id="y"), call(":2}")],
        [call(A, "f", id=""), call(B, "f", id="")],
        [call(A, "f", id="x", index=0), call(B, "f", id="y", index=0)],
        [call(A, "f", index=0), call(B, "f", index=0)],
        [
            call("", "f", id="x", index=0),
            call("", "f", id="x", index=1),
            call(A, id="x", index=0),
            call(B, id="x", index=1),
        ],
        [
            call('{"a"', "f", id="x", index=0),
            call(":1}", "f", id="x", index=0),
            call(B, "f", id="y", index=1),
        ],
        [call('{"a"', "f", id="x", index=0), call(":1}", id="z", index=0), call({"a": 2}, "f", index=1)],
    ],
    ids=["index", "id", "latest", "empty ids", "one index", "no ids", "one id", "name repeated", "id drifts"],
)
def test_parallel_calls_are_told_apart(events):
    done = chat(*events, delta("stop"))
    assert [(c.name, c.arguments) for c in done.message.tool_calls] == [("f", A), ("f", B)]
    assert len({c.id for c in done.message.tool_calls} - {""}) == 2
    assert done.finish == "tool_calls"
    deltas = feed("openai", sse(*events)).chunks
    assert ["".join(d.text for d in deltas if d.index == i) for i in (0, 1)] == [A, B]


def test_a_signature_that_comes_alone_joins_its_call():
    extra = {"google": {"thought_signature": "s"}}
    for signature in delta(tool_calls=[{"extra_content": extra}]), delta(extra_content=extra):
        parts = chat(call(A, "f", id="x"), signature).message.parts
        assert parts == (ToolCall("x", "f", A, {"extra_content": extra}),)


def test_invalid_arguments_are_kept_unless_the_limit_cut_them():
    events = call(A, "f", id="x", index=0), call('{"a', "f", id="y", index=1)
    assert [c.arguments for c in chat(*events, delta("tool_calls")).message.tool_calls] == [A, '{"a']
    assert [c.arguments for c in chat(*events, delta("length")).message.tool_calls] == [A]


@pytest.mark.parametrize(
    ("given", "finish"),
    [(None, "stop"), ("length", "length"), ("content_filter", "refusal"), ("repetition",) * 2, ("new",) * 2],
)
def test_finish_reasons_are_an_open_set(given, finish):
    assert chat(delta(given, content="a")).finish == finish


def test_a_refusal_is_text():
    done = chat(delta(refusal="No."), delta("stop"))
    assert (done.message.text, done.finish) == ("No.", "refusal")


@pytest.mark.parametrize("finish", ["error", "abort", "aborted", "insufficient_system_resource"])
def test_a_finish_reason_may_be_a_failure(finish):
    with pytest.raises(ProviderError, match=finish) as caught:
        chat(delta(content="a"), delta(finish))
    assert caught.value.kind == "server"


@pytest.mark.parametrize(
    ("extra", "expected"),
    [
        ({"prompt_tokens_details": {"cached_tokens": 4}}, Usage(9, 2, 4)),
        ({"prompt_cache_hit_tokens": 4, "prompt_tokens_details": None}, Usage(9, 2, 4)),
        ({"total_tokens": 30}, Usage(9, 21)),
    ],
)
def test_the_last_usage_counts(extra, expected):
    first = delta(content="a") | {"usage": {"prompt_tokens": 9, "completion_tokens": 1}}
    last = delta("stop") | {"usage": {"prompt_tokens": 9, "completion_tokens": 2, **extra}}
    assert chat(first, last).usage == expected


def test_a_server_may_ignore_stream():
    calls = [{"function": {"name": "f", "arguments": text}} for text in ("", A)]
    message = {"content": "<think>Hm</think>Yes", "tool_calls": calls}
    body = json.dumps({"choices": [{"message": message, "finish_reason": "stop"}]}, indent=1).encode()
    done = decode("openai", body, 5)
    assert (done.message.reasoning, done.message.text, done.usage) == ("Hm", "Yes", None)
    assert [c.arguments for c in done.message.tool_calls] == ["{}", A]
