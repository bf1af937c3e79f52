"""The parts of the local provider that need no model."""

import random

import pytest

from supervisor.errors import ProviderError
from supervisor.messages import Image, Message, ToolCall, ToolSchema, Usage
from supervisor.providers._local.prompt import chat_forms
from supervisor.providers._local.reply import Detokeniser, Reply
from tests.providers.asking import request

TOOLS = [ToolSchema("read", "Reads.", {"properties": {"path": {"type": "string"}}})]
CALL = '{"name": "read", "arguments": {"path": "a"}}'
READ = ("read", '{"path":"a"}')


def detokenise(vocabulary):
    def decode(tokens):  # Like SentencePiece, it drops a leading space.
        return b"".join(vocabulary[token] for token in tokens).decode(errors="replace").removeprefix(" ")

    detokeniser = Detokeniser(decode)
    return [*map(detokeniser.feed, range(len(vocabulary))), detokeniser.flush()]


def test_characters_that_span_tokens_come_out_whole():
    rng, text = random.Random(4), "A dog 🐕 é " + "世界" * 40 + " end"
    data = text.encode()
    aslant = [at for at in range(1, len(data)) if data[at] & 0xC0 == 0x80 and data[at - 1] >= 0xC0]
    for cuts in [aslant, *(sorted(rng.sample(range(1, len(data)), 120)) for _ in range(50))]:
        pieces = detokenise([data[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)])
        assert "".join(pieces) == text


def test_a_flood_of_bad_bytes_is_not_held_back():
    pieces = detokenise([b"\xff"] * 200)
    assert "".join(pieces) == "\ufffd" * 200
    assert len(pieces[-1]) < 16


def finish(text, size, *, tools=TOOLS, stops=(), thinking=False, cut_short=False):
    reply = Reply(tools, stops, thinking=thinking)
    deltas = [delta for at in range(0, len(text), size) for delta in reply.feed(text[at : at + size])]
    *last, done = reply.finish("here", Usage(), cut_short=cut_short)
    assert done.message.text == "".join(delta.text for delta in deltas + last if delta.channel == "text")
    return done


@pytest.mark.parametrize("size", [1, 3, 999])
@pytest.mark.parametrize(
    ("output", "text", "calls"),
    [
        (f"See.<tool_call>\n{CALL}\n</tool_call><tool_call>{CALL}", "See.", [READ, READ]),
        (f"<think>Hm</think>\n\n{CALL}", "", [READ]),
        (f"```json\n[{CALL}, {CALL}]\n```", "", [READ, READ]),
        (CALL.replace("arguments", "parameters"), "", [READ]),
        (
            "<tool_call><function=read><parameter=path>\n1\n</parameter><parameter=n>2</parameter></function>",
            "",
            [("read", '{"path":"1","n":2}')],
        ),
        ('<tool_call>{"name": "read", "arguments": {a</tool_call>', "", [("read", "{a")]),
        *(
            (prose, prose, [])
            for prose in ('{"name": "Ada"}', f"{CALL} is a call", "<tool_call>no</tool_call>", "a <tool", "{")
        ),
    ],
)
def test_calls_are_found_and_prose_is_left_alone(output, text, calls, size):
    done = finish(output, size)
    assert (done.message.text, [(c.name, c.arguments) for c in done.message.tool_calls]) == (text, calls)
    assert done.finish == ("tool_calls" if calls else "stop")


def test_a_call_streams_as_it_is_written():
    deltas = Reply(TOOLS, (), thinking=False).feed('<tool_call>{"name": "read", "arguments": {"path": "aaa')
    assert [(delta.channel, delta.text[-3:]) for delta in deltas] == [("arguments", "aaa")]


def test_a_call_cut_by_the_limit_is_dropped():
    done = finish(f"<tool_call>{CALL[:-4]}", 3, cut_short=True)
    assert (done.message.parts, done.finish) == ((), "length")


def test_without_tools_nothing_is_a_call():
    assert finish(CALL, 3, tools=[]).message.text == CALL


@pytest.mark.parametrize("size", [1, 4, 99])
def test_a_stop_string_ends_the_reply(size):
    done = finish("one EN two END three", size, stops=["three", "END"], cut_short=True)
    assert (done.message.text, done.finish) == ("one EN two ", "stop")


def test_a_template_may_open_the_thinking():
    message = finish("Hm</think>Yes", 2, thinking=True).message
    assert (message.reasoning, message.text) == ("Hm", "Yes")


def test_tools_become_text_for_a_template_that_has_none():
    call = Message("assistant", (ToolCall("x", "read", '{"path": "a"}'),))
    asked = request("Go", call, Message("tool", "text", "x"), "And?", tools=TOOLS)
    (native, tools), (plain, no_tools), (no_system, _) = chat_forms(asked, "here", native_tools=True)
    assert native[1]["tool_calls"][0]["function"] == {"name": "read", "arguments": {"path": "a"}}
    assert (tools[0]["function"]["name"], no_tools) == ("read", None)
    assert '"description": "Reads."' in plain[0]["content"]
    assert [m["content"] for m in plain[1:]] == [
        "Go",
        f"<tool_call>{CALL}</tool_call>",
        "Result of read:\ntext\n\nAnd?",
    ]
    assert [m["role"] for m in no_system] == ["user", "assistant", "user"]


def test_an_image_is_refused_by_name():
    with pytest.raises(ProviderError, match="image"):
        next(chat_forms(request(Message("user", (Image("data:,"),))), "here", native_tools=False))
