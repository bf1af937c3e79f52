"""A model call's input or output, in the many forms that tracing libraries record."""

import json
from collections.abc import Iterator
from contextlib import suppress
from zlib import crc32

from msgspec import Struct

from supervisor._scan.chat import ROLES, Call
from supervisor._scan.formats.base import Json, as_object, as_objects, as_text, first_at
from supervisor._scan.formats.messages import join_responses_items
from supervisor._wire.text import loads
from supervisor.messages import Role

_ROLES: dict[str, Role] = {
    **ROLES,
    "ai": "assistant",
    "tool-call": "assistant",
    "tool-response": "tool",
}
_TEXTS = ("", "text", "input_text", "output_text")
_THOUGHTS = ("reasoning", "thinking", "redacted_thinking")
_CALLS = ("tool_call", "tool-call", "tool_use", "function_call")
_RESULTS = ("tool_call_response", "tool-result", "tool_result", "function_response")


class TraceMessage(Struct, frozen=True):
    """A message that can be compared with its copies in later spans. `call_id` is a result's."""

    role: Role
    text: str = ""
    reasoning: str = ""
    calls: tuple[Call, ...] = ()
    call_id: str = ""
    error: bool = False


def parsed(value: object) -> object:
    """Exporters write structured values as JSON text, and some do so twice."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "[", '"'):
        with suppress(ValueError):
            return parsed(loads(value))
    return value


def as_shown(value: object) -> str:
    return "" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def read_history(given: object) -> list[TraceMessage]:
    """Read a request. One that holds no message is taken for a prompt."""
    value = parsed(given)
    if isinstance(value, dict):
        value = parsed(first_at(value, "messages", "contents", "input", "prompt")) or [value]
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], list):
        value = value[0]
    return _messages(value) or ([TraceMessage("user", as_shown(given))] if given else [])


def read_reply(given: object) -> TraceMessage | None:
    """Read a response, or the first of its choices. Anything else is taken for the reply's text."""
    value = parsed(given)
    match value:
        case {"choices": [{"message": inner}, *_]} | {"candidates": [{"content": inner}, *_]}:
            value = [as_object(inner) | {"role": "assistant"}]
        case {"content": {"parts": _} as inner}:
            value = [inner]
        case {"output": list(items)}:
            value = items
        case {"role": _} | {"tool_calls": _} | {"type": "ai"}:
            value = [as_object(value) | {"role": "assistant"}]
        case [{"content": _} | {"parts": _} | {"tool_calls": _} as only]:
            value = [as_object(only) | {"role": "assistant"}]
        case [{"toolName": _}, *_]:
            value = [{"role": "assistant", "tool_calls": value}]
    if reply := next((each for each in _messages(value) if each.role == "assistant"), None):
        return reply
    return TraceMessage("assistant", as_shown(given)) if given else None


def _messages(items: object) -> list[TraceMessage]:
    return [message for item in join_responses_items(as_objects(items)) for message in _split(item)]


def _split(item: Json) -> Iterator[TraceMessage]:
    """Yield the results that a message holds, and then the rest of it."""
    role = _ROLES.get(as_text(item.get("role") or item.get("type")).lower())
    content = first_at(item, "parts", "content", "contents")
    if role is None or as_object(content).get("type") == "function":  # LangChain lists its tools as messages.
        return
    texts: list[str] = []
    thoughts = [as_text(item.get("reasoning_content"))]
    calls = []
    held_results = False
    for kind, part in _parts(content):
        if kind in _RESULTS:
            held_results = True
            yield _result(part)
        elif kind in _CALLS:
            calls.append(_call(part))
        elif kind in _THOUGHTS:
            names = ("summary",) if part.get("redacted") else ("text", "content", "thinking", "reasoning")
            thoughts.append(as_text(first_at(part, *names)))
        else:
            texts.append(_text(kind, part))
    listed = item.get("tool_calls") or as_object(item.get("additional_kwargs")).get("tool_calls")
    calls = [*map(_call, as_objects(parsed(listed)))] or calls
    if texts or not held_results:
        yield TraceMessage(
            role=role,
            text=("" if role == "assistant" else "\n\n").join(texts),
            reasoning="".join(thoughts),
            calls=tuple(calls),
            call_id=as_text(item.get("tool_call_id")),
            error=item.get("status") == "error" or bool(item.get("is_error")),
        )


def _parts(content: object) -> Iterator[tuple[str, Json]]:
    """Yield each part with its kind. Some libraries write a list of parts as JSON text."""
    if isinstance(content, str) and content.startswith("[{"):
        parts = as_objects(parsed(content))
        if parts and all(part.get("type") in (*_TEXTS, *_THOUGHTS, *_CALLS, *_RESULTS) for part in parts):
            content = parts
    for part in content if isinstance(content, list) else [content] if content is not None else []:
        match part:
            case {"function_call": dict(inner)} | {"functionCall": dict(inner)}:
                yield "function_call", inner
            case {"function_response": dict(inner)} | {"functionResponse": dict(inner)}:
                yield "function_response", inner
            case {"thought": True}:
                yield "reasoning", as_object(part)
            case {"type": str(kind)}:
                yield kind, as_object(part)
            case {"text": str()}:
                yield "text", as_object(part)
            case _:
                yield "text", {"text": as_shown(part)}


def _text(kind: str, part: Json) -> str:
    if kind in _TEXTS:
        return as_shown(first_at(part, "text", "content"))
    return f"[{kind} {crc32(json.dumps(part).encode()):08x}]"  # an image or a file: it is only ever compared


def _call(part: Json) -> Call:
    function = as_object(part.get("function")) or part
    name = first_at(function, "name", "toolName", "function")
    arguments = parsed(first_at(function, "arguments", "args", "input"))
    return Call(as_text(first_at(part, "id", "toolCallId")), as_text(name), as_shown(arguments))


def _result(part: Json) -> TraceMessage:
    content = first_at(part, "response", "result", "output", "content")
    text = (
        "\n\n".join(_text(kind, each) for kind, each in _parts(content))
        if isinstance(content, list)
        else None
    )
    failed = part.get("is_error") or part.get("isError") or as_object(content).get("isError")
    return TraceMessage(
        role="tool",
        text=text or as_shown(content),
        call_id=as_text(first_at(part, "tool_use_id", "toolCallId", "id")),
        error=bool(failed) or as_object(content).get("type") in ("error-text", "error-json"),
    )
