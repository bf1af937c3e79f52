"""Writes a Messages response."""

import secrets
from collections.abc import Sequence

from supervisor._wire.fields import named, payloads
from supervisor._wire.history import object_arguments
from supervisor._wire.served import OURS, Incoming, Renderer, Splicer
from supervisor._wire.text import json_object, loads, mend
from supervisor._wire.types import Done, Json, SseEvent
from supervisor.messages import Channel, Usage

_STOP = {"stop": "end_turn", "tool_calls": "tool_use", "refusal": "refusal"}


class MessagesRenderer(Renderer):
    def __init__(self, model: str) -> None:
        super().__init__(model)
        self._index = -1
        self._open: str | None = None

    def piece(self, channel: Channel, text: str) -> list[SseEvent]:
        kind = "text" if channel == "text" else "thinking"
        block = {"type": kind, kind: ""} | ({"signature": ""} if kind == "thinking" else {})
        opening = [] if self._open == kind else self._start(block)
        return [*opening, _delta(self._index, {"type": f"{kind}_delta", kind: text})]

    def end(self, done: Done) -> list[SseEvent]:
        events = []
        for call in done.message.tool_calls:
            events += self._start({"type": "tool_use", "id": call.id, "name": call.name, "input": {}})
            # The field can only hold an object, and the client's own validation will report this one.
            delta = {"type": "input_json_delta", "partial_json": object_arguments(call)}
            events.append(_delta(self._index, delta))
        usage = done.usage or Usage()
        counts = {
            "input_tokens": usage.input_tokens - usage.cached_tokens,
            "cache_read_input_tokens": usage.cached_tokens,
            "output_tokens": usage.output_tokens,
        }
        stop = {"stop_reason": _STOP.get(done.finish, "max_tokens"), "stop_sequence": None}
        ending = named({"type": "message_delta", "delta": stop, "usage": counts})
        return [*events, *self._finish_block(), ending, named({"type": "message_stop"})]

    def _start(self, block: Json) -> list[SseEvent]:
        events = self._finish_block()
        self._index, self._open = self._index + 1, block["type"]
        return [*events, named({"type": "content_block_start", "index": self._index, "content_block": block})]

    def _finish_block(self) -> list[SseEvent]:
        """Close the open block. Before the first block, start the message instead."""
        if self._open:
            return _closing(self._index, self._open)
        message: Json = {
            "id": f"msg_{secrets.token_hex(12)}",
            "type": "message",
            "role": "assistant",
            "model": self._model,
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
            "usage": {"input_tokens": 0, "output_tokens": 0},
        }
        return [named({"type": "message_start", "message": message})]


class MessagesSplicer(Splicer):
    def __init__(self, request: Incoming) -> None:
        super().__init__(request)
        self._offset: int | None = None
        self._usage: Json = {}
        self._signed: set[int] = set()

    def rewrite(self, event: SseEvent) -> SseEvent | None:
        name, data = event
        to_sign = self.signing and (b"signature" in data or b"redacted_thinking" in data)
        if not data.startswith(b"{"):
            return None
        if name and self._offset is None and not to_sign:
            return event
        payload = loads(data)
        payload.setdefault("type", name.decode())
        if self._offset is not None:
            if payload["type"] == "message_start":
                self._usage = payload["message"].get("usage") or {}
                return None
            if payload["type"] == "message_delta":
                payload["usage"] = self._usage | {k: v for k, v in (payload.get("usage") or {}).items() if v}
                payload["usage"].setdefault("output_tokens", 0)
            if "index" in payload:
                payload["index"] += self._offset
        if to_sign and "index" in payload:
            self._sign(payload.get("delta") or payload.get("content_block") or {}, payload["index"])
        return named(payload)

    def cut(self, sent: Sequence[SseEvent]) -> list[SseEvent]:
        index, kind = -1, None
        for payload in payloads(sent):
            if payload["type"] == "content_block_start":
                index, kind = payload["index"], payload["content_block"]["type"]
            elif payload["type"] == "content_block_stop":
                kind = None
        self._offset = index + 1
        return _closing(index, kind) if kind else []

    def close(self, sent: Sequence[SseEvent]) -> list[SseEvent]:
        return [] if sent and sent[-1][0] == b"message_stop" else [named({"type": "message_stop"})]

    def fail(self, sent: Sequence[SseEvent], error: Json) -> list[SseEvent]:
        return [named(error | {"type": "error"})]

    def _sign(self, part: Json, index: int) -> None:
        key = "data" if part.get("type") == "redacted_thinking" else "signature"
        if part.get(key) and index not in self._signed:
            self._signed.add(index)
            part[key] = OURS + part[key].removeprefix(OURS)


def assemble(events: Sequence[SseEvent]) -> Json:
    message: Json = {}
    blocks: dict[int, Json] = {}
    pieces: dict[tuple[int, str], list[str]] = {}
    for payload in payloads(events):
        kind, delta = payload.pop("type"), payload.pop("delta", None) or {}
        if kind == "message_start":
            message = payload["message"]
        elif kind == "content_block_start":
            blocks[payload["index"]] = payload["content_block"]
        elif kind == "message_delta":
            usage = payload.pop("usage", None) or {}
            counts = {key: value for key, value in usage.items() if value is not None}
            message |= delta | payload | {"usage": (message.get("usage") or {}) | counts}
        elif delta.get("type") == "citations_delta":
            block = blocks[payload["index"]]
            block["citations"] = [*(block.get("citations") or ()), delta["citation"]]
        elif kind == "content_block_delta":
            for key, value in delta.items():
                if key != "type" and isinstance(value, str):
                    pieces.setdefault((payload["index"], key), []).append(value)
    for (index, key), parts in pieces.items():
        if key == "partial_json":
            blocks[index]["input"] = json_object("".join(parts)) or {}
        else:
            blocks[index][key] = mend((blocks[index].get(key) or "") + "".join(parts))
    return message | {"content": list(blocks.values())}


def _delta(index: int, delta: Json) -> SseEvent:
    return named({"type": "content_block_delta", "index": index, "delta": delta})


def _closing(index: int, kind: str | None) -> list[SseEvent]:
    signature = [_delta(index, {"type": "signature_delta", "signature": OURS})] if kind == "thinking" else []
    return [*signature, named({"type": "content_block_stop", "index": index})]
