"""Writes a response of /api/chat or /api/generate."""

import time
from collections.abc import Sequence
from datetime import UTC, datetime

from supervisor._wire.ollama.messages import write_calls
from supervisor._wire.served import Renderer, Splicer
from supervisor._wire.text import dumps, loads, mend
from supervisor._wire.types import Done, Json, SseEvent
from supervisor.messages import Channel

_TEXTS = ("content", "response", "thinking")
_LISTS = ("tool_calls", "images", "logprobs")


class ChatRenderer(Renderer):
    def piece(self, channel: Channel, text: str) -> list[SseEvent]:
        return [_event(self.line(text) if channel == "text" else self.line("", thinking=text))]

    def end(self, done: Done) -> list[SseEvent]:
        calls = [self.line("", tool_calls=write_calls(done.message))] if done.message.tool_calls else []
        last = self.line("") | _ending("stop" if done.finish in ("stop", "tool_calls") else "length")
        elapsed = max(int((time.monotonic() - self._began) * 1e9), 1)  # Clients divide by it.
        last |= {"total_duration": elapsed, "eval_duration": elapsed}
        if usage := done.usage:
            last |= {"prompt_eval_count": usage.input_tokens, "eval_count": usage.output_tokens}
        return [*map(_event, calls), _event(last)]

    def only_line(self, reason: str) -> Json:
        """Return a whole response that has no reply in it."""
        return self.line("") | _ending(reason)

    def line(self, text: str, **more: object) -> Json:
        now = datetime.now(UTC).isoformat().replace("+00:00", "Z")
        return {"model": self._model, "created_at": now, **self._content(text, more), "done": False}

    def _content(self, text: str, more: Json) -> Json:
        return {"message": {"role": "assistant", "content": text, **more}}


class GenerateRenderer(ChatRenderer):
    def _content(self, text: str, more: Json) -> Json:
        return {"response": text, **more}


class LineSplicer(Splicer):
    """No line refers to another, so attempts simply follow each other."""

    def rewrite(self, event: SseEvent) -> SseEvent | None:
        return event

    def cut(self, sent: Sequence[SseEvent]) -> list[SseEvent]:
        return []

    def close(self, sent: Sequence[SseEvent]) -> list[SseEvent]:
        last: Json = loads(sent[-1][1]) if sent else {"done": True}
        if last.get("done"):
            return []
        # The upstream hung up on a loop, and clients wait for a line that says `done`.
        renderer = ChatRenderer if "message" in last else GenerateRenderer
        return [_event(renderer(last.get("model", "")).only_line("length"))]

    def fail(self, sent: Sequence[SseEvent], error: Json) -> list[SseEvent]:
        said = error["error"]  # The Go client cannot read anything but a string here.
        return [_event(error if isinstance(said, str) else {"error": dumps(said).decode()})]


def assemble(events: Sequence[SseEvent]) -> Json:
    lines = [loads(data) for _, data in events]
    messages = [line["message"] for line in lines if line.get("message")]
    return _joined(lines) | ({"message": _joined(messages)} if messages else {})


def _joined(pieces: Sequence[Json]) -> Json:
    """Texts and lists grow, and any other field has its last value."""
    whole = {key: value for piece in pieces for key, value in piece.items()}
    for key in whole.keys() & _TEXTS:
        whole[key] = mend("".join(piece.get(key) or "" for piece in pieces))
    for key in whole.keys() & _LISTS:
        whole[key] = [item for piece in pieces for item in piece.get(key) or ()] or whole[key]
    return whole


def _ending(reason: str) -> Json:
    return {"done": True, "done_reason": reason}


def _event(line: Json) -> SseEvent:
    return b"", dumps(line)
