"""Reads a message's content, whatever it holds. Nothing here raises for content that it does not know."""

import base64
import json
from collections.abc import Iterator, Mapping

from supervisor._gateway.sized_cache import SizedCache
from supervisor._guard.notes import is_note
from supervisor.detect._pictures import sketch_url
from supervisor.messages import Image, Part, Reasoning, Text

_TEXTS = ("text", "input_text", "output_text", "refusal")
_THOUGHTS = ("reasoning", "thinking", "reasoning_content", "redacted_thinking")
_THOUGHT_FIELDS = ("text", "reasoning", "thinking", "reasoning_content", "summary", "content")
_MEDIA = ("image", "audio", "video", "file", "document", "media", "screenshot")
_LEAST_PAYLOAD = 256
_DEPTH = 4
_NOTE_OPENING = "\n\n(Note "

_stand_ins: SizedCache[Image] = SizedCache(4 * 2**20)


def as_json(value: object) -> str:
    """Return text as it is, and anything else as JSON, or failing that as Python prints it."""
    if isinstance(value, str):
        return value
    try:
        return json.dumps(value, ensure_ascii=False, default=str)
    except (TypeError, ValueError, RecursionError):
        return repr(value)


def attachment(payload: str | bytes) -> Image:
    """Return a small stand-in for a picture or any other file, by which the monitors tell it from others."""
    key = f"{hash(payload)}:{len(payload)}"  # Python keeps a hash, so a history's files are read only once.
    if (known := _stand_ins.get(key)) is None:
        known = Image(sketch_url(payload if isinstance(payload, str) else base64.b64encode(payload).decode()))
        _stand_ins.put(key, known, len(known.url) + 200)
    return known


def own_text(text: str) -> Text:
    """Return a text without any notes that were joined to its end."""
    start = text.rfind(_NOTE_OPENING)
    if start >= 0 and text.endswith(")") and is_note(text[start:].lstrip()):
        return own_text(text[:start])
    return Text(text)


def read_input(content: object) -> tuple[Part, ...]:
    """Read what a person or a tool wrote: a text, or blocks that are dicts with a `type`."""
    parts: list[Part] = []
    for block in _blocks(content):
        kind = str(block.get("type", ""))
        if (text := _text_of(block)) is not None:
            parts.append(own_text(text))
        elif any(word in kind for word in _MEDIA):
            longest = max(_strings(block, _DEPTH), key=len, default="")
            parts.append(attachment(longest if len(longest) >= _LEAST_PAYLOAD else _without_id(block)))
        else:
            parts.append(Text(_without_id(block)))
    return tuple(part for part in parts if part != Text(""))


def read_output(content: object, calls: tuple[str, ...] = ()) -> tuple[list[Part], bool]:
    """Read a model's words and thoughts, and say if that was all, besides blocks of the types `calls`."""
    parts: list[Part] = []
    is_all = True
    for block in _blocks(content):
        if (text := _text_of(block)) is not None:
            parts.append(Text(text))
        elif block.get("type") in _THOUGHTS:
            parts.append(Reasoning("\n\n".join(_thoughts(block, _DEPTH))))
        elif block.get("type") not in calls:
            is_all = False
    return [part for part in parts if part not in (Text(""), Reasoning(""))], is_all


def _blocks(content: object) -> Iterator[Mapping[str, object]]:
    for block in content if isinstance(content, list | tuple) else [content]:
        if isinstance(block, Mapping):
            yield block
        elif block is not None:
            yield {"type": "text", "text": as_json(block)}


def _text_of(block: Mapping[str, object]) -> str | None:
    text = block.get("text", block.get("refusal"))
    return text if isinstance(text, str) and block.get("type", "text") in _TEXTS else None


def _without_id(block: Mapping[str, object]) -> str:
    """LangChain gives each block a random id, which would make equal results differ."""
    return as_json({key: value for key, value in block.items() if key != "id"})


def _strings(value: object, depth: int) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping) and depth:
        for each in value.values():
            yield from _strings(each, depth - 1)


def _thoughts(value: object, depth: int) -> Iterator[str]:
    if isinstance(value, Mapping):
        value = [value.get(field) for field in _THOUGHT_FIELDS]
    if isinstance(value, str) and value:
        yield value
    elif isinstance(value, list) and depth:
        for each in value:
            yield from _thoughts(each, depth - 1)
