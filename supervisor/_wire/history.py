"""Puts any history into the one shape that every API and chat template accepts.

Each step looks only at what came before the next assistant message, so a history that grows keeps
the form in which it was already sent.
"""

import hashlib
import re
import secrets
from collections.abc import Collection, Iterator, Sequence

from msgspec.structs import replace

from supervisor._wire.text import dumps, json_object
from supervisor._wire.types import Request
from supervisor.errors import ProviderError
from supervisor.messages import Image, Message, Part, Reasoning, Text, ToolCall

PLAIN_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")
SHORT_ID = re.compile(r"[A-Za-z0-9]{9}")
_OPENING = Message("user", "Begin.")
_BRIDGE = Message("user", "Continue.")
_NO_RESULT = "This call has no recorded result."


def new_call_id() -> str:
    """Nine alphanumerics, which every provider takes."""
    return secrets.token_hex(5)[:9]


def normalise(request: Request, origin: str, valid_id: re.Pattern[str]) -> list[Message]:
    """The request's history as `[system] user (assistant tool* [user])*`, not ending in a reply.

    Every call has a unique id that matches `valid_id`, an object for arguments, and one result, in
    call order. Reasoning and signatures remain only in the replies that `origin` wrote.
    """
    messages = request.messages
    start = next((i for i, message in enumerate(messages) if message.role != "system"), len(messages))
    if any(isinstance(part, Image) for message in messages[:start] for part in message.parts):
        raise ProviderError("bad_request", "a system message cannot hold an image; put it in a user message")
    system = "\n\n".join(message.text for message in messages[:start] if message.text.strip())
    history = [Message("system", system)] if system else []
    used: set[str] = set()
    offered = {tool.name for tool in request.tools}
    for reply, following in _exchanges(messages[start:]):
        results = []
        if reply is not None:
            portable = make_portable(reply, origin, valid_id, used, offered)
            history.append(portable)
            for old, new in zip(reply.tool_calls, portable.tool_calls, strict=True):
                results.append(replace(_take_result(following, old), tool_call_id=new.id, name=new.name))
        history += results
        if user := _as_one_user_message(following):
            history.append(user)
        elif not results:
            history.append(_OPENING if reply is None else _BRIDGE)
    return history


def _exchanges(messages: Sequence[Message]) -> Iterator[tuple[Message | None, list[Message]]]:
    """Each reply, with all that comes before the next. The first has no reply."""
    reply = None
    following: list[Message] = []
    for message in messages:
        if message.role == "assistant":
            yield reply, following
            reply, following = message, []
        else:
            following.append(message)
    yield reply, following


def make_portable(
    reply: Message, origin: str, valid_id: re.Pattern[str], used: set[str], offered: Collection[str]
) -> Message:
    own = reply.origin == origin
    parts: list[Part] = []
    for part in reply.parts:
        if isinstance(part, ToolCall):
            keep = (own or reply.origin is None) and valid_id.fullmatch(part.id)
            call_id = part.id if keep else _short_id(part.id)
            if call_id in used:
                call_id = _short_id(f"{len(used)} {part.id}")
            while call_id in used:
                call_id = _short_id(call_id)
            used.add(call_id)
            name = part.name if part.name in offered else re.sub(r"[^\w-]", "_", part.name, flags=re.A)[:64]
            parts.append(
                ToolCall(call_id, name or "unnamed", object_arguments(part), part.opaque if own else None)
            )
        elif isinstance(part, Image):
            raise ProviderError("bad_request", "a reply cannot hold an image; put it in a user message")
        elif own or not isinstance(part, Reasoning):
            parts.append(part)
    return replace(reply, content=tuple(parts))


def _short_id(seed: str) -> str:
    return hashlib.sha256(seed.encode(errors="replace")).hexdigest()[:9]


def object_arguments(call: ToolCall) -> str:
    """The arguments as a JSON object, even if the model wrote none. Servers refuse anything else."""
    if json_object(call.arguments) is not None:
        return call.arguments
    return dumps({"invalid_json": call.arguments}).decode() if call.arguments.strip() else "{}"


def _take_result(following: list[Message], call: ToolCall) -> Message:
    for i, message in enumerate(following):
        if message.role == "tool" and message.tool_call_id == call.id:
            return following.pop(i)
    return Message("tool", _NO_RESULT, is_error=True)


def _as_one_user_message(messages: list[Message]) -> Message | None:
    """Merges user messages, late system messages, and results whose call is gone."""
    parts: list[Part] = []
    for message in messages:
        if message.role == "tool":
            parts.append(Text("Result of an earlier tool call:"))
        parts += (
            p for p in message.parts if isinstance(p, Image) or (isinstance(p, Text) and p.text.strip())
        )
    if not parts:
        return None
    return Message("user", tuple(parts), name=messages[0].name if len(messages) == 1 else None)
