"""Writes a Gemini request, or the history of one."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from posixpath import splitext
from urllib.parse import urlsplit

from supervisor._wire.fields import read_data_url, with_notes
from supervisor._wire.gemini.calls import MADE_UP, SIGNATURE, write_calls
from supervisor._wire.gemini.contents import wrapper_of
from supervisor._wire.gemini.spelling import key_of, object_at, objects_at, string_at
from supervisor._wire.history import PLAIN_ID, normalise
from supervisor._wire.options import with_options
from supervisor._wire.schemas import with_plain_root
from supervisor._wire.served import Placed
from supervisor._wire.types import Json, Request
from supervisor.messages import Image, Message, Reasoning, Text, ToolCall, ToolSchema

_IMAGE_TYPES = (".png", ".webp", ".gif", ".heic", ".heif")

_Asked = dict[str | None, Json]
"""The `name` and any `id` that a result must repeat, by the supervisor's id of its call."""


def encode_request(request: Request, *, model: str, origin: str) -> Json:
    history = normalise(request, origin, PLAIN_ID)
    body: Json = {"model": model, "stream": True, "alt": "sse"}
    if history[0].role == "system":
        body["systemInstruction"] = {"parts": [{"text": history.pop(0).text}]}
    body["contents"] = write_contents([Placed(message) for message in history])
    if request.tools:
        body["tools"] = [{"functionDeclarations": [_declaration(tool) for tool in request.tools]}]
    return with_options(body, request.options)


def write_contents(placed: Sequence[Placed]) -> list[Json]:
    contents: list[Json] = []
    asked: _Asked = {}
    # An entry with no JSON of its own is the system instruction, which is already in the body.
    listed = (each for each in placed if not each.entry or each.entry.raw)
    for is_reply, group in groupby(listed, lambda each: each.message.role == "assistant"):
        if not is_reply:
            contents += _inputs(list(group), asked)
            continue
        for each in group:
            items = each.entry.raw if each.entry else _reply(each.message)
            contents += items
            asked = dict(zip((call.id for call in each.message.tool_calls), _names(items), strict=False))
    return contents


def _declaration(given: ToolSchema) -> Json:
    tool = with_plain_root(given)
    schema = {"type": "object", **{key: value for key, value in tool.parameters.items() if key != "$schema"}}
    return {"name": tool.name, "description": tool.description, "parametersJsonSchema": schema}


def _reply(reply: Message) -> list[Json]:
    """Each signature goes back in the part that it came in. An empty reply is refused, so it is left out."""
    calls = reply.tool_calls
    written = iter(write_calls(calls, [None if call.id.startswith(MADE_UP) else call.id for call in calls]))
    parts: list[Json] = []
    for part in reply.parts:
        if isinstance(part, ToolCall):
            parts.append(next(written))
        elif isinstance(part, Text) and part.text:
            parts.append({"text": part.text})
        elif isinstance(part, Reasoning) and part.opaque:
            parts += part.opaque.get("items", ())
            signed = {SIGNATURE: part.opaque[SIGNATURE]} if SIGNATURE in part.opaque else None
            if signed and part.text:
                parts.append({"text": part.text, "thought": True, **signed})
            elif signed and parts and parts[-1].keys() == {"text"}:
                parts[-1] |= signed
            elif signed:
                parts.append({"text": "", **signed})
    return [{"role": "model", "parts": parts}] if parts else []


def _names(items: Sequence[Json]) -> Iterator[Json]:
    for item in items:
        for part in objects_at(item, "parts"):
            if string_at(call := object_at(part, "functionCall"), "name"):
                yield {key: call[key] for key in ("name", "id") if call.get(key)}


def _inputs(placed: Sequence[Placed], asked: _Asked) -> list[Json]:
    """Write the messages between two replies. The results of a reply must all be in the first item."""
    results: list[Json] = []
    others: list[Json] = []
    if all(each.entry and not each.notes for each in placed):
        sources = {id(each.source): each.source for each in placed}
        return [source for source in sources.values() if source is not None]
    results_from = None
    for each in placed:
        message, entry = each.message, each.entry
        if entry and entry.message.role == "tool":
            results.append(_with_notes(entry.raw[0]["parts"][0], each.notes))
            results_from = entry.source
        elif entry:
            parts = [*objects_at(entry.raw[0], "parts"), *({"text": note} for note in each.notes)]
            if entry.source is results_from:
                results += parts
            else:
                others.append(entry.raw[0] | {"parts": parts} if each.notes else entry.raw[0])
        elif message.role == "tool":
            named = asked.get(message.tool_call_id) or {"name": message.name or "unnamed"}
            response = {"error" if message.is_error else "output": message.text}
            results.append({"functionResponse": named | {"response": response}})
            # Only the newer models take an image inside a result.
            if images := [_image(part) for part in message.parts if isinstance(part, Image)]:
                label = {"text": f"Images from the call to {named['name']}:"}
                others.append({"role": "user", "parts": [label, *images]})
        elif parts := list(_own_parts(message)):
            others.append({"role": "user", "parts": parts})
    return [{"role": "user", "parts": results}, *others] if results else others


def _with_notes(part: Json, notes: Sequence[str]) -> Json:
    """Put notes inside a result. As a part of their own, they would start a new turn."""
    if not notes:
        return part
    result = object_at(part, "functionResponse")
    response = object_at(result, "response")
    key = wrapper_of(response)
    if key is None or not isinstance(response[key], str):
        key = "note"
        while key in response:
            key += "_"
    noted = response | {key: with_notes(response.get(key), notes)}
    return part | {key_of(part, "functionResponse"): result | {"response": noted}}


def _own_parts(message: Message) -> Iterator[Json]:
    for part in message.parts:
        if isinstance(part, Image):
            yield _image(part)
        elif isinstance(part, Text) and part.text:
            yield {"text": part.text}


def _image(image: Image) -> Json:
    if not image.url.startswith("data:"):
        # The type must be given, and only the name can show it.
        ending = splitext(urlsplit(image.url).path)[1].lower()
        media_type = f"image/{ending[1:] if ending in _IMAGE_TYPES else 'jpeg'}"
        return {"fileData": {"mimeType": media_type, "fileUri": image.url}}
    media_type, data = read_data_url(image.url)
    return {"inlineData": {"mimeType": media_type, "data": data}}
