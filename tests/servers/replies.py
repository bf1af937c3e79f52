"""Scripted replies, and their events in each API."""

import asyncio
import itertools
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

Api = Literal["openai", "anthropic", "responses", "ollama", "ollama-generate", "completions"]
Fault = Literal["error", "end", "cut", "stall"]
APIS: tuple[Api, ...] = ("openai", "anthropic", "responses")
"""Those that the tests of every API run on."""
FAULTS: tuple[Fault, ...] = ("error", "end", "cut", "stall")
_LOOP_LIMIT = 200_000  # Chunks. A client that never leaves fails its test, and does not hang it.


@dataclass(frozen=True)
class Call:
    """`arguments` may be text, to send invalid JSON. Without an `id` it gets one in the API's style."""

    name: str
    arguments: Mapping[str, Any] | str = field(default_factory=dict)
    id: str | None = None
    namespace: str | None = None


@dataclass(frozen=True)
class Reply:
    """A streamed reply, `size` characters a chunk and `delay` seconds apart.

    `loop` repeats for ever at the end of `loop_in`; for `arguments`, that is the last call's. After `at`
    events, `fault` strikes: an `error` inside the 200, a clean `end`, a `cut` socket, or a `stall` with
    keep-alives. With a `gate`, the events after the first `at` wait for it to be set. `finish` is sent as
    given, in place of the usual reason.
    """

    text: str = ""
    reasoning: str = ""
    calls: Sequence[Call] = ()
    loop: str = ""
    loop_in: Literal["text", "reasoning", "arguments"] = "text"
    finish: str | None = None
    usage: tuple[int, int] = (11, 7)
    size: int = 4
    delay: float = 0.0
    fault: Fault | None = None
    at: int = 0
    gate: asyncio.Event | None = None

    def failing(self, fault: Fault, at: int) -> "Reply":
        return replace(self, fault=fault, at=at)

    def positions(self, api: Api) -> range:
        """Every `at` that spoils this reply. After the event with the finish reason, a reply is whole."""
        assert not self.loop
        after_finish = {"openai": 2, "anthropic": 1, "responses": 0}[api]
        return range(len(list(self.events(api))) - after_finish)

    def events(self, api: Api, serial: int = 0) -> Iterator[bytes]:
        writers = {"openai": _openai_events, "anthropic": _anthropic_events, "responses": _responses_events}
        writers |= {
            "ollama": _chat_lines,
            "ollama-generate": _generate_lines,
            "completions": _completion_events,
        }
        return writers[api](self, serial)

    def pieces(self, text: str, channel: str | None) -> Iterator[str]:
        yield from (text[i : i + self.size] for i in range(0, len(text), self.size))
        if self.loop and self.loop_in == channel:
            yield from itertools.islice(itertools.cycle(self.pieces(self.loop, None)), _LOOP_LIMIT)

    def arguments(self, index: int) -> Iterator[str]:
        given = self.calls[index].arguments
        text = given if isinstance(given, str) else json.dumps(given)
        return self.pieces(text, "arguments" if index == len(self.calls) - 1 else None)


@dataclass(frozen=True)
class Raw:
    """Any response. `body` is bytes, text, or a value for JSON. Status 0 hangs up without answering."""

    status: int
    body: Any = b""
    headers: Mapping[str, str] = field(default_factory=dict)


def data_line(payload: Any) -> bytes:
    return f"data: {json.dumps(payload)}\n\n".encode()


def named_event(name: str, **fields: Any) -> bytes:
    return f"event: {name}\n".encode() + data_line({"type": name, **fields})


def _openai_events(reply: Reply, serial: int) -> Iterator[bytes]:
    head = {
        "id": f"chatcmpl-{serial}",
        "object": "chat.completion.chunk",
        "created": 1,
        "model": "test-model",
    }

    def chunk(finish: str | None = None, **delta: Any) -> bytes:
        return data_line({**head, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})

    yield chunk(role="assistant", content="")
    yield from (chunk(reasoning_content=piece) for piece in reply.pieces(reply.reasoning, "reasoning"))
    yield from (chunk(content=piece) for piece in reply.pieces(reply.text, "text"))
    for index, call in enumerate(reply.calls):
        opening = {"index": index, "id": call.id or f"call_{serial}_{index}", "type": "function"}
        yield chunk(tool_calls=[{**opening, "function": {"name": call.name, "arguments": ""}}])
        for piece in reply.arguments(index):
            yield chunk(tool_calls=[{"index": index, "function": {"arguments": piece}}])
    yield chunk(reply.finish or ("tool_calls" if reply.calls else "stop"))
    sent, written = reply.usage
    usage = {"prompt_tokens": sent, "completion_tokens": written, "total_tokens": sent + written}
    yield data_line({**head, "choices": [], "usage": usage})
    yield b"data: [DONE]\n\n"


def _anthropic_events(reply: Reply, serial: int) -> Iterator[bytes]:
    indexes = itertools.count()

    def block(start: dict, kind: str, key: str, pieces: Iterator[str], *last: dict) -> Iterator[bytes]:
        index = next(indexes)
        yield named_event("content_block_start", index=index, content_block=start)
        for delta in itertools.chain(({"type": kind, key: piece} for piece in pieces), last):
            yield named_event("content_block_delta", index=index, delta=delta)
        yield named_event("content_block_stop", index=index)

    sent, written = reply.usage
    message = {"id": f"msg_{serial}", "type": "message", "role": "assistant", "model": "test-model"}
    usage = {"input_tokens": sent, "output_tokens": 1}
    yield named_event(
        "message_start", message={**message, "content": [], "stop_reason": None, "usage": usage}
    )
    looping = reply.loop and reply.loop_in
    if reply.reasoning or looping == "reasoning":
        start = {"type": "thinking", "thinking": "", "signature": ""}
        signature = {"type": "signature_delta", "signature": f"signature-{serial}"}
        yield from block(
            start, "thinking_delta", "thinking", reply.pieces(reply.reasoning, "reasoning"), signature
        )
    if reply.text or looping == "text":
        yield from block({"type": "text", "text": ""}, "text_delta", "text", reply.pieces(reply.text, "text"))
    for index, call in enumerate(reply.calls):
        start = {
            "type": "tool_use",
            "id": call.id or f"toolu_{serial}_{index}",
            "name": call.name,
            "input": {},
        }
        yield from block(start, "input_json_delta", "partial_json", reply.arguments(index))
    finish = reply.finish or ("tool_use" if reply.calls else "end_turn")
    yield named_event("message_delta", delta={"stop_reason": finish}, usage={"output_tokens": written})
    yield named_event("message_stop")


def _responses_events(reply: Reply, serial: int) -> Iterator[bytes]:
    numbers, output = itertools.count(), []

    def event(name: str, **fields: Any) -> bytes:
        return named_event(f"response.{name}", sequence_number=next(numbers), **fields)

    def item(start: dict, kind: str, pieces: Iterator[str], whole: Callable[[str], dict], part=None):
        place = {"item_id": start["id"], "output_index": len(output)}
        yield event("output_item.added", output_index=len(output), item=start)
        if part:
            name, index, empty = part
            place[index] = 0
            yield event(f"{name}.added", **place, part=empty)
        text = ""
        for piece in pieces:
            text += piece
            yield event(f"{kind}.delta", **place, delta=piece, logprobs=[])
        yield event(f"{kind}.done", **place, **{"text" if part else "arguments": text}, logprobs=[])
        if part:
            yield event(f"{name}.done", **place, part=empty | {"text": text})
        output.append(start | whole(text) | {"status": "completed"})
        yield event("output_item.done", output_index=len(output) - 1, item=output[-1])

    head = {"id": f"resp_{serial}", "object": "response", "created_at": 1, "model": "test-model"}
    yield event("created", response=head | {"status": "in_progress", "output": []})
    looping = reply.loop and reply.loop_in
    if reply.reasoning or looping == "reasoning":
        summary = {"type": "summary_text", "text": ""}
        yield from item(
            {"id": f"rs_{serial}", "type": "reasoning", "summary": []},
            "reasoning_summary_text",
            reply.pieces(reply.reasoning, "reasoning"),
            lambda text: {"summary": [summary | {"text": text}], "encrypted_content": f"signature-{serial}"},
            ("reasoning_summary_part", "summary_index", summary),
        )
    if reply.text or looping == "text":
        content = {"type": "output_text", "text": "", "annotations": []}
        yield from item(
            {"id": f"msg_{serial}", "type": "message", "role": "assistant", "content": []},
            "output_text",
            reply.pieces(reply.text, "text"),
            lambda text: {"content": [content | {"text": text}]},
            ("content_part", "content_index", content),
        )
    for index, call in enumerate(reply.calls):
        ids = {"id": f"fc_{serial}_{index}", "call_id": call.id or f"call_{serial}_{index}"}
        start = {**ids, "type": "function_call", "name": call.name, "arguments": ""}
        start |= {"namespace": call.namespace} if call.namespace else {}
        yield from item(
            start, "function_call_arguments", reply.arguments(index), lambda text: {"arguments": text}
        )
    sent, written = reply.usage
    usage = {"input_tokens": sent, "output_tokens": written, "total_tokens": sent + written}
    ending = {"status": "incomplete", "incomplete_details": {"reason": reply.finish}} if reply.finish else {}
    response = {**head, "status": "completed", "output": output, "usage": usage, **ending}
    yield event(response["status"], response=response)


def json_line(**fields: Any) -> bytes:
    return f"{json.dumps(fields)}\n".encode()


def _chat_lines(reply: Reply, serial: int) -> Iterator[bytes]:
    """A call whose `id` is empty has none, as from an old Ollama."""

    def content(text: str = "", **more: Any) -> dict[str, Any]:
        return {"message": {"role": "assistant", "content": text, **more}}

    calls = [
        {"function": {"index": index, "name": call.name, "arguments": call.arguments}}
        | ({} if call.id == "" else {"id": call.id or f"call_{serial}_{index}"})
        for index, call in enumerate(reply.calls)
    ]
    return _ollama_lines(reply, content, [content(tool_calls=[call]) for call in calls], {})


def _generate_lines(reply: Reply, serial: int) -> Iterator[bytes]:
    return _ollama_lines(reply, lambda text="", **more: {"response": text, **more}, [], {"context": [serial]})


def _ollama_lines(reply: Reply, content: Callable[..., Any], calls: list[Any], last: Any) -> Iterator[bytes]:
    head = {"model": "test-model", "created_at": "2027-01-01T00:00:00Z"}
    thoughts = (content(thinking=piece) for piece in reply.pieces(reply.reasoning, "reasoning"))
    for fields in itertools.chain(thoughts, map(content, reply.pieces(reply.text, "text")), calls):
        yield json_line(**head, **fields, done=False)
    counts = dict(zip(("prompt_eval_count", "eval_count"), reply.usage, strict=True))
    yield json_line(**head, **content(), done=True, done_reason=reply.finish or "stop", **counts, **last)


def _completion_events(reply: Reply, serial: int) -> Iterator[bytes]:
    head = {"id": f"cmpl-{serial}", "object": "text_completion", "created": 1, "model": "test-model"}

    def chunk(text: str, finish: str | None = None) -> bytes:
        logprobs = {"tokens": [text], "token_logprobs": [-0.5]} if text else None
        choice = {"index": 0, "text": text, "logprobs": logprobs, "finish_reason": finish}
        return data_line({**head, "choices": [choice]})

    yield from map(chunk, reply.pieces(reply.text, "text"))
    yield chunk("", reply.finish or "stop")
    sent, written = reply.usage
    usage = {"prompt_tokens": sent, "completion_tokens": written, "total_tokens": sent + written}
    yield data_line({**head, "choices": [], "usage": usage})
    yield b"data: [DONE]\n\n"
