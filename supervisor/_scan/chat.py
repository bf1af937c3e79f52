"""Messages in OpenAI's and Anthropic's forms, as people really record them."""

import json
import math
import re
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec import Struct

from supervisor._scan.recording import BadRecord, Recording
from supervisor.messages import Image, Message, Part, Reasoning, Role, Text, ToolCall

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "human": "user",
    "assistant": "assistant",
    "model": "assistant",
    "tool": "tool",
    "function": "tool",
}
_FINISHES = {"max_tokens": "length", "content_filter": "refusal"}
_MILLISECONDS_FROM = 1e11
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d)?(?:\.\d+)?")


class _Function(Struct):
    name: str
    arguments: Any = None
    input: Any = None
    """A custom tool has this in place of `arguments`."""


class _Call(Struct):
    function: _Function | None = None
    id: str | int | None = None
    custom: _Function | None = None


class _Message(Struct):
    role: str
    content: Any = None
    reasoning_content: str | None = None
    reasoning: Any = None
    tool_calls: list[_Call] | None = None
    function_call: _Function | None = None
    tool_call_id: str | int | None = None
    is_error: bool | None = None
    timestamp: Any = None
    finish_reason: Any = None
    stop_reason: Any = None
    audio: dict[str, Any] | None = None
    refusal: str | None = None


class Chat:
    """Collects one conversation. Calls get ids of their own, since recorded ones may be missing or reused."""

    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.times: list[float] = []
        self.finishes: dict[int, str] = {}
        self._waiting: deque[tuple[object, str]] = deque()

    def add(self, given: object) -> None:
        try:
            raw = msgspec.convert(given, _Message)
        except msgspec.ValidationError as error:
            raise BadRecord(f"not a message: {error}") from None
        if (role := _ROLES.get(raw.role.lower())) is None:
            raise BadRecord(f"the role {raw.role[:40]!r} is not system, user, assistant or tool")
        blocks = _blocks(raw.content)
        time = _seconds(raw.timestamp)
        if role == "assistant":
            self._add_reply(raw, blocks, time)
        elif role == "tool":
            self._add_result(raw.tool_call_id, blocks, bool(raw.is_error), time)
        else:
            results = [block for block in blocks if block.get("type") == "tool_result"]
            for result in results:
                content = _blocks(result.get("content"))
                self._add_result(result.get("tool_use_id"), content, bool(result.get("is_error")), time)
            if (parts := _parts(blocks)) or not results:
                self._append(Message(role, parts), time)

    def recording(self, name: str | int, place: str, **fields: Any) -> Recording:
        times = tuple(self.times if any(self.times) else _tick_times(self.messages))
        return Recording(name, place, tuple(self.messages), times, finishes=self.finishes, **fields)

    def _add_reply(self, raw: _Message, blocks: list[dict[str, Any]], time: float | None) -> None:
        thoughts = (_string(block, "thinking") for block in blocks if block.get("type") == "thinking")
        thought = "".join(thoughts) or raw.reasoning_content or raw.reasoning
        parts: list[Part] = [Reasoning(thought)] if thought and isinstance(thought, str) else []
        parts += _parts(blocks or _blocks(raw.refusal or (raw.audio or {}).get("transcript")))
        if (finish := raw.finish_reason or raw.stop_reason) and isinstance(finish, str):
            self.finishes[len(self.messages)] = _FINISHES.get(finish, finish)
        calls = [
            _Call(_Function(_string(block, "name"), block.get("input")), block.get("id"))
            for block in blocks
            if block.get("type") == "tool_use"
        ]
        self._waiting.clear()
        for call in calls or raw.tool_calls or ([_Call(raw.function_call)] if raw.function_call else []):
            own_id = f"call_{len(self.messages)}_{len(self._waiting)}"
            self._waiting.append((call.id, own_id))
            function = _Function(call.custom.name, call.custom.input) if call.custom else call.function
            if function is None:
                raise BadRecord('a tool call has no "function"')
            arguments = function.arguments
            text = (arguments or "{}") if isinstance(arguments, str | None) else _json(arguments)
            parts.append(ToolCall(own_id, function.name, text))
        self._append(Message("assistant", tuple(parts)), time)

    def _add_result(
        self, given_id: object, blocks: list[dict[str, Any]], error: bool, time: float | None
    ) -> None:
        match = next((pair for pair in self._waiting if pair[0] == given_id), None)
        match = match or next((pair for pair in self._waiting if not given_id or not pair[0]), None)
        if match:
            self._waiting.remove(match)
        self._append(Message("tool", _parts(blocks), match[1] if match else None, error), time)

    def _append(self, message: Message, time: float | None) -> None:
        if time is not None and self.times and not self.times[-1]:
            self.times = [time] * len(self.times)  # or the first timestamp would look like decades of waiting
        last = self.times[-1] if self.times else 0.0
        self.messages.append(message)
        self.times.append(max(time or 0.0, last))


def _blocks(content: object) -> list[dict[str, Any]]:
    """Content as a list of typed blocks. Data that is no block, such as a tool's own JSON, becomes text."""
    if content is None:
        return []
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    if isinstance(content, dict) and content.get("type") == "text":
        return [content]
    if isinstance(content, list):
        blocks = [{"type": "text", "text": item} if isinstance(item, str) else item for item in content]
        if all(isinstance(block, dict) and ("type" in block or "text" in block) for block in blocks):
            return blocks
    return [{"type": "text", "text": _json(content)}]


def _parts(blocks: list[dict[str, Any]]) -> tuple[Part, ...]:
    parts: list[Part] = []
    for block in blocks:
        kind = block.get("type", "text")
        if kind in ("text", "input_text", "output_text", "refusal"):
            if text := _string(block, "refusal" if kind == "refusal" else "text"):
                parts.append(Text(text))
        elif kind not in ("thinking", "redacted_thinking", "tool_use", "tool_result"):
            parts.append(Image(_json(block)))  # an image, audio or a file: it is only ever compared
    return tuple(parts)


def _string(block: dict[str, Any], key: str) -> str:
    value = block.get(key)
    if not isinstance(value, str | None):
        raise BadRecord(f"a content part's {key!r} is not a string")
    return value or ""


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _seconds(stamp: object) -> float | None:
    """Read ISO 8601, or Unix seconds or milliseconds. Anything else counts as no timestamp."""
    with suppress(ValueError, OverflowError):
        if isinstance(stamp, str):
            moment = datetime.fromisoformat(stamp)
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        if isinstance(stamp, int | float) and math.isfinite(stamp):
            return stamp / 1000 if stamp > _MILLISECONDS_FROM else float(stamp)
    return None


def _tick_times(messages: Sequence[Message]) -> Iterator[float]:
    """Give the seconds since the start at each message of a recording that has no timestamps.

    A tick is a user message that equals the one before it but for a later date and time. A time in any
    other message may be that of anything, so it moves no clock.
    """
    elapsed, last = 0.0, None
    for message in messages:
        if message.role == "user":
            this = _split_moment(message.text)
            if this and last and this[0] == last[0]:
                elapsed += max(0.0, (this[1] - last[1]).total_seconds())
            last = this
        yield elapsed


def _split_moment(text: str) -> tuple[str, datetime] | None:
    """The text without its dates and times, and the first of those."""
    if found := _MOMENT.search(text):
        with suppress(ValueError):
            return _MOMENT.sub("", text), datetime.fromisoformat(found[0])
    return None
