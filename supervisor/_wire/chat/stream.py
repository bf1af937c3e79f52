"""Reads a Chat Completions reply, in any dialect, without being told which."""

from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from supervisor._wire.chat.calls import CallAssembler
from supervisor._wire.decoder import NO_REPLY, Decoder
from supervisor._wire.faults import stream_fault
from supervisor._wire.fields import string
from supervisor._wire.finish import is_cut_short, names_repetition, read_finish
from supervisor._wire.text import Pieces, json_object, loads, mend
from supervisor._wire.thinking import ThinkingSplitter
from supervisor._wire.types import Delta, Done
from supervisor._wire.usage import openai_usage
from supervisor.errors import ProviderError
from supervisor.messages import Part, Reasoning, Text, Usage

_FAILED = {"error", "abort", "aborted", "insufficient_system_resource"}
_CAUSES = ("stop_reason", "native_finish_reason")
"""Where a server gives its own word for why a reply ended, beside the `finish_reason`."""
_GROWING = ("text", "summary")


class _TextDelta(msgspec.Struct, forbid_unknown_fields=True):
    content: str


class _TextChoice(msgspec.Struct):
    delta: _TextDelta
    finish_reason: None = None
    error: None = None


class _TextChunk(msgspec.Struct):
    """A chunk that brings more text and nothing else, as nearly all do."""

    choices: tuple[_TextChoice]
    object: Literal["chat.completion.chunk"] = "chat.completion.chunk"
    usage: None = None
    error: None = None


_read_text_chunk = msgspec.json.Decoder(_TextChunk).decode


class ChatDecoder(Decoder):
    def __init__(self, origin: str) -> None:
        super().__init__(origin)
        self._channels = {"text": Pieces(), "reasoning": Pieces()}
        self._thinking = ThinkingSplitter()
        self._calls = CallAssembler()
        self._opaque: dict[str, Any] = {}
        self._details: list[dict[str, Any]] = []
        self._usage: Usage | None = None
        self._began = self._has_content = self._refused = False
        self._expects_text = False
        self._causes: set[str] = set()

    def _on_event(self, name: bytes, data: bytes) -> None:
        if self._expects_text and not name:
            try:
                text = _read_text_chunk(data).choices[0].delta.content
            except (ValueError, RecursionError):
                self._expects_text = False
            else:
                if text:
                    self.chunks.append(Delta(self._channels["text"].add(text)))
                return
        if data.startswith(b"[DONE]"):
            self._complete()
        elif not name or data.startswith(b"{"):
            self._on_chunk(loads(data), "delta")

    def _on_whole_reply(self, reply: dict[str, Any]) -> None:
        self._on_chunk(reply, "message")

    def _on_chunk(self, chunk: Any, key: str) -> None:
        if isinstance(chunk, list) or chunk.get("error") or chunk.get("object") == "error":
            raise stream_fault(chunk)
        if usage := chunk.get("usage"):
            self._on_usage(usage)
        for choice in chunk.get("choices") or ():
            self._began = True
            if choice.get("error"):
                raise stream_fault(choice)
            finish = mend(string(choice.get("finish_reason")))
            self._on_choice(choice, key, finish)
            if finish:
                self._on_finish(finish, choice)

    def _on_choice(self, choice: dict[str, Any], key: str, finish: str) -> None:
        if delta := choice.get(key):
            self._on_delta(delta, whole=key == "message", last=finish == "stop")

    def _on_finish(self, finish: str, choice: dict[str, Any]) -> None:
        self._causes.update(cause.lower() for key in _CAUSES if isinstance(cause := choice.get(key), str))
        if any(map(names_repetition, self._causes)):
            finish = "repetition"
        elif finish in _FAILED:
            raise ProviderError("server", f"the server gave up on the reply ({finish})")
        self._finish = finish

    def _on_usage(self, reported: Any) -> None:
        usage = openai_usage(reported)
        if usage.input_tokens or usage.output_tokens:
            self._usage = usage

    def _on_delta(self, delta: dict[str, Any], *, whole: bool, last: bool) -> None:
        content = delta.get("content")
        if len(delta) == 1 and isinstance(content, str):
            self._on_content(content)
            self._expects_text = self._thinking.is_past
            return
        self._on_reasoning(delta)
        google = (delta.get("extra_content") or {}).get("google") or {}
        if signature := google.get("thought_signature"):
            self._opaque["extra_content"] = {"google": {"thought_signature": signature}}
            self.chunks.append(Delta(""))
        # Gemini also flags an answer that only comes after thinking: a whole reply, or a stream's last part.
        is_thought = google.get("thought") and not (whole or last or signature or self._has_content)
        if isinstance(content, list):
            self._on_parts(content)
        elif is_thought and not string(content).lstrip().startswith("<"):
            self._emit(Delta(string(content), "reasoning"))
        else:
            self._on_content(string(content))
        if refusal := string(delta.get("refusal")):
            self._refused = True
            self._on_content(refusal)
        for position, fragment in enumerate(delta.get("tool_calls") or ()):
            self.chunks.extend(self._calls.add({**fragment, "index": position} if whole else fragment))
        if (function := delta.get("function_call")) and any(function.values()):
            self.chunks.extend(self._calls.add({"function": function}))

    def _on_content(self, text: str) -> None:
        if text:
            self._has_content = True
            for delta in self._thinking.feed(text):
                self._emit(delta)

    def _on_parts(self, parts: list[Any]) -> None:
        for part in parts:
            thinking = part.get("thinking") or []
            for piece in [{"text": thinking}] if isinstance(thinking, str) else thinking:
                self._emit(Delta(string(piece.get("text")), "reasoning"))
            self._on_content(string(part.get("text")))

    def _on_reasoning(self, delta: dict[str, Any]) -> None:
        """A server may send the same reasoning in several fields. It counts once."""
        details = delta.get("reasoning_details") or ()
        for detail in details:
            self._merge_detail(detail)
        for field in ("reasoning_content", "reasoning"):
            if (text := delta.get(field)) and isinstance(text, str):
                self._opaque["field"] = field
                self._emit(Delta(text, "reasoning"))
                return
        if details:
            if any(detail.get("signature") or detail.get("data") for detail in details):
                self.chunks.append(Delta(""))
            self._emit(Delta("".join(string(d.get(key)) for d in details for key in _GROWING), "reasoning"))

    def _merge_detail(self, detail: dict[str, Any]) -> None:
        """OpenRouter streams each block in pieces, and wants it back whole."""
        last = self._details[-1] if self._details else {}
        same_block = all(last.get(key) == detail.get(key) for key in ("type", "index"))
        if not (self._details and same_block) or last.get("signature") or "data" in detail:
            self._details.append(last := {})
        for key, value in detail.items():
            if key in _GROWING:
                last.setdefault(key, Pieces()).add(string(value))
            elif value or key not in last:
                last[key] = value

    def _emit(self, delta: Delta) -> None:
        if not delta.text:  # Empty content is a keep-alive, and must not hide a stall.
            return
        text = self._channels[delta.channel].add(delta.text)
        self.chunks.append(delta if text is delta.text else Delta(text, delta.channel))

    def _true_finish(self) -> str:
        if self._refused:
            return "refusal"
        # OpenRouter says `tool_calls` even when the limit cut a call. Arguments that are not JSON show that
        # for themselves, but any others would be run.
        if self._finish == "tool_calls" and "length" in map(read_finish, self._causes):
            arguments = self._calls.last_arguments
            if not arguments or json_object(arguments) is not None:
                return "length"
        return read_finish(self._finish)

    def _done(self) -> Done:
        if not (self._began or self._finish):
            raise ProviderError("truncated", NO_REPLY)
        for delta in self._thinking.flush():
            self._emit(delta)
        finish = self._true_finish()
        calls = self._calls.calls(cut_short=is_cut_short(finish))
        if self._details:
            self._opaque["reasoning_details"] = [
                {key: value.text if key in _GROWING else value for key, value in detail.items()}
                for detail in self._details
            ]
        if calls and not calls[0].opaque and (extra := self._opaque.pop("extra_content", None)):
            calls[0] = replace(calls[0], opaque={"extra_content": extra})
        parts: list[Part] = []
        if (reasoning := self._channels["reasoning"].text) or self._opaque:
            parts.append(Reasoning(reasoning, self._opaque or None))
        if text := self._channels["text"].text:
            parts.append(Text(text))
        return self._reply([*parts, *calls], finish, self._usage)
