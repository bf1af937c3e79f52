"""Writes a Messages request."""

import hashlib
from collections.abc import Iterable, Iterator
from itertools import groupby

from supervisor._wire.fields import read_data_url, write_function
from supervisor._wire.history import PLAIN_ID, normalise
from supervisor._wire.options import with_options
from supervisor._wire.schemas import with_plain_root
from supervisor._wire.text import dumps, json_object
from supervisor._wire.types import Json, Request
from supervisor.messages import Image, Message, Part, Reasoning, Text, ToolCall, ToolSchema

THINKING = ("thinking", "redacted_thinking")


def encode_request(request: Request, *, model: str, origin: str, max_tokens: int) -> tuple[Json, str]:
    """The body, and a digest of its system prompt, tools and messages.

    The API binds signed thinking to all that came before it, and refuses it anywhere else. So the
    decoder stores the digest in each thinking block, and a block returns only while it still matches.
    """
    history = normalise(request, origin, PLAIN_ID)
    messages: list[Json] = []
    body: Json = {"model": model, "max_tokens": max_tokens, "messages": messages, "stream": True}
    options = dict(request.options)
    if history[0].role == "system":
        body["system"] = history.pop(0).text
    if stop := options.pop("stop", None):
        options.setdefault("stop_sequences", [stop] if isinstance(stop, str) else stop)
    # At the top level, this caches up to the last block, so each request reads what the one before wrote.
    options["cache_control"] = options.get("cache_control", {"type": "ephemeral"}) or None
    # Otherwise each argument is held back until it is whole, and a loop inside it cannot be seen.
    eager = {"eager_input_streaming": True} if options.pop("eager_input_streaming", True) else {}
    if request.tools:
        body["tools"] = [_tool(with_plain_root(tool)) | eager for tool in request.tools]
    elif called := dict.fromkeys(call.name for message in history for call in message.tool_calls):
        # A history with calls is refused unless tools are declared.
        body["tools"] = [_tool(ToolSchema(name, "No longer available.", {})) for name in called]
        options["tool_choice"] = {"type": "none"}
    body = with_options(body, options)

    digest = hashlib.sha256(dumps([body.get("system"), body.get("tools")]))
    for is_reply, group in groupby(history, lambda message: message.role == "assistant"):
        if is_reply:
            binding = digest.hexdigest()
            parts = (part for reply in group for part in reply.parts)
            blocks = [block for part in parts if (block := encode_output(part, binding))]
        else:
            blocks = [block for message in group for block in encode_input(message)]
        # An empty reply is refused. The API merges the neighbours that its absence leaves.
        if any(block["type"] not in THINKING for block in blocks):
            messages.append({"role": "assistant" if is_reply else "user", "content": blocks})
            digest.update(dumps(messages[-1]))
    thinking = body.get("thinking")
    if (
        isinstance(thinking, dict)
        and thinking.get("type") == "enabled"
        and began_unthinking(reversed(messages))
    ):
        del body["thinking"]
    return body, digest.hexdigest()


def began_unthinking(newest_first: Iterable[Json]) -> bool:
    """Whether a tool loop is under way that opened without thinking, which cannot then be switched on."""
    opener = None
    for message in newest_first:
        first = message["content"][0]["type"] if message["content"] else None
        if message["role"] == "assistant":
            opener = first
        elif first != "tool_result":
            break
    return opener is not None and opener not in THINKING


def encode_input(message: Message) -> Iterator[Json]:
    blocks = [
        {"type": "text", "text": part.text} if isinstance(part, Text) else _image(part)
        for part in message.parts
        if isinstance(part, Image) or (isinstance(part, Text) and part.text.strip())
    ]
    if message.role != "tool":
        yield from blocks
        return
    result: Json = {"type": "tool_result", "tool_use_id": message.tool_call_id}
    if message.is_error:
        result |= {"is_error": True, "content": blocks or [{"type": "text", "text": "The call failed."}]}
    elif blocks:
        result["content"] = blocks
    yield result


def encode_output(part: Part, binding: str) -> Json | None:
    if isinstance(part, Text) and part.text.strip():
        return {"type": "text", "text": part.text}
    if isinstance(part, ToolCall):
        call = {"type": "tool_use", "id": part.id, "name": part.name, "input": json_object(part.arguments)}
        return call | (part.opaque or {})  # A program's call goes back with its `caller`.
    if isinstance(part, Reasoning) and part.opaque and part.opaque.get("binding", binding) == binding:
        if signature := part.opaque.get("signature"):
            return {"type": "thinking", "thinking": part.text, "signature": signature}
        return part.opaque.get("block")
    return None


def _image(image: Image) -> Json:
    if not image.url.startswith("data:"):
        return {"type": "image", "source": {"type": "url", "url": image.url}}
    media_type, data = read_data_url(image.url)
    return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}


def _tool(tool: ToolSchema) -> Json:
    return write_function(tool, "input_schema") | {"input_schema": {"type": "object", **tool.parameters}}
