"""Reads a reply of /api/chat or /api/generate. One that is not streamed is a stream of one line."""

from typing import Any

from supervisor._wire.chat.calls import CallAssembler
from supervisor._wire.decoder import NO_REPLY, Decoder
from supervisor._wire.faults import stream_fault
from supervisor._wire.fields import count, string
from supervisor._wire.finish import is_cut_short, read_finish
from supervisor._wire.lines import LineParser
from supervisor._wire.text import Pieces, loads, mend
from supervisor._wire.thinking import ThinkingSplitter
from supervisor._wire.types import Delta, Done, Json
from supervisor.errors import ProviderError
from supervisor.messages import Part, Reasoning, Text, Usage


class OllamaDecoder(Decoder):
    parser = LineParser
    whole_starts = (b"<", b"[", b"{\n", b"{\r")  # A proxy may have indented the reply.

    def __init__(self, origin: str) -> None:
        super().__init__(origin)
        self._channels = {"text": Pieces(), "reasoning": Pieces()}
        self._thinking = ThinkingSplitter()
        self._calls = CallAssembler()
        self._call_count = 0
        self._usage: Usage | None = None
        self._has_image = False

    def _on_event(self, name: bytes, data: bytes) -> None:
        self._on_line(loads(data))
        if self._finish:
            self._complete()

    def _on_whole_reply(self, reply: Json) -> None:
        self._on_line(reply)

    def _on_line(self, line: Any) -> None:
        if line.get("error"):
            raise stream_fault(line)
        if message := line.get("message"):
            self._on_message(message)
        else:
            # Tags are not looked for, since a completion that begins with one must keep it.
            self._emit(Delta(string(line.get("thinking")), "reasoning"))
            self._emit(Delta(string(line.get("response"))))
            if line.get("image") or line.get("completed"):
                self._has_image = True
                self.chunks.append(Delta(""))
        if line.get("done"):
            self._finish = mend(string(line.get("done_reason"))) or "stop"
            sent, written = count(line, "prompt_eval_count"), count(line, "eval_count")
            self._usage = Usage(sent, written) if sent or written else None

    def _on_message(self, message: Json) -> None:
        self._emit(Delta(string(message.get("thinking")), "reasoning"))
        if content := string(message.get("content")):
            for delta in self._thinking.feed(content):
                self._emit(delta)
        for call in message.get("tool_calls") or ():  # Each comes whole.
            self.chunks.extend(self._calls.add({**call, "index": self._call_count}))
            self._call_count += 1

    def _emit(self, delta: Delta) -> None:
        if delta.text:
            text = self._channels[delta.channel].add(delta.text)
            self.chunks.append(delta if text is delta.text else Delta(text, delta.channel))

    def _done(self) -> Done:
        if not self._finish:
            raise ProviderError("truncated", NO_REPLY)
        for delta in self._thinking.flush():
            self._emit(delta)
        finish = read_finish(self._finish)
        parts: list[Part] = []
        if (reasoning := self._channels["reasoning"].text) or self._has_image:
            parts.append(Reasoning(reasoning, {"block": {"type": "image"}} if self._has_image else None))
        if text := self._channels["text"].text:
            parts.append(Text(text))
        return self._reply([*parts, *self._calls.calls(cut_short=is_cut_short(finish))], finish, self._usage)
