"""Ollama's replies and histories."""

import json

import pytest

from supervisor._wire.registry import APIS
from supervisor.errors import ProviderError
from supervisor.messages import Usage
from tests.servers import Call, Reply
from tests.wire.streams import decode

API = APIS["ollama"]
REPLY = Reply("Où est-il ?", reasoning="Hm.", calls=[Call("read", {"path": "a"}, "c1"), Call("read", {}, "")])


def call(name, **fields):
    return {"function": {"name": name, "arguments": {}}, **fields}


@pytest.mark.parametrize("form", ["lines", "crlf", "whole", "indented"])
@pytest.mark.parametrize("size", [None, 2, 7])
def test_a_reply_is_read_in_any_form_however_it_is_cut(form, size):
    lines = list(REPLY.events("ollama"))
    whole = API.assemble([(b"", line) for line in lines])
    body = {
        "lines": b"".join(lines),
        "crlf": b"\r\n".join(line.strip() + b"\r\n" for line in lines),
        "whole": json.dumps(whole, ensure_ascii=False).encode(),
        "indented": json.dumps(whole, indent=1).encode(),
    }[form]
    done = decode("ollama", body, size)
    first, second = done.message.tool_calls
    assert (done.message.text, done.message.reasoning) == (REPLY.text, "Hm.")
    assert (done.finish, done.usage) == ("tool_calls", Usage(11, 7))
    assert (first.id, first.arguments, len(second.id), second.arguments) == ("c1", '{"path":"a"}', 9, "{}")


@pytest.mark.parametrize("api", ["ollama", "ollama-generate"])
def test_a_stream_without_its_last_line_has_failed(api):
    body = b"".join(REPLY.events(api))
    for end in range(len(body) - 1):
        with pytest.raises(ProviderError) as caught:
            decode(api, body[:end])
        assert caught.value.kind == "truncated"


@pytest.mark.parametrize(
    ("said", "kind"),
    [
        ("the input length exceeds the context length", "context_overflow"),
        ("error parsing tool call: raw='{'", "invalid_call"),
        ("the runner has stopped", "server"),
    ],
)
def test_an_error_line_is_a_fault(said, kind):
    with pytest.raises(ProviderError, match="error in the stream") as caught:
        decode("ollama", next(REPLY.events("ollama")) + json.dumps({"error": said}).encode())
    assert caught.value.kind == kind


def test_tags_are_reasoning_in_a_chat_and_text_in_a_completion():
    reply = Reply("<think>Hm.</think>Yes.")
    texts = [decode(api, b"".join(reply.events(api))).message.text for api in ("ollama", "ollama-generate")]
    assert texts == ["Yes.", reply.text]


@pytest.mark.parametrize(
    ("results", "order"),
    [
        ([{}, {}, {}], [0, 1, 2]),
        ([{"tool_name": "list"}, {"tool_name": "read"}, {"name": "read"}], [2, 0, 1]),
        ([{"tool_call_id": "c1"}, {"tool_call_id": "unknown"}, {}, {}], [1, 0, 2, None]),
    ],
    ids=["by order", "by tool", "by id"],
)
def test_each_result_finds_its_call(results, order):
    reply = {"role": "assistant", "tool_calls": [call("read"), call("read", id="c1"), call("list")]}
    body = {"messages": [reply, *({"role": "Tool", "content": "", **each} for each in results)]}
    first, *rest = (entry.message for entry in API.read(body).entries)
    ids = [each.id for each in first.tool_calls]
    assert [result.tool_call_id for result in rest] == [None if at is None else ids[at] for at in order]
    assert (len(set(ids)), API.read(body).entries[0].message) == (3, first)
