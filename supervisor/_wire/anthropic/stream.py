"""Reads a Messages reply."""

from typing import Any, Literal

import msgspec

from supervisor._wire.decoder import NO_REPLY, Decoder
from supervisor._wire.faults import stream_fault
from supervisor._wire.fields import program_caller, string
from supervisor._wire.finish import read_finish
from supervisor._wire.history import new_call_id
from supervisor._wire.text import Pieces, dumps, json_object, loads, mend
from supervisor._wire.thinking import ThinkingSplitter
from supervisor._wire.types import Delta, Done, Json
from supervisor._wire.usage import anthropic_usage, updated
from supervisor.errors import ProviderError
from supervisor.messages import Channel, Part, Reasoning, Text, ToolCall


class _TextDelta(msgspec.Struct):
    type: Literal["text_delta"]
    text: str


class _TextEvent(msgspec.Struct):
    """An event that brings more text, as nearly all do."""

    type: Literal["content_block_delta"]
    index: int
    delta: _TextDelta


_read_text_event = msgspec.json.Decoder(_TextEvent).decode


class _Block:
    def __init__(self, start: dict[str, Any], position: int) -> None:
        self.start = start
        self.kind = string(start["type"])
        self.position = position
        self.pieces = Pieces()
        self.signature = string(start.get("signature"))


class AnthropicDecoder(Decoder):
    """`binding` is the digest that `encode_request` gave, if it wrote the request."""

    def __init__(self, origin: str, binding: str = "") -> None:
        super().__init__(origin)
        self._binding = binding
        self._blocks: list[_Block] = []
        self._open: dict[Any, _Block] = {}
        self._calls = 0
        self._counts: Json = {}
        # Servers that copy this API may leave a model's <think> tags in the first text block.
        self._thinking = ThinkingSplitter()
        self._inline = Pieces()
        self._first_text: _Block | None = None
        self._expects_text = False

    def _on_event(self, name: bytes, data: bytes) -> None:
        if self._expects_text and name != b"ping":
            try:
                more = _read_text_event(data)
            except (ValueError, RecursionError):
                self._expects_text = False
            else:
                if (block := self._open[more.index]).kind == "text" and (text := more.delta.text):
                    self.chunks.append(Delta(block.pieces.add(text)))
                    return
        if name == b"ping" or data.startswith(b"[DONE]"):
            return
        event = loads(data)
        kind = event.get("type") or name.decode()
        if kind == "content_block_delta":
            self._on_delta(self._open[event["index"]], event["delta"])
        elif kind == "content_block_start":
            self._on_block(event["index"], event["content_block"])
        elif kind == "message_start":
            self._on_message(event["message"])
        elif kind == "message_delta":
            self._counts = updated(self._counts, event.get("usage"))
            self._on_stop_reason(event["delta"].get("stop_reason"))
        elif kind == "message_stop":
            self._complete()
        elif kind == "error" or event.get("error"):
            raise stream_fault(event)

    def _on_whole_reply(self, reply: dict[str, Any]) -> None:
        if not isinstance(reply.get("content"), list):
            raise ProviderError("truncated", NO_REPLY)
        self._on_message(reply)
        self._on_stop_reason(reply.get("stop_reason"))

    def _on_message(self, message: Json) -> None:
        """A stream's first event may hold blocks too, as when the vendor's code goes on to its next call."""
        for index, block in enumerate(message.get("content") or ()):
            self._on_block(index, block)
        self._counts = updated(self._counts, message.get("usage"))
        if self._calls:  # Otherwise a reason this early is a placeholder, and proves nothing.
            self._on_stop_reason(message.get("stop_reason"))

    def _on_stop_reason(self, reason: Any) -> None:
        if reason == "model_context_window_exceeded" and not self.tap:  # A gateway's client deals with it.
            raise ProviderError("context_overflow", "the model's context filled up during the reply")
        self._finish = mend(string(reason)) or self._finish

    def _on_block(self, index: Any, start: dict[str, Any]) -> None:
        block = self._open[index] = _Block(start, self._calls)
        self._blocks.append(block)
        if block.kind == "text":
            self._first_text = self._first_text or block
            if text := string(start.get("text")):
                self._on_text(block, text)
        elif block.kind == "thinking":
            self._emit(block.pieces, string(start.get("thinking")), "reasoning")
        elif block.kind == "tool_use":
            self._calls += 1
            self.chunks.append(Delta("", "arguments", block.position))
        else:
            self.chunks.append(Delta(""))

    def _on_delta(self, block: _Block, delta: dict[str, Any]) -> None:
        if all(value == "" for key, value in delta.items() if key != "type"):
            return  # Empty content is a keep-alive, and must not hide a stall.
        kind = delta.get("type")
        if kind == "text_delta" and block.kind == "text":
            self._on_text(block, string(delta["text"]))
            self._expects_text = self._thinking.is_past
        elif kind == "thinking_delta" and block.kind == "thinking":
            self._emit(block.pieces, string(delta["thinking"]), "reasoning")
        elif kind == "input_json_delta" and block.kind == "tool_use":
            text = block.pieces.add(string(delta["partial_json"]))
            self.chunks.append(Delta(text, "arguments", block.position))
        elif kind in ("text_delta", "thinking_delta") and block.kind in ("text", "thinking", "tool_use"):
            raise ValueError(f"a {kind} in a {block.kind} block")
        else:
            if kind == "signature_delta":
                block.signature += string(delta["signature"])
            elif kind == "input_json_delta" and block.kind not in ("text", "thinking"):
                block.pieces.add(string(delta["partial_json"]))
            self.chunks.append(Delta(""))

    def _on_text(self, block: _Block, text: str) -> None:
        if block is self._first_text:
            self._sort(self._thinking.feed(text))
        else:
            self._sort(self._thinking.flush())
            self._emit(block.pieces, text, "text")

    def _sort(self, deltas: list[Delta]) -> None:
        for delta in deltas:
            assert self._first_text
            pieces = self._first_text.pieces if delta.channel == "text" else self._inline
            self._emit(pieces, delta.text, delta.channel)

    def _emit(self, pieces: Pieces, text: str, channel: Channel) -> None:
        self.chunks.append(Delta(pieces.add(text), channel))

    def _done(self) -> Done:
        self._sort(self._thinking.flush())
        finish = read_finish(self._finish)
        parts: list[Part] = []
        for block in self._blocks:
            if block is self._first_text and self._inline.text:
                parts.append(Reasoning(self._inline.text))
            if part := self._part(block, cut_short=finish != "stop" and block is self._blocks[-1]):
                parts.append(part)
        usage = anthropic_usage(self._counts)
        return self._reply(parts, finish, usage if usage.input_tokens or usage.output_tokens else None)

    def _part(self, block: _Block, *, cut_short: bool) -> Part | None:
        text, start = block.pieces.text, block.start
        if block.kind == "text":
            return Text(text) if text else None
        if block.kind == "thinking":
            return Reasoning(text, {"signature": block.signature, "binding": self._binding})
        if block.kind == "redacted_thinking":
            return Reasoning("", {"block": start, "binding": self._binding})
        if block.kind != "tool_use":  # The vendor's own tools ran there, and their blocks must go back.
            return Reasoning("", {"block": {**start, "input": json_object(text) or {}} if text else start})
        if not text and start.get("input"):
            text = dumps(start["input"]).decode()
            self.chunks.append(Delta(text, "arguments", block.position))
        if cut_short and json_object(text) is None:
            return None
        call_id = mend(string(start.get("id"))) or new_call_id()
        return ToolCall(call_id, mend(string(start["name"])), text or "{}", program_caller(start))
