"""Reads a Gemini reply. Its stream has no last event: it is over when the body is."""

from typing import Any

from supervisor._wire.decoder import NO_REPLY, Decoder
from supervisor._wire.faults import stream_fault
from supervisor._wire.fields import string
from supervisor._wire.finish import is_cut_short, read_finish
from supervisor._wire.gemini.calls import SIGNATURE, read_call
from supervisor._wire.gemini.parts import PartJoiner
from supervisor._wire.sse import MAX_EVENT_BYTES, EventParser
from supervisor._wire.text import dumps, loads, mend
from supervisor._wire.types import Done, Json, SseEvent
from supervisor._wire.usage import gemini_usage
from supervisor.errors import ProviderError
from supervisor.messages import Part, Reasoning, Text, ToolCall, Usage

_WITHHELD = (
    *("SAFETY", "RECITATION", "LANGUAGE", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MODEL_ARMOR"),
    *("IMAGE_SAFETY", "IMAGE_PROHIBITED_CONTENT", "IMAGE_RECITATION", "ESCALATION", "PUP_LIMITED_DISABLED"),
)
_FINISHES = {
    **dict.fromkeys(_WITHHELD, "refusal"),
    **dict.fromkeys(("UNEXPECTED_TOOL_CALL", "MALFORMED_RESPONSE"), "malformed_function_call"),
    "CONTINUATION": "length",
}


class _Parser(EventParser):
    """An error in mid-stream is not an event. It is bare JSON on several lines, up to the end of the body."""

    def __init__(self) -> None:
        super().__init__()
        self._last = b"\n"
        self._error = bytearray()

    def feed(self, data: bytes) -> list[SseEvent]:
        at = 0 if self._error else (self._last + data).find(b"\n{")
        if at < 0:
            self._last = data[-1:] or self._last
            return super().feed(data)
        self._error += data[at : at + MAX_EVENT_BYTES - len(self._error)]
        return super().feed(data[:at])

    def end(self) -> list[SseEvent]:
        error, self._error = bytes(self._error), bytearray()
        return [*super().end(), (b"error", error)] if error else super().end()


class GeminiDecoder(Decoder):
    """With `unique_ids`, a call that has no id gets a random one, and not one made from its content."""

    parser = _Parser

    def __init__(self, origin: str, *, unique_ids: bool = False) -> None:
        super().__init__(origin)
        self._unique_ids = unique_ids
        self._parts = PartJoiner()
        self._usage: Usage | None = None
        self._began = False

    def _on_event(self, name: bytes, data: bytes) -> None:
        if data.startswith(b"{"):
            self._on_whole_reply(loads(data))

    def _on_whole_reply(self, reply: Json) -> None:
        if reply.get("error"):
            raise stream_fault(reply)
        usage = gemini_usage(reply.get("usageMetadata"))
        if usage.input_tokens or usage.output_tokens:
            self._usage = usage
        if (reply.get("promptFeedback") or {}).get("blockReason"):
            self._finish = "refusal"
        for candidate in (reply.get("candidates") or ())[:1]:
            self._began = True
            deltas = self._parts.add(candidate)
            self.chunks += deltas
            if any(delta.text for delta in deltas):
                self._finish = None  # A reply that runs code may say STOP between its rounds.
            reason = mend(string(candidate.get("finishReason")))
            if reason not in ("", "FINISH_REASON_UNSPECIFIED"):
                self._finish = _FINISHES.get(reason) or read_finish(reason.lower())

    def _end_whole(self, body: bytes) -> None:
        """A server that ignores `alt=sse` sends its events as one array."""
        if not body.startswith(b"["):
            super()._end_whole(body)
            return
        events: list[Any] = loads(body)
        self._dispatch([(b"", dumps(event)) for event in events])
        self._complete()

    def _done(self) -> Done:
        if not (self._began or self._finish):
            raise ProviderError("truncated", NO_REPLY)
        finish = self._finish or "stop"
        parts: list[Part] = []
        calls: list[ToolCall] = []
        for part in self._parts.whole():
            signed = {SIGNATURE: part[SIGNATURE]} if part.get(SIGNATURE) else None
            if part.get("functionCall") is not None:
                if not (part is self._parts.open_call and is_cut_short(finish)):
                    calls.append(read_call(part, calls, unique=self._unique_ids))
                    parts.append(calls[-1])
            elif part.get("text") is None:  # Such as code that the server ran, or a picture.
                parts.append(
                    Reasoning("", {"items": [part]} if part.keys() - {SIGNATURE, "thought"} else signed)
                )
            elif part.get("thought"):
                parts.append(Reasoning(part["text"], signed))
            else:
                parts += [Text(part["text"])] if part["text"] else []
                parts += [Reasoning("", signed)] if signed else []
        return self._reply(parts, finish, self._usage)
