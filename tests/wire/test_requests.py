import json
import random
import re
from typing import get_args

import pytest

from supervisor._wire.anthropic import request as anthropic
from supervisor._wire.chat import request as openai
from supervisor._wire.responses import request as responses
from supervisor._wire.text import dumps
from supervisor._wire.types import Request
from supervisor.errors import ProviderError
from supervisor.messages import Image, Message, Reasoning, Text, ToolCall, ToolSchema
from tests.servers import APIS, rejection

TOOLS = (ToolSchema("f", "Does it.", {"type": "object"}),)
PICTURE = Image("data:image/png;base64,AAAA")
ASK = Message("user", "Go")


def encode(api, *messages, tools=TOOLS, model="m", dialect="generic", **options):
    request = Request(messages, tools, options)
    if api == "openai":
        return openai.encode_request(request, model=model, origin="here", dialect=dialect)
    if api == "responses":
        return responses.encode_request(request, model=model, origin="here")
    return anthropic.encode_request(request, model=model, origin="here", max_tokens=9)[0]


def reply(*parts, origin="here"):
    return Message("assistant", parts, origin=origin)


def result(call_id, *parts, **fields):
    return Message("tool", parts or "ok", call_id, **fields)


def messy_history(rng):
    ids = ["", "a", "b", "x" * 60, "functions.f:0", "é"]

    def call():
        arguments = rng.choice(["{}", "", "[1]", '{"a', '{"a": NaN}', '{"a": "\ud800"}'])
        return ToolCall(rng.choice(ids), rng.choice(["f", "", "no such.tool"]), arguments)

    def some(*parts):
        return tuple(part for part in parts if rng.random() < 0.5)

    makers = [
        lambda: Message("system", rng.choice(["Be brief", ""])),
        lambda: Message("user", some(Text("Hi \udc00"), Text(" "), PICTURE)),
        lambda: Message("tool", some(Text("ok"), PICTURE, Text("Note")), rng.choice(ids), rng.random() < 0.3),
        lambda: reply(
            *some(Reasoning("Hm"), Text("\n"), Text("Yes"), call(), call()),
            origin=rng.choice(["here", "there", None]),
        ),
    ]
    return [rng.choice(makers)() for _ in range(rng.randrange(14))]


@pytest.mark.parametrize("api", APIS)
def test_any_history_is_made_valid(api):
    rng = random.Random(2)
    for _ in range(500):
        body = encode(api, *messy_history(rng), tools=rng.choice([TOOLS, ()]))
        assert rejection(api, json.loads(dumps(body))) is None


@pytest.mark.parametrize(
    ("api", "settings"),
    [
        ("anthropic", {}),
        ("openai", {"model": "devstral"}),
        *(("openai", {"dialect": d}) for d in get_args(openai.Dialect)),
    ],
)
def test_what_was_sent_is_sent_again_unchanged(api, settings):
    rng = random.Random(3)
    for _ in range(150):
        history = messy_history(rng)
        whole = encode(api, *history, **settings)
        for end in (i for i, message in enumerate(history) if message.role == "assistant"):
            earlier = encode(api, *history[:end], **settings)
            assert dumps(earlier) == dumps(
                whole | {"messages": whole["messages"][: len(earlier["messages"])]}
            )


def test_a_tool_loop_in_both_apis():
    history = (
        Message("system", "Be brief"),
        Message("user", (Text("Look"), Image("https://example.com/a.png", "low"))),
        reply(Text("Yes"), ToolCall("a", "f", '{"n": 1}'), ToolCall("b", "f")),
        Message("system", "Hurry"),
        result("b", Text("Failed"), Text("Note"), is_error=True),
        result("a", Text("Shot"), PICTURE),
    )

    def text(words):
        return {"type": "text", "text": words}

    def call(call_id, arguments):
        return {"id": call_id, "type": "function", "function": {"name": "f", "arguments": arguments}}

    linked = {"type": "image_url", "image_url": {"url": "https://example.com/a.png", "detail": "low"}}
    inline = {"type": "image_url", "image_url": {"url": PICTURE.url}}
    assert encode("openai", *history)["messages"] == [
        {"role": "system", "content": "Be brief"},
        {"role": "user", "content": [text("Look"), linked]},
        {"role": "assistant", "content": "Yes", "tool_calls": [call("a", '{"n": 1}'), call("b", "{}")]},
        {"role": "tool", "tool_call_id": "a", "content": "Shot"},
        {"role": "tool", "tool_call_id": "b", "content": "Failed\n\nNote"},
        {"role": "user", "content": [text("Images from the call a to f:"), inline, text("Hurry")]},
    ]
    body = encode("anthropic", *history)
    linked = {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}}
    inline = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
    use = {"type": "tool_use", "name": "f"}
    assert body["system"] == "Be brief"
    assert [message["content"] for message in body["messages"]] == [
        [text("Look"), linked],
        [text("Yes"), use | {"id": "a", "input": {"n": 1}}, use | {"id": "b", "input": {}}],
        [
            {"type": "tool_result", "tool_use_id": "a", "content": [text("Shot"), inline]},
            {
                "type": "tool_result",
                "tool_use_id": "b",
                "is_error": True,
                "content": [text("Failed"), text("Note")],
            },
            text("Hurry"),
        ],
    ]


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("dialect", get_args(openai.Dialect))
def test_reasoning_and_signatures_stay_with_their_origin(api, dialect):
    thought = Reasoning("SECRET", {"signature": "SECRET", "field": "reasoning"})
    foreign = reply(thought, ToolCall("SECRET", "f", "{}", {"extra_content": "SECRET"}), origin="there")
    assert b"SECRET" not in dumps(encode(api, ASK, foreign, result("SECRET"), dialect=dialect))


@pytest.mark.parametrize(
    ("dialect", "opaque", "expected"),
    [
        ("generic", {"field": "reasoning"}, {"reasoning": "Hm"}),
        ("generic", None, {}),
        ("openai", {"field": "reasoning"}, {}),
        ("vllm", None, {"reasoning": "Hm"}),
        ("llama.cpp", None, {"reasoning_content": "Hm"}),
        ("openrouter", {"field": "reasoning", "reasoning_details": [1]}, {"reasoning_details": [1]}),
    ],
)
def test_reasoning_returns_in_the_servers_own_field(dialect, opaque, expected):
    body = encode("openai", ASK, reply(Reasoning("Hm", opaque), Text("Yes")), ASK, dialect=dialect)
    assert body["messages"][1] == {"role": "assistant", "content": "Yes", **expected}


def test_foreign_calls_get_what_deepseek_and_gemini_demand():
    history = ASK, reply(ToolCall("a", "f"), ToolCall("b", "f"), origin="there"), result("a"), result("b")
    assert encode("openai", *history, dialect="deepseek")["messages"][1]["reasoning_content"] == ""
    calls = encode("openai", *history, dialect="gemini")["messages"][1]["tool_calls"]
    skip = {"google": {"thought_signature": "skip_thought_signature_validator"}}
    assert [call.get("extra_content") for call in calls] == [skip, None]


def test_gemini_gets_its_own_signature_back():
    history = ASK, reply(ToolCall("a", "f", "{}", {"extra_content": "signed"})), result("a")
    assert (
        encode("openai", *history, dialect="gemini")["messages"][1]["tool_calls"][0]["extra_content"]
        == "signed"
    )


def test_mistral_gets_short_ids_and_no_user_after_a_result():
    last = encode("openai", ASK, reply(ToolCall("a", "f")), result("a"), ASK, model="Mistral-7B")["messages"][
        -1
    ]
    assert (last["role"], last["content"]) == ("tool", "ok\n\nThe user then wrote:\nGo")
    assert re.fullmatch("[a-z0-9]{9}", last["tool_call_id"])


def test_invalid_arguments_stay_visible_to_the_model():
    body = encode("anthropic", ASK, reply(ToolCall("a", "f", '{"n')), result("a"))
    assert body["messages"][1]["content"][0]["input"] == {"invalid_json": '{"n'}


def test_past_tools_are_declared_to_anthropic_but_cannot_be_called():
    body = encode("anthropic", ASK, reply(ToolCall("a", "f")), result("a"), tools=())
    assert ([tool["name"] for tool in body["tools"]], body["tool_choice"]) == (["f"], {"type": "none"})


def test_thinking_waits_for_the_end_of_a_foreign_tool_loop():
    history = ASK, reply(ToolCall("a", "f"), origin="there"), result("a")
    thinking = {"type": "enabled", "budget_tokens": 1024}
    assert "thinking" not in encode("anthropic", *history, thinking=thinking)
    assert encode("anthropic", *history, reply(Text("Done")), ASK, thinking=thinking)["thinking"] == thinking


def test_options_pass_through_and_none_removes_a_field():
    body = encode("openai", ASK, tools=(), dry_multiplier=0.8, stream_options=None, tool_choice="auto")
    assert body == {
        "model": "m",
        "messages": [{"role": "user", "content": "Go"}],
        "stream": True,
        "dry_multiplier": 0.8,
    }


def test_common_options_take_each_apis_name():
    assert encode("anthropic", ASK, stop="END")["stop_sequences"] == ["END"]
    body = encode("openai", ASK, dialect="openai", max_tokens=5)
    assert (body.get("max_tokens"), body["max_completion_tokens"]) == (None, 5)
    assert not {"tools", "tool_choice"} & set(encode("openai", ASK, dialect="ollama", tool_choice="none"))


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("role", ["system", "assistant"])
def test_an_image_that_cannot_be_sent_is_refused(api, role):
    with pytest.raises(ProviderError, match="cannot hold an image"):
        encode(api, Message(role, (PICTURE,)), ASK)
