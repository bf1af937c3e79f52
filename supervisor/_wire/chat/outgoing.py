"""Writes a Chat Completions response."""

import secrets
import time
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from supervisor._wire.chat.calls import CallAssembler, is_custom
from supervisor._wire.chat.content import join_content
from supervisor._wire.checked import object_at
from supervisor._wire.fields import write_call
from supervisor._wire.finish import is_cut_short, read_finish
from supervisor._wire.served import Incoming, Renderer, Splicer
from supervisor._wire.text import dumps, json_object, loads, mend
from supervisor._wire.types import Done, Json, SseEvent
from supervisor.messages import Channel, ToolCall

_DONE: SseEvent = b"", b"[DONE]"
_FINISH = {"stop": "stop", "tool_calls": "tool_calls", "refusal": "content_filter"}
_REPEATED = ("role", "id", "type", "format", "model", "object", "system_fingerprint", "service_tier")
"""Text fields that each chunk repeats, and does not add to."""


def _choice(delta: Json, finish: str | None) -> Json:
    return {"index": 0, "delta": delta, "finish_reason": finish}


class ChatRenderer(Renderer):
    id_prefix, chunk_type = "chatcmpl", "chat.completion.chunk"
    choice = staticmethod(_choice)

    def __init__(self, model: str) -> None:
        super().__init__(model)
        self._head = {
            "id": f"{self.id_prefix}-{secrets.token_hex(12)}",
            "object": self.chunk_type,
            "created": int(time.time()),
            "model": model,
        }
        self._role: Json = {"role": "assistant"}

    def piece(self, channel: Channel, text: str) -> list[SseEvent]:
        return [self._chunk({"content" if channel == "text" else "reasoning_content": text})]

    def end(self, done: Done) -> list[SseEvent]:
        events = []
        for index, call in enumerate(done.message.tool_calls):
            events.append(self._chunk({"tool_calls": [{"index": index, **write_call(call)}]}))
        events.append(self._chunk({}, _FINISH.get(done.finish, "length")))
        if usage := done.usage:
            counts = {
                "prompt_tokens": usage.input_tokens,
                "completion_tokens": usage.output_tokens,
                "total_tokens": usage.input_tokens + usage.output_tokens,
                "prompt_tokens_details": {
                    "cached_tokens": usage.cached_tokens,
                    "cache_write_tokens": usage.cache_write_tokens,
                },
            }
            events.append((b"", dumps({**self._head, "choices": [], "usage": counts})))
        return [*events, _DONE]

    def _chunk(self, delta: Json, finish: str | None = None) -> SseEvent:
        role, self._role = self._role, {}
        return b"", dumps({**self._head, "choices": [self.choice(role | delta, finish)]})


class ChatSplicer(Splicer):
    choice = staticmethod(_choice)

    def __init__(self, request: Incoming) -> None:
        super().__init__(request)
        asked = object_at(request.body, "stream_options").get("include_usage")
        self._wants_usage = bool(asked) or not request.stream
        self._first: Json | None = None

    def rewrite(self, event: SseEvent) -> SseEvent | None:
        name, data = event
        unasked = not self._wants_usage and data.find(b'"prompt_tokens"') >= 0
        if (self._first is None and not unasked) or not data.startswith(b"{"):
            return event
        chunk = loads(data)
        if unasked and not chunk.get("choices"):
            return None  # Upstream is always asked for usage, and a client that did not ask expects a choice.
        if self._first is None:
            return event
        for choice in chunk.get("choices") or ():
            (choice.get("delta") or {}).pop("role", None)  # SDKs join every string of a delta.
        return name, dumps(chunk | self._first)

    def cut(self, sent: Sequence[SseEvent]) -> list[SseEvent]:
        first: Json = next((chunk for chunk in chunks_in(sent) if chunk.get("choices")), {})
        self._first = {key: first[key] for key in ("id", "created") if key in first}
        return []

    def close(self, sent: Sequence[SseEvent]) -> list[SseEvent]:
        if sent and sent[-1][1].startswith(_DONE[1]):
            return []
        last: Json = {}
        for chunk in chunks_in(sent[::-1]):
            if any(choice.get("finish_reason") for choice in chunk.get("choices") or ()):
                return [_DONE]
            last = last or chunk
        # The upstream hung up on a loop. Without a finish reason, SDKs would take the reply for whole.
        ending = last | {"choices": [self.choice({}, "length")]}
        return [(b"", dumps(ending)), _DONE]

    def fail(self, sent: Sequence[SseEvent], error: Json) -> list[SseEvent]:
        return [(b"", dumps(error))]


def assemble(events: Sequence[SseEvent]) -> Json:
    response: Json = {}
    choice: Json = {"index": 0}
    message: Json = {}
    calls, extras, contents = CallAssembler(), [], []
    for chunk in chunks_in(events):
        for part in chunk.pop("choices", None) or ():
            delta = part.pop("delta", None) or {}
            for fragment in delta.pop("tool_calls", None) or ():
                calls.add(fragment)
                extras.append(fragment)
            if (content := delta.pop("content", None)) is not None:
                contents.append(content)
            _grow(message, delta)
            _grow(choice, {"logprobs": part.pop("logprobs", None)})
            choice |= {key: value for key, value in part.items() if value not in (None, "")}
        response |= {key: value for key, value in chunk.items() if value not in (None, "")}
    response.pop("obfuscation", None)
    message = {
        "role": "assistant",
        "content": join_content(contents) if contents else None,
        **_joined(message),
    }
    if made := calls.calls(cut_short=False):
        reasons = (choice.get(key) for key in ("finish_reason", "native_finish_reason"))
        if not calls.last_arguments and any(is_cut_short(read_finish(str(each).lower())) for each in reasons):
            made[-1] = replace(made[-1], arguments="")  # As `{}`, they would pass for whole.
        unknown = {f["id"]: f for f in reversed(extras) if f.get("id")}
        message["content"] = message["content"] or None
        message["tool_calls"] = [_whole_call(call, unknown.get(call.id, {})) for call in made]
    choice = {"finish_reason": "tool_calls" if made else "stop", **_joined(choice), "message": message}
    return response | {"object": "chat.completion", "choices": [choice]}


def _whole_call(call: ToolCall, first: Json) -> Json:
    """A finished call, with any fields of the server's own from `first`, the fragment that began it."""
    own = write_call(call)
    if is_custom(first):
        written = json_object(call.arguments) or {"input": ""}
        own = {"id": call.id, "type": "custom", "custom": {"name": call.name, **written}}
    unknown = {key: value for key, value in first.items() if key != "index"}
    return unknown | own | (call.opaque or {})


def chunks_in(events: Sequence[SseEvent]) -> Iterator[Json]:
    return (loads(data) for _, data in events if data.startswith(b"{"))


class _Growing(list[str]):
    """The pieces of a streamed string, which `_joined` puts together."""


def _grow(whole: Json, delta: Json) -> None:
    """Add a delta as the SDKs do: strings and lists grow, and items with one `index` are one item."""
    for key, value in delta.items():
        old = whole.get(key)
        if old and value in ("", [], {}):
            continue  # A blank of another type must not take the place of what has come.
        if isinstance(value, str) and key not in _REPEATED:
            whole[key] = old = old if isinstance(old, _Growing) else _Growing()
            old.append(value)
        elif isinstance(value, dict):
            whole[key] = old = old if isinstance(old, dict) else {}
            _grow(old, value)
        elif isinstance(value, list):
            whole[key] = old = old if type(old) is list else []
            for item in value:
                if not isinstance(item, dict) or "index" not in item:
                    old.append(item)
                    continue
                if not (old and isinstance(old[-1], dict) and _same_item(old[-1], item)):
                    old.append({})
                _grow(old[-1], item)
        elif value is not None or key not in whole:
            whole[key] = value


def _same_item(old: Json, new: Json) -> bool:
    return old.get("index") == new["index"] and old.get("type") == new.get("type", old.get("type"))


def _joined(value: Any) -> Any:
    if isinstance(value, _Growing):
        return mend("".join(value))
    if isinstance(value, dict):
        return {key: _joined(item) for key, item in value.items()}
    return [_joined(item) for item in value] if isinstance(value, list) else value
