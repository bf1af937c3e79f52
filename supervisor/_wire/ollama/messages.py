"""Reads and writes the messages of /api/chat.

A call may have no id: old servers give none, and the Python client drops it. Its result then names only the
tool, or nothing at all.
"""

import binascii
import hashlib
from collections.abc import Iterable, Iterator

from supervisor._wire.checked import Malformed, object_at, objects_at, string_at
from supervisor._wire.history import object_arguments
from supervisor._wire.served import Entry
from supervisor._wire.text import dumps, loads
from supervisor._wire.thinking import without_thinking
from supervisor._wire.types import Json
from supervisor.errors import ProviderError
from supervisor.messages import Image, Message, Part, Reasoning, Text, ToolCall

_SIGNATURES = {b"\xff\xd8": "jpeg", b"GIF": "gif", b"RIFF": "webp"}


def read_messages(items: Iterable[Json], foreign: list[str]) -> Iterator[Entry]:
    unanswered: list[ToolCall] = []
    for raw in items:
        role, text = string_at(raw, "role", required=True).lower(), string_at(raw, "content")
        if role == "assistant":
            message = _reply(raw, text)
            unanswered = list(message.tool_calls)
        elif role == "tool":
            call = _answered(raw, unanswered)
            call_id, name = (call.id, call.name) if call else (None, None)
            message = Message("tool", with_images(text, raw), call_id, name=name)
        elif role == "user":
            message = Message("user", with_images(text, raw))
        else:
            if role != "system":  # A template may have roles of its own, such as Granite's `control`.
                foreign.append(f"the role {role!r}")
            message = Message("system", text)
        yield Entry(message, (raw,))


def with_images(text: str, holder: Json) -> str | tuple[Part, ...]:
    """Return the content of a message with this text and the holder's `images`."""
    images = holder.get("images") or []
    if not (isinstance(images, list) and all(isinstance(image, str) for image in images)):
        raise Malformed(holder, "images", "a list of base64 strings")
    return (*([Text(text)] if text else []), *map(_image, images)) if images else text


def write_message(message: Message) -> Json:
    item: Json = {"role": message.role, "content": message.text}
    if images := [_base64(part) for part in message.parts if isinstance(part, Image)]:
        item["images"] = images
    if message.reasoning:
        item["thinking"] = message.reasoning
    if message.tool_calls:
        item["tool_calls"] = write_calls(message)
    if message.role == "tool":
        named = {"tool_name": message.name, "tool_call_id": message.tool_call_id}
        item |= {key: value for key, value in named.items() if value}
    return item


def write_calls(reply: Message) -> list[Json]:
    return [
        {
            "id": call.id,
            "function": {"index": index, "name": call.name, "arguments": loads(object_arguments(call))},
        }
        for index, call in enumerate(reply.tool_calls)
    ]


def _reply(raw: Json, text: str) -> Message:
    parts: list[Part] = [Reasoning("")] if raw.get("thinking") else []
    parts.append(Text(without_thinking(text)))
    for index, call in enumerate(objects_at(raw, "tool_calls")):
        function = object_at(call, "function", required=True)
        name, arguments = string_at(function, "name", required=True), dumps(object_at(function, "arguments"))
        # It must be the same in every request, wherever the reply stands in the history.
        derived = hashlib.sha256(dumps([index, name]) + arguments).hexdigest()[:9]
        parts.append(ToolCall(string_at(call, "id") or derived, name, arguments.decode()))
    return Message("assistant", tuple(parts))


def _answered(result: Json, unanswered: list[ToolCall]) -> ToolCall | None:
    """Take the call that a result is for: the one with its id, or the first of its tool, or the first."""
    call_id, name = result.get("tool_call_id"), result.get("tool_name") or result.get("name")
    call = min(unanswered, key=lambda each: (each.id != call_id, each.name != name), default=None)
    if call:
        unanswered.remove(call)
    return call


def _image(data: str) -> Image:
    """Ollama's images have no media type, and other APIs need one."""
    try:
        start = binascii.a2b_base64(data[:8])
    except ValueError:
        start = b""
    kind = next((kind for signature, kind in _SIGNATURES.items() if start.startswith(signature)), "png")
    return Image(f"data:image/{kind};base64,{data}")


def _base64(image: Image) -> str:
    label, is_inline, data = image.url.partition(";base64,")
    if not (is_inline and label.startswith("data:")):
        raise ProviderError("bad_request", "Ollama fetches no images; give this one as a base64 data: URL")
    return data
