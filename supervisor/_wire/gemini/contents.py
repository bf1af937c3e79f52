"""Reads a client's `contents`."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from supervisor._wire.fields import stand_in
from supervisor._wire.gemini.calls import SIGNATURE, read_call
from supervisor._wire.gemini.spelling import object_at, objects_at, other_fields, string_at, value_at
from supervisor._wire.served import Entry
from supervisor._wire.text import dumps
from supervisor._wire.types import Json
from supervisor.messages import Image, Message, Part, Reasoning, Text, ToolCall

_WRAPPERS = ("output", "error", "result", "content", "return_value")
"""A result must be an object, so clients put anything else under one of these keys."""
_MARKS = (SIGNATURE, "thought", "partMetadata", "mediaResolution", "videoMetadata")
_FILES_API = "https://generativelanguage.googleapis.com/"
_STANDARD_BASE64 = str.maketrans("-_", "+/")


def read_contents(contents: Sequence[Json], foreign: list[str]) -> Iterator[Entry]:
    """A reply may be several items, since the Python SDK's chat keeps each chunk of a stream as one."""
    unanswered: list[ToolCall] = []
    for is_reply, group in groupby(contents, _is_reply):
        if is_reply:
            items = list(group)
            reply = _reply([part for item in items for part in objects_at(item, "parts")], foreign)
            unanswered = list(reply.tool_calls)
            yield Entry(reply, items)
            continue
        for item in group:
            yield from _inputs(item, unanswered, foreign)


def read_input(parts: Sequence[Json], foreign: list[str]) -> tuple[Part, ...]:
    read = (_input_part(part, foreign) for part in parts)
    return tuple(part for part in read if part is not None)


def wrapper_of(response: Json) -> str | None:
    """Return the only key of a function's response, if it says nothing of its own."""
    return key if len(response) == 1 and (key := next(iter(response))) in _WRAPPERS else None


def _is_reply(item: Json) -> bool:
    return string_at(item, "role").lower() in ("model", "assistant")


def _reply(raw: Sequence[Json], foreign: list[str]) -> Message:
    parts: list[Part] = []
    calls: list[ToolCall] = []
    for part in raw:
        if string_at(object_at(part, "functionCall"), "name"):
            calls.append(read_call(part, calls))
            parts.append(calls[-1])
            continue
        if (text := string_at(part, "text")) and not part.get("thought"):
            parts.append(Text(text))
        kinds = other_fields(part, (*_MARKS, "text", "functionCall"))
        foreign += (f"content of type {kind!r}" for kind in kinds)
        if (kinds or part.get("thought") or value_at(part, SIGNATURE)) and Reasoning("") not in parts:
            parts.append(Reasoning(""))
    return Message("assistant", tuple(parts))


def _inputs(item: Json, unanswered: list[ToolCall], foreign: list[str]) -> Iterator[Entry]:
    """Yield an item's results, and then the rest. An entry's `raw` is the item with only its parts."""
    parts, rest = objects_at(item, "parts"), []
    for part in parts:
        if result := object_at(part, "functionResponse"):
            yield Entry(_result(result, unanswered, foreign), (item | {"parts": [part]},), item)
        else:
            rest.append(part)
    if rest or not parts:
        own = item if len(rest) == len(parts) else item | {"parts": rest}
        yield Entry(Message("user", read_input(rest, foreign)), (own,), item)


def _result(result: Json, unanswered: list[ToolCall], foreign: list[str]) -> Message:
    """A result answers the call with its id, or else the first of its name that has no answer yet."""
    given, name = string_at(result, "id"), string_at(result, "name")
    matches = [call for call in unanswered if call.id == given]
    matches += (call for call in unanswered if call.name == name)
    if matches:
        unanswered.remove(matches[0])
    response = object_at(result, "response")
    value = response[key] if (key := wrapper_of(response)) else response
    text = value if isinstance(value, str) else dumps(value).decode()
    parts = (Text(text), *read_input(objects_at(result, "parts"), foreign))
    return Message("tool", parts, matches[0].id if matches else given or name, bool(response.get("error")))


def _input_part(part: Json, foreign: list[str]) -> Part | None:
    inline, file = object_at(part, "inlineData"), object_at(part, "fileData")
    media_type, url = string_at(inline or file, "mimeType"), string_at(file, "fileUri")
    if media_type.startswith("image/") and inline:
        data = string_at(inline, "data").translate(_STANDARD_BASE64)  # Google's SDKs write the URL-safe kind.
        return Image(f"data:{media_type};base64,{data}{'=' * (-len(data) % 4)}")
    if media_type.startswith("image/") and url.startswith("https://") and not url.startswith(_FILES_API):
        return Image(url)
    if kinds := other_fields(part, (*_MARKS, "text")):
        return stand_in(part | {"type": media_type or kinds[0]}, foreign)
    return Text(text) if (text := string_at(part, "text")) else None
