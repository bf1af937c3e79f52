"""The registry's entry for Chat Completions, which reads and rewrites a client's request."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from supervisor._wire.chat import outgoing
from supervisor._wire.chat.request import VALID_ID, encode_inputs, encode_reply, encode_request
from supervisor._wire.chat.stream import ChatDecoder
from supervisor._wire.checked import (
    choice_at,
    object_at,
    objects_at,
    parts_at,
    string_at,
)
from supervisor._wire.decoder import Decoder
from supervisor._wire.fields import leftovers, read_function, stand_in, with_notes
from supervisor._wire.options import OPENAI_ADVISORY, RETRY_SAMPLING
from supervisor._wire.reply_format import response_format
from supervisor._wire.served import OPENAI, Api, Entry, Incoming, Placed
from supervisor._wire.text import dumps
from supervisor._wire.thinking import without_thinking
from supervisor._wire.tuning import TUNING
from supervisor._wire.types import Json, Request
from supervisor.messages import Image, Message, Part, Reasoning, Role, Text, ToolCall

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "user",
}
_SHARED = (
    *("max_tokens", "temperature", "top_p", "top_k", "stop", "seed", "frequency_penalty", "presence_penalty"),
    *("tool_choice", "parallel_tool_calls", "response_format", "reasoning_effort"),
)
_ADVISORY = (*OPENAI_ADVISORY, *TUNING, "messages", "max_completion_tokens", "prompt_cache_options")
_DEFAULTS = {
    "n": 1,
    "logprobs": False,
    "modalities": ["text"],
    "frequency_penalty": 0,
    "presence_penalty": 0,
    "response_format": {"type": "text"},
}


class Chat(Api):
    name = "openai"
    vendor = OPENAI
    route = "/chat/completions"
    listing_route = "/models"
    feature_headers = ("openai-beta",)
    valid_id = VALID_ID
    prefillable = True
    decoder = ChatDecoder
    renderer = outgoing.ChatRenderer
    splicer = outgoing.ChatSplicer
    assemble = staticmethod(outgoing.assemble)

    def retry_options(self, *, at_vendor: bool) -> Mapping[str, Any]:
        return RETRY_SAMPLING

    def reply_format(self, schema: Json, given: Mapping[str, Any], *, at_vendor: bool) -> Json | None:
        form = response_format(schema, at_openai=at_vendor)
        return form and {"response_format": form}

    def write_prefill(self, start: Message) -> Json:
        return encode_reply(start, "generic")

    def encode(self, request: Request, *, model: str, origin: str, **settings: Any) -> tuple[Json, Decoder]:
        return encode_request(request, model=model, origin=origin, **settings), ChatDecoder(origin)

    def _read(self, body: Json) -> Incoming:
        request = Incoming(body)
        for raw in objects_at(body, "messages", required=True):
            request.entries.append(Entry(_message(raw, request.foreign), (raw,)))
        for tool in objects_at(body, "tools"):
            if function := object_at(tool, "function"):
                request.tools.append(read_function(function, request.foreign))
            else:
                request.foreign.append(f"a tool of type {tool.get('type')!r}")
        several = body.get("n") not in (None, 1)
        request.unsupervised = bool(several or body.get("audio") or body.get("functions"))
        return request

    def write_history(self, body: Json, placed: Sequence[Placed], dialect: Any) -> None:
        body["messages"] = [item for each in placed for item in _items(each, dialect)]

    def export(self, body: Json) -> tuple[Json, list[str]]:
        options = {key: body[key] for key in leftovers(body, (), _DEFAULTS) if key in _SHARED}
        if limit := body.get("max_completion_tokens"):
            options["max_tokens"] = limit
        return options, list(leftovers(body, (*_SHARED, *_ADVISORY), _DEFAULTS))

    def adopt(self, options: Json) -> tuple[Json, list[str]]:
        return options, []

    def streamed(self, body: Json, overrides: Mapping[str, Any]) -> Json:
        return super().streamed(with_usage(body), overrides)


API = Chat()


def with_usage(body: Json) -> Json:
    return body | {"stream_options": {**(body.get("stream_options") or {}), "include_usage": True}}


def _items(placed: Placed, dialect: Any) -> Iterator[Json]:
    if placed.entry:
        raw = placed.entry.raw[0]
        yield raw | {"content": with_notes(raw.get("content"), placed.notes)} if placed.notes else raw
    elif placed.message.role == "assistant":
        yield encode_reply(placed.message, dialect)
    else:
        yield from encode_inputs([placed.message], mistral=False)


def _message(raw: Json, foreign: list[str]) -> Message:
    role, content = _ROLES[choice_at(raw, "role", _ROLES)], raw.get("content")
    if role != "assistant" and isinstance(content, str):
        return Message(role, content, string_at(raw, "tool_call_id") or None)
    parts: list[Part] = []
    if any(raw.get(key) for key in ("reasoning_content", "reasoning", "reasoning_details", "extra_content")):
        parts.append(Reasoning(""))
    if isinstance(content, str):
        parts.append(Text(without_thinking(content)))
    elif content is not None:
        parts += (_part(part, foreign) for part in parts_at(raw, "content", required=True))
    if isinstance(raw.get("refusal"), str):
        parts.append(Text(raw["refusal"]))
    for call in objects_at(raw, "tool_calls"):
        kind = "custom" if "custom" in call and not call.get("function") else "function"
        function = object_at(call, kind, required=True)
        arguments = function.get("arguments", {"input": function.get("input")}) or "{}"
        text = arguments if isinstance(arguments, str) else dumps(arguments).decode()
        opaque = {"extra_content": call["extra_content"]} if call.get("extra_content") else None
        parts.append(
            ToolCall(string_at(call, "id"), string_at(function, "name", required=True), text, opaque)
        )
    return Message(role, tuple(parts), string_at(raw, "tool_call_id") or None)


def _part(part: Json, foreign: list[str]) -> Part:
    kind = part.get("type")
    if kind in ("text", "refusal"):
        return Text(string_at(part, kind, required=True))
    if kind == "thinking":
        return Reasoning("")
    if kind == "image_url":
        if isinstance(url := part.get(kind), str):
            return Image(url)
        image = object_at(part, kind, required=True)
        return Image(string_at(image, "url", required=True), string_at(image, "detail") or None)
    return stand_in(part, foreign)
