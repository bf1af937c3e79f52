"""Messages, as served to a client."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from supervisor._wire.anthropic import outgoing
from supervisor._wire.anthropic.request import (
    THINKING,
    VALID_ID,
    began_unthinking,
    encode_input,
    encode_output,
)
from supervisor._wire.decoder import string
from supervisor._wire.served import (
    OURS,
    Api,
    BadRequest,
    Entry,
    Failure,
    Incoming,
    Json,
    Placed,
    leftovers,
    objects,
    stand_in,
    with_notes,
)
from supervisor._wire.text import dumps
from supervisor._wire.thinking import without_thinking
from supervisor._wire.types import SseEvent
from supervisor.messages import Image, Message, Part, Reasoning, Text, ToolCall, ToolSchema

_SAME = ("max_tokens", "temperature", "top_p", "top_k")
_TRANSLATED = ("stop_sequences", "tool_choice", "thinking", "output_config", "output_format")
_ADVISORY = (
    *("model", "messages", "system", "tools", "stream"),
    *("metadata", "service_tier", "cache_control", "context_management"),
)
_CHOICES = {"auto": "auto", "any": "required", "none": "none"}
_ERRORS = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


class Messages(Api):
    name = "anthropic"
    valid_id = VALID_ID
    keep_alive = b'event: ping\ndata: {"type":"ping"}\n\n'
    renderer = outgoing.MessagesRenderer
    splicer = outgoing.MessagesSplicer

    def read(self, body: Json) -> Incoming:
        request = Incoming(body)
        if system := body.get("system"):
            request.entries.append(Entry(Message("system", _content(_blocks(system), request.foreign))))
        for at, raw in enumerate(objects(body.get("messages"), "messages")):
            if raw.get("role") not in ("user", "assistant", "system"):
                raise BadRequest(f"messages[{at}].role: expected user or assistant")
            request.entries += _entries(raw, request.foreign)
        for tool in objects(body.get("tools") or [], "tools"):
            if "input_schema" in tool:
                described = string(tool.get("description"))
                request.tools.append(
                    ToolSchema(string(tool["name"]), described, tool["input_schema"], tool.get("strict"))
                )
            else:
                request.foreign.append(f"a tool of type {tool.get('type')!r}")
        request.structured = bool(_format(body))
        return request

    def write_history(self, body: Json, placed: Sequence[Placed], dialect: Any) -> None:
        messages: list[Json] = []
        # An entry with no JSON of its own is the system prompt, which is already in the body.
        listed = (each for each in placed if not each.entry or each.entry.source)
        for _, members in groupby(listed, _group):
            group = list(members)
            blocks = [block for each in group for block in _written(each)]
            source = next((each.entry.source for each in group if each.entry), None)
            if source and blocks == _blocks(source["content"]):
                messages.append(source)
            elif any(block["type"] not in THINKING for block in blocks):
                role = "assistant" if group[0].message.role == "assistant" else "user"
                messages.append((source or {"role": role}) | {"content": blocks})
        body["messages"] = messages
        as_blocks = [message | {"content": _blocks(message["content"])} for message in messages]
        if (body.get("thinking") or {}).get("type") == "enabled" and began_unthinking(as_blocks):
            del body["thinking"]

    def export(self, body: Json) -> tuple[Json, list[str]]:
        options = {key: body[key] for key in _SAME if body.get(key) is not None}
        if stop := body.get("stop_sequences"):
            options["stop"] = stop
        if choice := body.get("tool_choice"):
            named = {"type": "function", "function": {"name": choice.get("name")}}
            options["tool_choice"] = _CHOICES.get(choice.get("type"), named)
            if choice.get("disable_parallel_tool_use"):
                options["parallel_tool_calls"] = False
        config = body.get("output_config") or {}
        if effort := config.get("effort"):
            options["reasoning_effort"] = effort if effort in ("low", "medium") else "high"
        elif budget := (body.get("thinking") or {}).get("budget_tokens"):
            options["reasoning_effort"] = "low" if budget < 4096 else "medium" if budget < 16_384 else "high"
        if form := _format(body):
            schema = {"name": "response", "schema": form.get("schema")}
            options["response_format"] = {"type": "json_schema", "json_schema": schema}
        refused = [f"output_config.{key}" for key in leftovers(config, ("effort", "format"))]
        return options, [*refused, *leftovers(body, (*_SAME, *_TRANSLATED, *_ADVISORY))]

    def adopt(self, options: Json) -> tuple[Json, list[str]]:
        rest = dict(options)
        body = {key: rest.pop(key) for key in (*_SAME, "stop") if key in rest}
        choice, alone = (
            rest.pop("tool_choice", None) or "auto",
            rest.pop("parallel_tool_calls", None) is False,
        )
        if isinstance(choice, str):
            own: Json = {"type": "any" if choice == "required" else choice}
        elif "function" in choice:
            own = {"type": "tool", "name": choice["function"]["name"]}
        else:
            return body, ["tool_choice"]
        if alone and choice != "none":
            own["disable_parallel_tool_use"] = True
        if own != {"type": "auto"}:
            body["tool_choice"] = own
        config: Json = {}
        if (effort := rest.pop("reasoning_effort", None)) not in (None, "none"):
            config["effort"] = {"minimal": "low", "xhigh": "high"}.get(effort, effort)
        if (rest.get("response_format") or {}).get("type") == "json_schema":
            schema = rest.pop("response_format")["json_schema"].get("schema")
            config["format"] = {"type": "json_schema", "schema": schema}
        return body | ({"output_config": config} if config else {}), list(rest)

    def assemble(self, events: Sequence[SseEvent]) -> Json:
        return outgoing.assemble(events)

    def error(self, failure: Failure) -> Json:
        kind = _ERRORS.get(failure.status, "api_error" if failure.status >= 500 else "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": failure.message, "code": failure.code}}


def _format(body: Json) -> Any:
    return (body.get("output_config") or {}).get("format") or body.get("output_format")


def _blocks(content: Any) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else objects(content, "content")


def _entries(raw: Json, foreign: list[str]) -> Iterator[Entry]:
    blocks = _blocks(raw["content"])
    if raw["role"] == "assistant":
        signed = (string(b.get("signature") or b.get("data")) for b in blocks if b["type"] in THINKING)
        message = Message("assistant", tuple(_output(block, foreign) for block in blocks))
        yield Entry(message, blocks, raw, any(signature.startswith(OURS) for signature in signed))
        return
    rest = []
    for block in blocks:
        if block["type"] == "tool_result":
            content = _content(_blocks(block.get("content") or []), foreign)
            message = Message("tool", content, string(block["tool_use_id"]), bool(block.get("is_error")))
            yield Entry(message, (block,), raw)
        else:
            rest.append(block)
    if rest or not blocks:
        yield Entry(Message(raw["role"], _content(rest, foreign)), rest, raw)


def _content(blocks: list[Json], foreign: list[str]) -> tuple[Part, ...]:
    parts: list[Part] = []
    for block in blocks:
        source = block["source"] if block["type"] == "image" else {}
        if block["type"] == "text":
            parts.append(Text(string(block["text"])))
        elif source.get("type") == "base64":
            parts.append(Image(f"data:{source['media_type']};base64,{source['data']}"))
        elif source.get("type") == "url":
            parts.append(Image(string(source["url"])))
        else:
            parts.append(stand_in(block, foreign))
    return tuple(parts)


def _output(block: Json, foreign: list[str]) -> Part:
    if block["type"] == "text":
        return Text(without_thinking(string(block["text"])))
    if block["type"] == "tool_use":
        return ToolCall(string(block["id"]), string(block["name"]), dumps(block.get("input") or {}).decode())
    if block["type"] not in THINKING:
        stand_in(block, foreign)
    return Reasoning("")


def _group(placed: Placed) -> object:
    """The results of one reply must lead one message, and the client's own messages stay apart."""
    if placed.message.role == "assistant":
        return id(placed)
    return id(placed.source) if placed.source else "ours"


def _written(placed: Placed) -> Iterator[Json]:
    if placed.entry is None and placed.message.role == "assistant":
        yield from filter(None, (encode_output(part, "") for part in placed.message.parts))
    elif placed.entry is None:
        yield from encode_input(placed.message)
    elif placed.notes and placed.entry.message.role == "tool":
        result = placed.entry.raw[0]
        # Always as blocks: a client may write one result as a string now and as a block later.
        yield result | {"content": with_notes(_blocks(result.get("content") or []), placed.notes)}
    else:
        yield from with_notes(list(placed.entry.raw), placed.notes)
