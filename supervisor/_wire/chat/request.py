"""Writes a Chat Completions request."""

import re
from itertools import groupby
from typing import Any, Literal

from supervisor._wire.history import normalise
from supervisor._wire.options import with_options
from supervisor._wire.types import Request
from supervisor.errors import ProviderError
from supervisor.messages import Image, Message, Reasoning, Text, ToolCall, ToolSchema

Dialect = Literal["generic", "openai", "vllm", "llama.cpp", "ollama", "openrouter", "deepseek", "gemini"]
_Json = dict[str, Any]

VALID_ID = re.compile(r"[!-~]{1,40}")
_MISTRAL_ID = re.compile(r"[A-Za-z0-9]{9}")
_MISTRAL = re.compile(r"(?:mi[sx]|minis|magis|devs|codes|pix)tral", re.I)
_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}
_REASONING_FIELD = {
    "vllm": "reasoning",
    "ollama": "reasoning",
    "openrouter": "reasoning",
    "llama.cpp": "reasoning_content",
    "deepseek": "reasoning_content",
}


def dialect_asked_for(error: ProviderError) -> Dialect | None:
    """The dialect whose own field a refusal names."""
    if error.kind != "bad_request":
        return None
    if re.search("thought.?signature", str(error), re.I):
        return "gemini"
    return "deepseek" if "reasoning_content" in str(error) else None


def encode_request(request: Request, *, model: str, origin: str, dialect: Dialect) -> _Json:
    mistral = bool(_MISTRAL.search(model))
    history = normalise(request, origin, _MISTRAL_ID if mistral else VALID_ID)
    messages: list[_Json] = []
    for is_reply, group in groupby(history, lambda message: message.role == "assistant"):
        if not is_reply:
            messages += encode_inputs(list(group), mistral)
            continue
        for reply in group:
            # These two refuse an empty reply, and do not mind the neighbours that its absence leaves.
            if reply.text.strip() or reply.tool_calls or dialect not in ("gemini", "openrouter"):
                messages.append(encode_reply(reply, dialect))
    body = {"model": model, "messages": messages, "stream": True, "stream_options": {"include_usage": True}}
    options = dict(request.options)
    if dialect == "openai" and "max_tokens" in options:  # Its reasoning models refuse the older name.
        options.setdefault("max_completion_tokens", options.pop("max_tokens"))
    # Ollama has no tool_choice, so the only way to forbid calls is to offer no tools.
    choice = options.pop("tool_choice", None) if dialect == "ollama" else None
    if request.tools and choice != "none":
        body["tools"] = [_tool(tool) for tool in request.tools]
    return with_options(body, options)


def encode_inputs(messages: list[Message], mistral: bool) -> list[_Json]:
    """What comes between two replies. A tool message holds only text, so its images follow as the user's."""
    entries: list[_Json] = []
    parts: list[Text | Image] = []
    name = None
    for message in messages:
        if message.role == "system":
            entries.append({"role": "system", "content": message.text})
        elif message.role == "user":
            parts += (part for part in message.parts if isinstance(part, Text | Image))
            name = message.name
        else:
            images = [part for part in message.parts if isinstance(part, Image)]
            text = message.text or ("The result is in the images that follow." if images else "")
            entries.append({"role": "tool", "tool_call_id": message.tool_call_id, "content": text})
            if images:
                parts += [Text(f"Images from the call {message.tool_call_id} to {message.name}:"), *images]
    if not parts:
        return entries
    content = _content(parts)
    if mistral and entries and entries[-1]["role"] == "tool":
        # Mistral's templates refuse a user message straight after a result.
        if isinstance(content, str):
            entries[-1]["content"] += f"\n\nThe user then wrote:\n{content}"
            return entries
        entries.append({"role": "assistant", "content": "I have the results."})
    named = {"name": name} if name and _NAME.fullmatch(name) else {}
    return [*entries, {"role": "user", "content": content, **named}]


def _content(parts: list[Text | Image]) -> str | list[_Json]:
    texts = [part.text for part in parts if isinstance(part, Text)]
    if len(texts) == len(parts):
        return "\n\n".join(texts)
    return [{"type": "text", "text": part.text} if isinstance(part, Text) else _image(part) for part in parts]


def _image(image: Image) -> _Json:
    detail = {"detail": image.detail} if image.detail else {}
    return {"type": "image_url", "image_url": {"url": image.url, **detail}}


def encode_reply(reply: Message, dialect: Dialect) -> _Json:
    entry: _Json = {"role": "assistant", "content": reply.text}
    opaque: _Json = {}
    for part in reply.parts:
        if isinstance(part, Reasoning):
            opaque |= part.opaque or {}
    # A server that we know nothing of gets its reasoning back in the field that it used.
    field = opaque.pop("field", None) or _REASONING_FIELD.get(dialect)
    if (
        field
        and reply.reasoning
        and "reasoning_details" not in opaque
        and dialect not in ("openai", "gemini")
    ):
        entry[field] = reply.reasoning
    entry |= opaque
    if reply.tool_calls:
        entry["content"] = reply.text or None
        entry["tool_calls"] = [_call(call) for call in reply.tool_calls]
        if dialect == "deepseek":
            entry.setdefault("reasoning_content", "")
        elif dialect == "gemini":
            entry["tool_calls"][0].setdefault("extra_content", _UNSIGNED)
    return entry


def _call(call: ToolCall) -> _Json:
    function = {"name": call.name, "arguments": call.arguments}
    return {"id": call.id, "type": "function", "function": function, **(call.opaque or {})}


def _tool(tool: ToolSchema) -> _Json:
    function: _Json = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    if tool.strict is not None:
        function["strict"] = tool.strict
    return {"type": "function", "function": function}
