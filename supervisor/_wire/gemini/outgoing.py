"""Writes a Gemini response: server-sent events, the items of one JSON array, or one object.

An event has no name on the wire, so its name says how it is framed.
"""

import secrets
from collections.abc import Sequence
from typing import Any

from supervisor._wire.chat.outgoing import chunks_in
from supervisor._wire.finish import MALFORMED, is_cut_short
from supervisor._wire.gemini.calls import write_calls
from supervisor._wire.gemini.config import wants_thoughts
from supervisor._wire.gemini.parts import PartJoiner
from supervisor._wire.served import Incoming, Renderer, Splicer
from supervisor._wire.text import dumps, loads
from supervisor._wire.types import Done, Json, SseEvent
from supervisor.messages import Channel

_OPEN, _NEXT, _CLOSE = b"[", b",", b"]"
_BARE = b"bare"
_THOUGHT = b"thought"
"""Reasoning that was written here, which a client gets only if it has asked for that."""
_FINISH = {"refusal": "SAFETY", **dict.fromkeys(MALFORMED, "MALFORMED_FUNCTION_CALL")}
_GROWING = ("citations", "citationSources")
"""The lists that each event adds to. Any other is repeated whole."""


def frame(event: SseEvent) -> bytes:
    name, data = event
    if name:
        return data if name == _BARE else b"%b%b\r\n" % (name, data)
    # Google's JavaScript SDK reads only events of one line. In JSON, a line break is just space.
    return b"data: %b\r\n\r\n" % data.replace(b"\n", b"")


def is_array(request: Incoming) -> bool:
    return request.stream and not request.body.get("alt")


class GeminiRenderer(Renderer):
    def __init__(self, model: str) -> None:
        super().__init__(model)
        self._head = {"modelVersion": model, "responseId": secrets.token_urlsafe(16)}

    def piece(self, channel: Channel, text: str) -> list[SseEvent]:
        if not text:
            return []
        if channel == "text":
            return [(b"", dumps(self._chunk([{"text": text}])))]
        return [(_THOUGHT, dumps(self._chunk([{"text": text, "thought": True}])))]

    def end(self, done: Done) -> list[SseEvent]:
        calls = done.message.tool_calls
        # The Python SDK's chat forgets a whole exchange if one of its chunks has no parts.
        chunk = self._chunk(write_calls(calls, [call.id for call in calls]) or [{"text": ""}])
        other = "MAX_TOKENS" if is_cut_short(done.finish) else "STOP"
        chunk["candidates"][0]["finishReason"] = _FINISH.get(done.finish, other)
        if usage := done.usage:
            chunk["usageMetadata"] = {
                "promptTokenCount": usage.input_tokens,
                "candidatesTokenCount": usage.output_tokens,
                "totalTokenCount": usage.input_tokens + usage.output_tokens,
                **({"cachedContentTokenCount": usage.cached_tokens} if usage.cached_tokens else {}),
            }
        return [(b"", dumps(chunk))]

    def _chunk(self, parts: list[Json]) -> Json:
        return {"candidates": [{"content": {"role": "model", "parts": parts}, "index": 0}], **self._head}


class GeminiSplicer(Splicer):
    def __init__(self, request: Incoming) -> None:
        super().__init__(request)
        self._wants_thoughts = wants_thoughts(request.body)
        self._is_array = is_array(request)
        self._lead = _OPEN if self._is_array else b""
        self._first: Json = {}

    def rewrite(self, event: SseEvent) -> SseEvent | None:
        name, data = event
        if not data.startswith(b"{") or (name == _THOUGHT and not self._wants_thoughts):
            return None
        return self._framed(dumps(loads(data) | self._first) if self._first else data)

    def cut(self, sent: Sequence[SseEvent]) -> list[SseEvent]:
        first: Json = next(chunks_in(sent), {})
        self._first = {"responseId": first["responseId"]} if "responseId" in first else {}
        return []

    def close(self, sent: Sequence[SseEvent]) -> list[SseEvent]:
        events = []
        if not any(map(_has_ending, chunks_in(sent[::-1]))):  # The upstream hung up on a loop.
            ending = {"content": {"role": "model", "parts": [{"text": ""}]}, "finishReason": "MAX_TOKENS"}
            events.append(self._framed(dumps({"candidates": [ending]})))
        return [*events, (_CLOSE, b"")] if self._is_array else events

    def fail(self, sent: Sequence[SseEvent], error: Json) -> list[SseEvent]:
        # Gemini writes it bare too. The JavaScript SDK would take an event for one more chunk.
        return [self._framed(dumps(error)), (_CLOSE, b"")] if self._is_array else [(_BARE, dumps(error))]

    def _framed(self, data: bytes) -> SseEvent:
        lead, self._lead = self._lead, self._lead and _NEXT
        return lead, data


def assemble(events: Sequence[SseEvent]) -> Json:
    response: Json = {}
    candidate: Json = {}
    joiner = PartJoiner()
    for chunk in chunks_in(events):
        for each in (chunk.pop("candidates", None) or ())[:1]:
            joiner.add(each)
            _lay_over(candidate, each)
        response |= chunk
    if parts := joiner.whole():
        candidate["content"]["parts"] = parts
    return {"candidates": [candidate], **response} if candidate else response


def _lay_over(whole: Json, later: Json) -> None:
    for key, value in later.items():
        old: Any = whole.get(key)
        if isinstance(old, dict) and isinstance(value, dict):
            _lay_over(old, value)
        elif key in _GROWING and isinstance(old, list) and isinstance(value, list):
            old += [item for item in value if item not in old]
        elif value is not None:
            whole[key] = value


def _has_ending(chunk: Json) -> bool:
    finished = any(candidate.get("finishReason") for candidate in (chunk.get("candidates") or ())[:1])
    return finished or bool((chunk.get("promptFeedback") or {}).get("blockReason"))
