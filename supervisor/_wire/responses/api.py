"""The registry's entry for the Responses API, which reads and rewrites a client's request."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

from supervisor._wire.checked import (
    choice_at,
    naming_fields,
    object_at,
    objects_at,
    parts_at,
    string_at,
)
from supervisor._wire.decoder import Decoder
from supervisor._wire.fields import leftovers, read_schema, stand_in, with_notes
from supervisor._wire.options import OPENAI_ADVISORY
from supervisor._wire.reply_format import response_format, within
from supervisor._wire.responses import outgoing
from supervisor._wire.responses.items import call_of, is_call, is_hosted, text_of
from supervisor._wire.responses.request import encode_message, encode_request
from supervisor._wire.responses.stream import ResponsesDecoder
from supervisor._wire.served import OPENAI, Api, Entry, Incoming, Placed
from supervisor._wire.text import dumps
from supervisor._wire.tuning import TUNING
from supervisor._wire.types import Json, Request
from supervisor.messages import Image, Message, Part, Reasoning, Role, Text, ToolSchema

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
}
_SAME = ("temperature", "top_p", "parallel_tool_calls")
_TRANSLATED = ("max_output_tokens", "tool_choice", "text", "reasoning")
_ADVISORY = (
    *OPENAI_ADVISORY,
    *("input", "instructions", "include", "truncation", "client_metadata", "prompt_cache_options"),
)
_DEFAULTS = {"background": False, "top_logprobs": 0}


class Responses(Api):
    name = "responses"
    vendor = OPENAI
    route = "/responses"
    counting_route = "/responses/input_tokens"
    compacting_route = "/responses/compact"
    feature_headers = ("openai-beta",)
    history_key = "input"
    stores_responses = True
    decoder = ResponsesDecoder
    renderer = outgoing.ResponsesRenderer
    splicer = outgoing.ResponsesSplicer
    assemble = staticmethod(outgoing.assemble)

    def encode(self, request: Request, *, model: str, origin: str, **settings: Any) -> tuple[Json, Decoder]:
        return encode_request(request, model=model, origin=origin), ResponsesDecoder(origin)

    def reply_format(self, schema: Json, given: Mapping[str, Any], *, at_vendor: bool) -> Json | None:
        form = response_format(schema, at_openai=at_vendor)
        return form and within(given, "text", {"type": "json_schema", **form["json_schema"]})

    def _read(self, body: Json) -> Incoming:
        request = Incoming(body)
        if instructions := string_at(body, "instructions"):
            request.entries.append(Entry(Message("system", instructions)))
        items = input_items(body)
        hosted = {string_at(item, "call_id") for item in items if is_hosted(item)} - {""}
        for is_reply, group in groupby(items, lambda item: _is_model_output(item, hosted)):
            if is_reply:
                request.entries.append(_reply(list(group), request.foreign))
            else:
                request.entries += (Entry(_input(item, request.foreign), (item,)) for item in group)
        for holder in (body, *(item for item in items if item.get("type") == "additional_tools")):
            _offer(request, objects_at(holder, "tools"), {})
        request.unsupervised = bool(body.get("background") or body.get("conversation"))
        return request

    def write_history(self, body: Json, placed: Sequence[Placed], dialect: Any) -> None:
        kinds: dict[str, str] = {}
        body["input"] = [item for each in placed for item in _items(each, kinds)]

    def export(self, body: Json) -> tuple[Json, list[str]]:
        options = {key: body[key] for key in _SAME if body.get(key) is not None}
        refused = list(leftovers(body, (*_SAME, *_TRANSLATED, *_ADVISORY), _DEFAULTS))
        if limit := body.get("max_output_tokens"):
            options["max_tokens"] = limit
        if isinstance(choice := body.get("tool_choice"), str):
            options["tool_choice"] = choice
        elif choice and object_at(body, "tool_choice").get("type") == "function":
            name = string_at(choice, "name", required=True)
            options["tool_choice"] = {"type": "function", "function": {"name": name}}
        elif choice:
            refused.append("tool_choice")
        if effort := object_at(body, "reasoning").get("effort"):
            options["reasoning_effort"] = effort
        form = dict(object_at(object_at(body, "text"), "format"))
        if (kind := form.pop("type", "text")) != "text":
            options["response_format"] = {"type": kind} | ({"json_schema": form} if form else {})
        return options, refused

    def adopt(self, options: Json) -> tuple[Json, list[str]]:
        rest = dict(options)
        body = {key: rest.pop(key) for key in (*_SAME, "max_tokens") if key in rest}
        match rest.get("tool_choice"):
            case str():
                body["tool_choice"] = rest.pop("tool_choice")
            case {"function": {"name": name}}:
                del rest["tool_choice"]
                body["tool_choice"] = {"type": "function", "name": name}
        if effort := rest.pop("reasoning_effort", None):
            body["reasoning"] = {"effort": effort}
        match rest.get("response_format"):
            case {"type": kind, **form} if isinstance(schema := form.get("json_schema") or {}, dict):
                del rest["response_format"]
                body["text"] = {"format": {"type": kind, **schema}}
        return body, [key for key in rest if key not in TUNING]


API = Responses()


def input_items(body: Json) -> list[Json]:
    """Return a request's history as a list, or raise `BadRequest`."""
    if isinstance(given := body.get("input"), str):
        return [{"role": "user", "content": given}]
    with naming_fields(body):
        return parts_at(body, "input")


def _offer(request: Incoming, tools: list[Json], namespace: Json) -> None:
    """Other APIs have no namespaces, so a function goes to them under its bare name."""
    for tool in tools:
        if tool.get("type") == "namespace":
            _offer(request, objects_at(tool, "tools", required=True), tool)
        elif tool.get("type") == "function":
            name, space = string_at(tool, "name", required=True), string_at(namespace, "name")
            if request.namespaces.setdefault(name, space) != space:
                request.foreign.append(f"the tool name {name!r} in two namespaces")
            schema = read_schema(tool, "parameters", request.foreign)
            described = "\n\n".join(filter(None, (string_at(t, "description") for t in (namespace, tool))))
            request.tools.append(ToolSchema(name, described, schema, tool.get("strict") or None))
        else:
            request.foreign.append(f"a tool of type {tool.get('type')!r}")


def _is_model_output(item: Json, hosted: set[str]) -> bool:
    """`hosted` has the ids of the calls whose output the vendor wrote."""
    kind = string_at(item, "type")
    if kind == "shell_call_output":
        return string_at(item, "call_id") in hosted
    if kind == "tool_search_output":  # Without a call's id, the server made it.
        return not item.get("call_id")
    return item.get("role") == "assistant" or kind == "reasoning" or kind.endswith(("_call", "_list_tools"))


def _reply(items: list[Json], foreign: list[str]) -> Entry:
    parts: list[Part] = []
    for item in items:
        if item.get("role") == "assistant":
            parts.append(Text(text_of(item)))
        elif is_call(item) and not is_hosted(item):
            parts.append(call_of(item))
        else:
            parts.append(Reasoning(""))
            if item["type"] != "reasoning":
                stand_in(item, foreign)
    ours = any(outgoing.OUR_ID in string_at(item, "id") for item in items)
    return Entry(Message("assistant", tuple(parts)), items, signed_by_us=ours)


def _input(item: Json, foreign: list[str]) -> Message:
    kind = string_at(item, "type")
    if kind == "additional_tools":
        return Message("system", "")
    if kind == "tool_search_output" and item.get("call_id"):
        found = stand_in({"type": kind, "tools": item.get("tools")}, foreign)
        return Message("tool", (found,), string_at(item, "call_id", required=True))
    if kind.endswith("_call_output"):
        output = item.get("output")
        readable = isinstance(output, str) or kind in ("function_call_output", "custom_tool_call_output")
        content = _content(item, "output", foreign) if readable else dumps(output).decode()
        return Message("tool", content, string_at(item, "call_id") or string_at(item, "id"))
    if "role" not in item or (kind not in ("", "message") and "content" not in item):
        return Message("system", (stand_in({"type": "item_reference"} | item, foreign),))
    return Message(_ROLES[choice_at(item, "role", _ROLES)], _content(item, "content", foreign))


def _content(item: Json, key: str, foreign: list[str]) -> str | tuple[Part, ...]:
    if isinstance(content := item.get(key), str):
        return content
    parts: list[Part] = []
    for part in parts_at(item, key, required=True):
        if part.get("type") in ("input_text", "output_text", "text"):
            parts.append(Text(string_at(part, "text", required=True)))
        elif part.get("type") == "input_image" and part.get("image_url"):
            parts.append(
                Image(string_at(part, "image_url", required=True), string_at(part, "detail") or None)
            )
        else:
            parts.append(stand_in(part, foreign))
    return tuple(parts)


def _items(placed: Placed, kinds: dict[str, str]) -> Iterator[Json]:
    call = kinds.get(placed.message.tool_call_id or "")
    # Another provider's call has become a plain one, and so must its result.
    if placed.entry is None or (
        call == "function_call" and placed.entry.raw[0].get("type") != f"{call}_output"
    ):
        yield from encode_message(placed.message, kinds)
        return
    calls = (item for item in placed.entry.raw if is_call(item) and isinstance(item.get("call_id"), str))
    kinds |= {item["call_id"]: item["type"] for item in calls}
    if not placed.notes:
        yield from placed.entry.raw
        return
    [item] = placed.entry.raw
    key = "content" if "content" in item else "output"
    content = item.get(key)
    takes_parts = item.get("type", "message") in ("message", "function_call_output")
    if isinstance(content, str) or (takes_parts and isinstance(content, list)):
        yield item | {key: with_notes(content, placed.notes, "input_text")}
    else:
        yield from (item, {"role": "user", "content": with_notes("", placed.notes)})
