"""Reads a Responses reply."""

from typing import Any

from supervisor._wire.decoder import NO_REPLY, Decoder
from supervisor._wire.faults import stream_fault
from supervisor._wire.fields import count, string
from supervisor._wire.responses.items import call_of, is_call, text_of
from supervisor._wire.text import Pieces, json_object, loads, mend
from supervisor._wire.types import Delta, Done, Json
from supervisor.errors import ProviderError
from supervisor.messages import Channel, Part, Reasoning, Text, Usage

_CHANNELS: dict[str, Channel] = {
    "response.output_text.delta": "text",
    "response.refusal.delta": "text",
    "response.reasoning_text.delta": "reasoning",
    "response.reasoning_summary_text.delta": "reasoning",
}
_ARGUMENTS = ("response.function_call_arguments.delta", "response.custom_tool_call_input.delta")
_INCOMPLETE = {"max_output_tokens": "length", "content_filter": "refusal"}


class ResponsesDecoder(Decoder):
    def __init__(self, origin: str) -> None:
        super().__init__(origin)
        self._channels = {"text": Pieces(), "reasoning": Pieces()}
        self._calls: dict[Any, int] = {}
        """Each call's position, by its item's index or id."""
        self._items: list[Json] = []
        self._usage: Usage | None = None
        self._refused = False

    def _on_event(self, name: bytes, data: bytes) -> None:
        if data.startswith(b"[DONE]"):
            return
        event = loads(data)
        kind = event.get("type") or name.decode()
        if channel := _CHANNELS.get(kind):
            self._refused |= kind == "response.refusal.delta"
            if text := string(event["delta"]):
                self.chunks.append(Delta(self._channels[channel].add(text), channel))
        elif kind in _ARGUMENTS:
            position = self._position(event.get("output_index", event.get("item_id")))
            self.chunks.append(Delta(mend(string(event["delta"])), "arguments", position))
        elif kind == "response.output_item.added":
            if is_call(item := event["item"]):
                position = self._position(event.get("output_index", item.get("id")))
                self.chunks.append(Delta("", "arguments", position))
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
            cached = count(usage.get("input_tokens_details"), "cached_tokens")
            self._usage = Usage(count(usage, "input_tokens"), count(usage, "output_tokens"), cached)
        self._finish = "stop"
        if reply.get("status") == "incomplete":
            reason = mend(string((reply.get("incomplete_details") or {}).get("reason"))) or "length"
            self._finish = _INCOMPLETE.get(reason, reason)

    def _position(self, key: Any) -> int:
        return self._calls.setdefault(key, len(self._calls))

    def _done(self) -> Done:
        finish, items = "refusal" if self._refused else self._finish or "stop", self._items
        calls = [call_of(item) for item in items if is_call(item)]
        if finish != "stop" and calls and json_object(calls[-1].arguments) is None:
            calls.pop()
        text, reasoning = (
            self._channels[channel].text or mend("".join(text_of(i) for i in items if i.get("type") == kind))
            for channel, kind in (("text", "message"), ("reasoning", "reasoning"))
        )
        plain = all(
            item.get("type") in ("message", "function_call")
            and not (item.get("phase") or item.get("namespace"))
            for item in items
        )
        parts: list[Part] = [] if plain and not reasoning else [Reasoning(reasoning, {"items": items})]
        if text:
            parts.append(Text(text))
        return self._reply([*parts, *calls], finish, self._usage)
