"""Reads a Responses reply."""

from typing import Any, Literal

import msgspec

from supervisor._wire.decoder import NO_REPLY, Decoder
from supervisor._wire.faults import stream_fault
from supervisor._wire.fields import program_caller, string
from supervisor._wire.finish import read_finish
from supervisor._wire.responses.items import call_of, client_calls, is_half_written, is_refusal, text_of
from supervisor._wire.text import Pieces, loads, mend
from supervisor._wire.types import Delta, Done, Json
from supervisor._wire.usage import openai_usage
from supervisor.errors import ProviderError
from supervisor.messages import Channel, Part, Reasoning, Text, Usage

_CHANNELS: dict[str, Channel] = {
    "response.output_text.delta": "text",
    "response.refusal.delta": "text",
    "response.reasoning_text.delta": "reasoning",
    "response.reasoning_summary_text.delta": "reasoning",
}
_ARGUMENTS = ("response.function_call_arguments.delta", "response.custom_tool_call_input.delta")


class _TextEvent(msgspec.Struct):
    """An event that brings more text, as nearly all do."""

    type: Literal["response.output_text.delta"]
    delta: str


_read_text_event = msgspec.json.Decoder(_TextEvent).decode


class ResponsesDecoder(Decoder):
    def __init__(self, origin: str) -> None:
        super().__init__(origin)
        self._channels = {"text": Pieces(), "reasoning": Pieces()}
        self._calls: dict[Any, int] = {}
        """Each call's position, by its item's index or id."""
        self._vendors: set[Any] = set()
        """The same keys, for the items that are not the client's calls."""
        self._items: list[Json] = []
        self._usage: Usage | None = None
        self._refused = False

    def _on_event(self, name: bytes, data: bytes) -> None:
        if name == b"response.output_text.delta":
            try:
                text = _read_text_event(data).delta
            except (ValueError, RecursionError):
                pass
            else:
                if text:
                    self.chunks.append(Delta(self._channels["text"].add(text)))
                return
        if data.startswith(b"[DONE]"):
            return
        event = loads(data)
        kind = event.get("type") or name.decode()
        if channel := _CHANNELS.get(kind):
            self._refused |= kind == "response.refusal.delta"
            if text := string(event["delta"]):
                self.chunks.append(Delta(self._channels[channel].add(text), channel))
        elif kind in _ARGUMENTS:
            key, text = event.get("output_index", event.get("item_id")), mend(string(event["delta"]))
            self.chunks.append(
                Delta("") if key in self._vendors else Delta(text, "arguments", self._position(key))
            )
        elif kind == "response.output_item.added":
            key = event.get("output_index", event["item"].get("id"))
            if client_calls([event["item"]]):
                self._vendors.discard(key)
                self.chunks.append(Delta("", "arguments", self._position(key)))
            elif key is not None:
                self._vendors.add(key)
        elif kind == "response.output_item.done":
            # Only this event has the whole of a reasoning item's encrypted content.
            self._items.append(event["item"])
            self.chunks.append(Delta(""))
        elif kind in ("response.completed", "response.incomplete", "response.failed"):
            self._on_whole_reply(event["response"] | {"status": kind.removeprefix("response.")})
            self._complete()
        elif kind == "error" or event.get("error"):
            raise stream_fault(event)
        elif kind.count(".") > 1:  # One of the vendor's own tools is at work.
            self.chunks.append(Delta(""))

    def _on_whole_reply(self, reply: dict[str, Any]) -> None:
        if reply.get("status") in ("failed", "cancelled"):
            raise stream_fault(reply if reply.get("error") else "the response failed")
        if not isinstance(reply.get("output"), list) and not self._items:
            raise ProviderError("truncated", NO_REPLY)
        if len(reply.get("output") or ()) > len(self._items):
            self._items = reply["output"]
        if isinstance(usage := reply.get("usage"), dict):
            self._usage = openai_usage(usage)
        self._finish = "stop"
        if reply.get("status") == "incomplete":
            self._finish = mend(string((reply.get("incomplete_details") or {}).get("reason"))) or "length"

    def _position(self, key: Any) -> int:
        return self._calls.setdefault(key, len(self._calls))

    def _done(self) -> Done:
        items = self._items
        finish = "refusal" if self._refused or any(map(is_refusal, items)) else read_finish(self._finish)
        calls = client_calls(items)
        if finish != "stop" and calls and is_half_written(calls[-1]):
            calls.pop()
        text, reasoning = (
            self._channels[channel].text or mend("".join(text_of(i) for i in items if i.get("type") == kind))
            for channel, kind in (("text", "message"), ("reasoning", "reasoning"))
        )
        plain = all(
            item.get("type") in ("message", "function_call")
            and not (item.get("phase") or item.get("namespace") or program_caller(item))
            for item in items
        )
        parts: list[Part] = [] if plain and not reasoning else [Reasoning(reasoning, {"items": items})]
        if text:
            parts.append(Text(text))
        return self._reply([*parts, *map(call_of, calls)], finish, self._usage)
