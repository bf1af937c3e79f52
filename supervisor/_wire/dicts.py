"""A caller's own messages and tool schemas, as plain OpenAI-style dicts."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import msgspec
from msgspec import Struct

from supervisor._wire.fields import read_function, write_call
from supervisor.errors import ConfigError
from supervisor.messages import Image, Message, Part, Reasoning, Text, ToolCall, ToolSchema


class _Url(Struct):
    url: str
    detail: str | None = None


class _Part(Struct):
    type: str
    text: str | None = None
    refusal: str | None = None
    image_url: _Url | str | None = None


class _Function(Struct):
    name: str
    arguments: str | dict[str, Any] | None = None


class _Call(Struct):
    id: str
    function: _Function


class _Message(Struct):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[_Part] | None = None
    refusal: Any = None
    audio: Any = None
    reasoning_content: str | None = None
    tool_calls: list[_Call] | None = None
    tool_call_id: str | None = None
    name: str | None = None


class _Schema(Struct):
    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = None


def load_messages(given: object) -> list[Message]:
    if not isinstance(given, list | tuple) or not given:
        raise ConfigError("messages: expected a list with at least one message")
    return [load_message(message, f"messages[{at}]") for at, message in enumerate(given)]


def load_message(given: object, where: str) -> Message:
    """Read a dict, or an SDK's object of the same shape. `where` names it in errors."""
    if isinstance(given, Message):
        return given
    try:
        raw = msgspec.convert(given, _Message, from_attributes=True)
    except msgspec.ValidationError as error:
        raise ConfigError(f"{where} is not a Message or an OpenAI-style dict: {error}") from None
    if raw.role == "tool" and raw.tool_call_id is None:
        raise ConfigError(f"{where} is a tool result, so it needs the tool_call_id of its call")
    role = "system" if raw.role == "developer" else raw.role
    if not raw.content and (words := _other_words(raw)):
        raw.content = words
    if isinstance(raw.content, str) and not (raw.tool_calls or raw.reasoning_content):
        return Message(role, raw.content, raw.tool_call_id, name=raw.name)

    parts: list[Part] = [Reasoning(raw.reasoning_content)] if raw.reasoning_content else []
    if isinstance(raw.content, list):
        parts += (_load_part(part, where) for part in raw.content)
    elif raw.content:
        parts.append(Text(raw.content))
    for call in raw.tool_calls or ():
        arguments = call.function.arguments or "{}"
        try:
            text = arguments if isinstance(arguments, str) else msgspec.json.encode(arguments).decode()
        except (TypeError, ValueError) as error:
            raise ConfigError(f"{where} has a call whose arguments are not JSON: {error}") from None
        parts.append(ToolCall(call.id, call.function.name, text))
    return Message(role, tuple(parts), raw.tool_call_id, name=raw.name)


def _other_words(raw: _Message) -> str | None:
    """Return a refusal or an audio transcript. Callers may keep data of their own under those keys."""
    audio = raw.audio
    transcript = audio.get("transcript") if isinstance(audio, Mapping) else getattr(audio, "transcript", None)
    return next((words for words in (raw.refusal, transcript) if words and isinstance(words, str)), None)


def _load_part(part: _Part, where: str) -> Part:
    if part.type == "text" and part.text is not None:
        return Text(part.text)
    if part.type == "refusal" and part.refusal is not None:
        return Text(part.refusal)
    if part.type == "image_url" and (image := part.image_url):
        return Image(image) if isinstance(image, str) else Image(image.url, image.detail)
    raise ConfigError(f"{where} has a {part.type!r} part that cannot be read; use text or image_url parts")


def dump_reply(reply: Message) -> dict[str, Any]:
    """Write a reply with the standard fields alone, so that any API takes it back."""
    if calls := [write_call(call) for call in reply.tool_calls]:
        return {"role": "assistant", "content": reply.text or None, "tool_calls": calls}
    return {"role": "assistant", "content": reply.text}


def load_schemas(given: Sequence[ToolSchema | Mapping[str, Any]]) -> tuple[ToolSchema, ...]:
    """Read `{"type": "function", "function": {...}}` entries, or the inner tables alone."""
    schemas = []
    for index, entry in enumerate(given):
        if not isinstance(entry, ToolSchema):
            try:
                inner = entry.get("function", entry) if isinstance(entry, Mapping) else entry
                raw = msgspec.convert(inner, _Schema)
            except msgspec.ValidationError as error:
                raise ConfigError(f"tools[{index}] is not an OpenAI-style function schema: {error}") from None
            if "input_schema" in inner:
                raise ConfigError(f"tools[{index}] has input_schema; name that key parameters")
            entry = read_function(msgspec.structs.asdict(raw), foreign=[])
        schemas.append(entry)
    return tuple(schemas)
