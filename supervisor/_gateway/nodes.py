"""The keys by which a later request finds the node of an earlier response."""

import hashlib

import msgspec

from supervisor._guard.markers import own_words
from supervisor._wire.text import json_object
from supervisor.messages import Image, Message, ToolCall

_HEX = b"0123456789abcdef"


def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="surrogatepass")).hexdigest()[:32]


def extended(key: str, message: Message) -> str:
    """The key of a history with one more message. It holds only what survives a trip through a client."""
    if message.role == "system":  # Some clients put the time or a hash in it.
        return digest(key, "system", message.text.encode(errors="replace").translate(None, _HEX).decode())
    if message.role == "assistant":
        calls = [part for call in message.tool_calls for part in (call.id, call.name, _arguments(call))]
        text = "" if calls else message.text
        return digest(key, "assistant", "".join((own_words(text) if "[" in text else text).split()), *calls)
    images = (
        () if isinstance(message.content, str) else (p.url for p in message.parts if isinstance(p, Image))
    )
    return digest(key, message.role, message.tool_call_id or "", message.text, *images)


def head_key(run: str) -> str:
    """Leads to the key of a run's latest node."""
    return digest("head", run)


def aliases(credential: str, request: str, before: Message, reply: Message) -> list[str]:
    """Keys that lead to a reply's node from a history that its client has changed.

    The first holds if earlier messages were dropped or edited, and the second if calls got other ids.
    `request` is the key of the history that the reply answers, and `before` is its last message.
    """
    tail = extended(digest(credential, "tail", before.tool_call_id or before.text), reply)
    calls = [part for call in reply.tool_calls for part in (call.name, _arguments(call))]
    return [tail, digest(request, "calls", *calls)] if calls else [tail]


def _arguments(call: ToolCall) -> str:
    value = json_object(call.arguments)
    return call.arguments if value is None else msgspec.json.encode(value, order="sorted").decode()
