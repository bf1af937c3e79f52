"""A history, in the forms that chat templates take."""

import json
from collections.abc import Iterator
from typing import Any

from supervisor._wire.history import SHORT_ID, normalise
from supervisor._wire.text import json_object, mend
from supervisor._wire.types import Request
from supervisor.errors import ProviderError
from supervisor.messages import Image, Message

Chat = list[dict[str, Any]]

_HOW_TO_CALL = (
    "You can use these tools:\n{tools}\n\nTo use one, write\n"
    '<tool_call>{{"name": "the tool\'s name", "arguments": {{"parameter": "value"}}}}</tool_call>\n'
    "and wait for its result."
)


def chat_forms(request: Request, origin: str, *, native_tools: bool) -> Iterator[tuple[Chat, Chat | None]]:
    """Messages and tools for a template, best first. Each later form asks less of the template."""
    if any(isinstance(part, Image) for message in request.messages for part in message.parts):
        raise ProviderError("bad_request", "the request holds an image, and a local model reads only text")
    history = normalise(request, origin, SHORT_ID)
    functions = [
        {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
        for tool in request.tools
    ]
    if native_tools:
        tools = [{"type": "function", "function": function} for function in functions]
        yield [_native(message) for message in history], tools or None
    turns = [_as_text(message) for message in history]
    if functions:
        listing = "\n".join(json.dumps(function, ensure_ascii=False) for function in functions)
        turns.insert(int(history[0].role == "system"), ("system", _HOW_TO_CALL.format(tools=listing)))
    yield _merged(turns), None
    yield _merged([("user" if role == "system" else role, text) for role, text in turns]), None


def _native(message: Message) -> dict[str, Any]:
    entry: dict[str, Any] = {"role": message.role, "content": mend(message.text)}
    if message.role == "tool":
        entry |= {"tool_call_id": message.tool_call_id, "name": message.name}
    if message.reasoning:
        entry["reasoning_content"] = message.reasoning
    if message.tool_calls:
        entry["tool_calls"] = [
            {
                "id": c.id,
                "type": "function",
                "function": {"name": c.name, "arguments": json_object(c.arguments)},
            }
            for c in message.tool_calls
        ]
    return entry


def _as_text(message: Message) -> tuple[str, str]:
    if message.role == "tool":
        return "user", f"Result of {message.name}:\n{message.text}"
    calls = [
        f'<tool_call>{{"name": {json.dumps(call.name)}, "arguments": {call.arguments}}}</tool_call>'
        for call in message.tool_calls
    ]
    return message.role, "\n".join(filter(None, [message.text, *calls]))


def _merged(turns: list[tuple[str, str]]) -> Chat:
    chat: Chat = []
    for role, text in turns:
        if chat and chat[-1]["role"] == role:
            chat[-1]["content"] += "\n\n" + mend(text)
        else:
            chat.append({"role": role, "content": mend(text)})
    return chat
