"""Writes a completion. Its stream is that of Chat Completions, with other choices."""

from collections.abc import Sequence

from supervisor._wire.chat.outgoing import ChatRenderer, ChatSplicer, chunks_in
from supervisor._wire.text import mend
from supervisor._wire.types import Json, SseEvent
from supervisor.messages import Channel


def _choice(delta: Json, finish: str | None) -> Json:
    return {"index": 0, "text": delta.get("content", ""), "logprobs": None, "finish_reason": finish}


class CompletionRenderer(ChatRenderer):
    id_prefix, chunk_type = "cmpl", "text_completion"
    choice = staticmethod(_choice)

    def piece(self, channel: Channel, text: str) -> list[SseEvent]:
        return super().piece(channel, text) if channel == "text" else []


class CompletionSplicer(ChatSplicer):
    choice = staticmethod(_choice)


def assemble(events: Sequence[SseEvent]) -> Json:
    response: Json = {}
    choice = _choice({}, "stop")
    texts: list[str] = []
    logprobs: Json = {}
    for chunk in chunks_in(events):
        for part in chunk.pop("choices", None) or ():
            texts.append(part.pop("text", None) or "")
            for key, values in (part.pop("logprobs", None) or {}).items():
                logprobs.setdefault(key, []).extend(values or ())
            choice |= {key: value for key, value in part.items() if value not in (None, "")}
        response |= {key: value for key, value in chunk.items() if value not in (None, "")}
    response.pop("obfuscation", None)
    return response | {"choices": [choice | {"text": mend("".join(texts)), "logprobs": logprobs or None}]}
