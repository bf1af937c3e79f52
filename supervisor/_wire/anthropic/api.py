"""The registry's entry for the Messages API, which reads and rewrites a client's request."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

from supervisor._wire.anthropic import outgoing, threads
from supervisor._wire.anthropic.request import (
    THINKING,
    began_unthinking,
    encode_input,
    encode_output,
    encode_request,
)
from supervisor._wire.anthropic.stream import AnthropicDecoder
from supervisor._wire.checked import (
    Malformed,
    choice_at,
    number_at,
    object_at,
    objects_at,
    parts_at,
    string_at,
)
from supervisor._wire.decoder import Decoder
from supervisor._wire.faults import ERROR_TYPES
from supervisor._wire.fields import leftovers, read_function, stand_in, with_notes
from supervisor._wire.reply_format import is_recursive, strict, within
from supervisor._wire.served import OURS, Api, Entry, Incoming, Placed, Vendor
from supervisor._wire.text import dumps
from supervisor._wire.thinking import without_thinking
from supervisor._wire.tuning import TUNING, effort_for
from supervisor._wire.types import ApiError, Json, Request
from supervisor.messages import Image, Message, Part, Reasoning, Text, ToolCall

# Later versions refuse `temperature` for every model. A provider's `headers` can choose one.
_VERSION = "2023-06-01"
_SAME = ("max_tokens", "temperature", "top_p", "top_k")
_TRANSLATED = ("stop_sequences", "tool_choice", "thinking", "output_config", "output_format")
_ADVISORY = (
    *("model", "messages", "system", "tools", "stream"),
    *("metadata", "service_tier", "cache_control", "context_management", "speed", "diagnostics"),
)
_ROLES = ("user", "assistant", "system")
_CHOICES = {"auto": "auto", "any": "required", "none": "none"}


class Messages(Api):
    name = "anthropic"
    vendor = Vendor(name="anthropic", url="https://api.anthropic.com", key_variable="ANTHROPIC_API_KEY")
    route = "/messages"
    listing_route = "/models"
    counting_route = "/messages/count_tokens"
    key_header = "x-api-key"
    version_header = "anthropic-version"
    feature_headers = ("anthropic-version", "anthropic-beta")
    keep_alive = b'event: ping\ndata: {"type":"ping"}\n\n'
    prefillable = resumes_pauses = True
    decoder = AnthropicDecoder
    renderer = outgoing.MessagesRenderer
    splicer = outgoing.MessagesSplicer
    assemble = staticmethod(outgoing.assemble)
    self_contained = staticmethod(threads.without_thread)

    def root_at(self, base_path: str) -> str:
        return base_path.removesuffix("/v1/messages").removesuffix("/v1") + "/v1"

    def headers(self, key: str, *, at_vendor: bool) -> dict[str, str]:
        headers = {"anthropic-version": _VERSION} | ({"x-api-key": key} if key else {})
        # Other servers read one header or the other.
        return headers if at_vendor else headers | super().headers(key, at_vendor=False)

    def retry_options(self, *, at_vendor: bool) -> Mapping[str, Any]:
        # Anthropic's newer models refuse a temperature, and without one they sample at the highest.
        return {"temperature": None} if at_vendor else super().retry_options(at_vendor=False)

    def reply_format(self, schema: Json, given: Mapping[str, Any], *, at_vendor: bool) -> Json | None:
        closed = strict(schema, all_required=False)
        if closed is None or (at_vendor and is_recursive(closed)):  # Anthropic refuses such a schema.
            return None
        return within(given, "output_config", {"type": "json_schema", "schema": closed})

    def write_prefill(self, start: Message) -> Json:
        return {"role": "assistant", "content": [_as_written(part) for part in start.parts]}

    def encode(self, request: Request, *, model: str, origin: str, **settings: Any) -> tuple[Json, Decoder]:
        body, binding = encode_request(request, model=model, origin=origin, **settings)
        return body, AnthropicDecoder(origin, binding)

    def _read(self, body: Json) -> Incoming:
        request = Incoming(body, unsupervised=bool(body.get("thread")))
        if system := _blocks(body, "system"):
            request.entries.append(Entry(Message("system", _content(system, request.foreign))))
        for raw in objects_at(body, "messages", required=True):
            request.entries += _entries(raw, request.foreign)
        for tool in objects_at(body, "tools"):
            if "input_schema" in tool:
                request.tools.append(read_function(tool, request.foreign, "input_schema"))
            else:
                request.foreign.append(f"a tool of type {tool.get('type')!r}")
        return request

    def write_history(self, body: Json, placed: Sequence[Placed], dialect: Any) -> None:
        messages: list[Json] = []
        # An entry with no JSON of its own is the system prompt, which is already in the body.
        listed = (each for each in placed if not each.entry or each.entry.source)
        for _, members in groupby(listed, _group):
            group = list(members)
            blocks = [block for each in group for block in _written(each)]
            source = next((each.entry.source for each in group if each.entry), None)
            if source and blocks == _blocks(source, "content", required=True):
                messages.append(source)
            elif any(block["type"] not in THINKING for block in blocks):
                role = "assistant" if group[0].message.role == "assistant" else "user"
                messages.append((source or {"role": role}) | {"content": blocks})
        body["messages"] = messages

    def fit_options(self, body: Json, newest_first: Iterable[Json]) -> None:
        as_blocks = (
            message | {"content": _blocks(message, "content", required=True)} for message in newest_first
        )
        if object_at(body, "thinking").get("type") == "enabled" and began_unthinking(as_blocks):
            del body["thinking"]

    def export(self, body: Json) -> tuple[Json, list[str]]:
        options = {key: body[key] for key in _SAME if body.get(key) is not None}
        if stop := body.get("stop_sequences"):
            options["stop"] = stop
        if choice := object_at(body, "tool_choice"):
            named = {"type": "function", "function": {"name": choice.get("name")}}
            options["tool_choice"] = _CHOICES.get(string_at(choice, "type"), named)
            if choice.get("disable_parallel_tool_use"):
                options["parallel_tool_calls"] = False
        config, thinking = object_at(body, "output_config"), object_at(body, "thinking")
        if effort := config.get("effort"):
            options["reasoning_effort"] = effort if effort in ("low", "medium") else "high"
        elif budget := number_at(thinking, "budget_tokens"):
            options["reasoning_effort"] = effort_for(budget)
        if form := object_at(config, "format") or object_at(body, "output_format"):
            schema = {"name": "response", "schema": form.get("schema")}
            options["response_format"] = {"type": "json_schema", "json_schema": schema}
        refused = [f"output_config.{key}" for key in leftovers(config, ("effort", "format"))]
        return options, [*refused, *leftovers(body, (*_SAME, *_TRANSLATED, *_ADVISORY))]

    def adopt(self, options: Json) -> tuple[Json, list[str]]:
        rest = dict(options)
        body = {key: rest.pop(key) for key in (*_SAME, "stop") if key in rest}
        if isinstance(temperature := body.get("temperature"), int | float):
            body["temperature"] = min(temperature, 1)  # Chat Completions' range goes up to 2.
            body.pop("top_p", None)  # Claude takes one or the other.
        choice = rest.pop("tool_choice", None) or "auto"
        alone = rest.pop("parallel_tool_calls", None) is False
        match choice:
            case str():
                own: Json = {"type": "any" if choice == "required" else choice}
            case {"function": {"name": name}}:
                own = {"type": "tool", "name": name}
            case _:
                return body, ["tool_choice"]
        if alone and choice != "none":
            own["disable_parallel_tool_use"] = True
        if own != {"type": "auto"}:
            body["tool_choice"] = own
        config: Json = {}
        if isinstance(effort := rest.get("reasoning_effort"), str):
            del rest["reasoning_effort"]
            if effort != "none":
                config["effort"] = {"minimal": "low", "xhigh": "high"}.get(effort, effort)
        match rest.get("response_format"):
            case {"type": "json_schema", "json_schema": dict(form)}:
                del rest["response_format"]
                config["format"] = {"type": "json_schema", "schema": form.get("schema")}
        refused = [key for key in rest if key not in TUNING]
        return body | ({"output_config": config} if config else {}), refused

    def error(self, failure: ApiError) -> Json:
        other = "api_error" if failure.status >= 500 else "invalid_request_error"
        kind = ERROR_TYPES.get(failure.status, other)
        error: Json = {"type": kind, "message": str(failure), "code": failure.code}
        details = {"details": {"error_code": threads.LOST}} if failure.code == threads.LOST else {}
        return {"type": "error", "error": error | details}


API = Messages()


def _blocks(holder: Json, key: str, *, required: bool = False) -> list[Json]:
    """Read content as blocks, each of which has a `type`."""
    if isinstance(content := holder.get(key), str):
        return [{"type": "text", "text": content}] if content or required else []
    blocks = parts_at(holder, key, required=required)
    for block in blocks:
        if "type" not in block:
            raise Malformed(block, "type", "a string")
    return blocks


def _entries(raw: Json, foreign: list[str]) -> Iterator[Entry]:
    role = choice_at(raw, "role", _ROLES)
    blocks = _blocks(raw, "content", required=True)
    if role == "assistant":
        signed = [string_at(b, "signature") or string_at(b, "data") for b in blocks if b["type"] in THINKING]
        message = Message("assistant", tuple(_output(block, foreign) for block in blocks))
        yield Entry(message, blocks, raw, any(signature.startswith(OURS) for signature in signed))
        return
    rest = []
    for block in blocks:
        if block["type"] == "tool_result":
            content = _content(_blocks(block, "content"), foreign)
            message = Message(
                "tool", content, string_at(block, "tool_use_id", required=True), bool(block.get("is_error"))
            )
            yield Entry(message, (block,), raw)
        else:
            rest.append(block)
    if rest or not blocks:
        yield Entry(Message(raw["role"], _content(rest, foreign)), rest, raw)


def _content(blocks: list[Json], foreign: list[str]) -> tuple[Part, ...]:
    parts: list[Part] = []
    for block in blocks:
        source = object_at(block, "source", required=True) if block["type"] == "image" else {}
        if block["type"] == "text":
            parts.append(Text(string_at(block, "text", required=True)))
        elif source.get("type") == "base64":
            media_type, data = (string_at(source, key, required=True) for key in ("media_type", "data"))
            parts.append(Image(f"data:{media_type};base64,{data}"))
        elif source.get("type") == "url":
            parts.append(Image(string_at(source, "url", required=True)))
        else:
            parts.append(stand_in(block, foreign))
    return tuple(parts)


def _output(block: Json, foreign: list[str]) -> Part:
    if block["type"] == "text":
        return Text(without_thinking(string_at(block, "text", required=True)))
    if block["type"] == "tool_use":
        return ToolCall(
            string_at(block, "id", required=True),
            string_at(block, "name", required=True),
            dumps(block.get("input") or {}).decode(),
        )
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
        yield result | {"content": with_notes(_blocks(result, "content"), placed.notes)}
    else:
        yield from with_notes(list(placed.entry.raw), placed.notes)


def _as_written(part: Part) -> Json:
    """A block of an unfinished reply. Its history is still the same, so its signature holds."""
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    assert isinstance(part, Reasoning), "a reply with a call is never continued"
    opaque = part.opaque or {}
    thinking = {"type": "thinking", "thinking": part.text, "signature": opaque.get("signature", "")}
    return dict(opaque.get("block", thinking))
