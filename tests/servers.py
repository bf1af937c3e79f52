"""A real HTTP server on loopback that speaks Chat Completions and Anthropic Messages from a script.

    script = [
        Raw(429, {"error": {"message": "Slow down"}}, {"retry-after": "1"}),
        Reply("Let me look.", calls=[Call("read", {"path": "a.txt"})]),
        Reply("Half an answer", fault="cut", at=2),
        Reply("Well, ", loop="I am stuck. "),       # goes on until the client leaves
        "Done.",                                    # short for Reply("Done.")
    ]
    async with serve(*script) as server:
        provider = server.provider("openai")        # or "anthropic", or your own with server.url + "/v1"
        ...
        first = server.requests[0]
        first.body, first.headers, first.rejected
        await first.ended.wait()
        first.disconnected_at                       # time.monotonic(), or None if the client stayed

Each valid request takes the next step, and the last step repeats. A step may also be a function from the
`Received` request to a step. An invalid history takes no step: it gets a 400, as from the real API, and
`serve` fails on exit unless it was given `allow_rejections=True`.

To move a fault through a stream:

    for at in reply.positions("anthropic"):
        async with serve(reply.failing("error", at)) as server: ...
"""

import asyncio
import itertools
import json
import re
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from supervisor.providers import Anthropic, OpenAI

Api = Literal["openai", "anthropic"]
Fault = Literal["error", "end", "cut", "stall"]
APIS: tuple[Api, ...] = ("openai", "anthropic")
FAULTS: tuple[Fault, ...] = ("error", "end", "cut", "stall")
_ROUTES: dict[str, Api] = {"/v1/chat/completions": "openai", "/v1/messages": "anthropic"}
_LOOP_LIMIT = 200_000  # Chunks. A client that never leaves fails its test, and does not hang it.


@dataclass(frozen=True)
class Call:
    """`arguments` may be text, to send invalid JSON. Without an `id` it gets one in the API's style."""

    name: str
    arguments: Mapping[str, Any] | str = field(default_factory=dict)
    id: str | None = None


@dataclass(frozen=True)
class Reply:
    """A streamed reply, `size` characters a chunk and `delay` seconds apart.

    `loop` repeats for ever at the end of `loop_in`; for `arguments`, that is the last call's. After `at`
    events, `fault` strikes: an `error` inside the 200, a clean `end`, a `cut` socket, or a `stall` with
    keep-alives. `finish` is sent as given, in place of the usual reason.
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

    def failing(self, fault: Fault, at: int) -> "Reply":
        return replace(self, fault=fault, at=at)

    def positions(self, api: Api) -> range:
        """Every `at` that spoils this reply. After the event with the finish reason, a reply is whole."""
        assert not self.loop
        after_finish = 2 if api == "openai" else 1
        return range(len(list(self.events(api))) - after_finish)

    def events(self, api: Api, serial: int = 0) -> Iterator[bytes]:
        return _openai_events(self, serial) if api == "openai" else _anthropic_events(self, serial)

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


@dataclass
class Received:
    """One request. `connection` counts the server's connections from 0, and `sent` the events written."""

    api: Api | None
    path: str
    headers: dict[str, str]
    raw: bytes
    body: Any
    connection: int
    rejected: str | None = None
    sent: int = 0
    disconnected_at: float | None = None
    ended: asyncio.Event = field(default_factory=asyncio.Event)


Step = Reply | Raw | str | Callable[[Received], Reply | Raw | str]


class Server:
    def __init__(self, script: Sequence[Step]) -> None:
        self.url = ""
        self.requests: list[Received] = []
        self._script = script
        self._steps = itertools.count()
        self._connections = itertools.count()
        self._signed: dict[str, tuple[str, Any]] = {}
        self._tasks: set[asyncio.Task] = set()
        self._providers: list[OpenAI | Anthropic] = []

    def provider(self, api: Api, model: str = "test-model", **settings: Any) -> OpenAI | Anthropic:
        """A provider for this server, which is closed with it."""
        kind = OpenAI if api == "openai" else Anthropic
        self._providers.append(kind(model, base_url=f"{self.url}/v1", **settings))
        return self._providers[-1]

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.create_task(self._converse(reader, writer, next(self._connections)))
        task.add_done_callback(lambda _: writer.transport.abort())
        self._tasks.add(task)

    async def _converse(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, number: int
    ) -> None:
        with suppress(ConnectionError, asyncio.IncompleteReadError):
            while True:
                start, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
                headers = {k.lower(): v.strip() for k, _, v in (line.partition(":") for line in lines)}
                raw = await reader.readexactly(int(headers.get("content-length", 0)))
                path = start.split()[1]
                api = next((api for end, api in _ROUTES.items() if path.split("?")[0].endswith(end)), None)
                request = Received(api, path, headers, raw, json.loads(raw or "null"), number)
                self.requests.append(request)
                if not await self._attend(request, reader, writer):
                    writer.close()
                    await writer.wait_closed()
                    return

    async def _attend(
        self, request: Received, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> bool:
        """Answer, while watching for the client to leave. Says whether the connection lives on."""

        async def watch() -> None:
            with suppress(ConnectionError):
                await reader.read(1)

        answering, leaving = asyncio.create_task(self._answer(request, writer)), asyncio.create_task(watch())
        try:
            await asyncio.wait([answering, leaving], return_when=asyncio.FIRST_COMPLETED)
            if not answering.done() or isinstance(answering.exception(), ConnectionError):
                request.disconnected_at = time.monotonic()
                return False
        finally:
            answering.cancel()
            leaving.cancel()
            await asyncio.gather(answering, leaving, return_exceptions=True)
            request.ended.set()
        # The last bytes go only once the watcher has stopped, or it could eat the next request.
        writer.write(answering.result())
        return bool(answering.result())

    async def _answer(self, request: Received, writer: asyncio.StreamWriter) -> bytes:
        """Returns the response's last bytes, or none to hang up."""
        api = request.api
        if api is None:
            return _whole(Raw(404, {"error": {"message": "No such route"}}))
        try:
            _check_openai(request.body) if api == "openai" else _check_anthropic(request.body, self._signed)
        except _Invalid as error:
            request.rejected = str(error)
            said = {"type": "invalid_request_error", "message": request.rejected}
            return _whole(Raw(400, {"type": "error", "error": said}))
        serial = next(self._steps)
        step = self._script[min(serial, len(self._script) - 1)]
        step = step(request) if callable(step) else step
        if isinstance(step, Raw):
            return _whole(step) if step.status else b""
        reply = Reply(step) if isinstance(step, str) else step
        self._signed[f"signature-{serial}"] = reply.reasoning, _prefix(request.body, None)

        async def send(event: bytes, pause: float) -> None:
            writer.write(b"%x\r\n%b\r\n" % (len(event), event))
            await writer.drain()
            await asyncio.sleep(pause)

        writer.write(
            b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
        )
        for event in itertools.islice(reply.events(api, serial), reply.at if reply.fault else None):
            request.sent += 1
            await send(event, reply.delay)
        if reply.fault == "error" and api == "openai":
            await send(_data({"error": {"message": "The engine died", "code": 500}}) + b"data: [DONE]\n\n", 0)
        elif reply.fault == "error":
            await send(_event("error", error={"type": "overloaded_error", "message": "Overloaded"}), 0)
        while reply.fault == "stall":
            await send(b": keep-alive\n\n" if api == "openai" else _event("ping"), 0.01)
        return b"" if reply.fault == "cut" else b"0\r\n\r\n"


@asynccontextmanager
async def serve(*script: Step, allow_rejections: bool = False) -> AsyncIterator[Server]:
    server = Server(script)
    listener = await asyncio.start_server(server._accept, "127.0.0.1", 0, backlog=2048)
    server.url = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
    try:
        yield server
    finally:
        listener.close()
        for provider in server._providers:
            await provider.aclose()
        for task in server._tasks:
            task.cancel()
        outcomes = await asyncio.gather(*server._tasks, return_exceptions=True)
        await asyncio.sleep(0)
        for outcome in outcomes:
            if isinstance(outcome, Exception):
                raise outcome
    rejections = [request.rejected for request in server.requests if request.rejected]
    assert allow_rejections or not rejections, rejections


def _whole(raw: Raw) -> bytes:
    body = raw.body if isinstance(raw.body, bytes | str) else json.dumps(raw.body)
    body = body.encode() if isinstance(body, str) else body
    headers = {"content-type": "application/json", "content-length": len(body), **raw.headers}
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"HTTP/1.1 {raw.status} Scripted\r\n{head}\r\n".encode() + body


def _data(payload: Any) -> bytes:
    return f"data: {json.dumps(payload)}\n\n".encode()


def _event(name: str, **fields: Any) -> bytes:
    return f"event: {name}\n".encode() + _data({"type": name, **fields})


def _openai_events(reply: Reply, serial: int) -> Iterator[bytes]:
    head = {
        "id": f"chatcmpl-{serial}",
        "object": "chat.completion.chunk",
        "created": 1,
        "model": "test-model",
    }

    def chunk(finish: str | None = None, **delta: Any) -> bytes:
        return _data({**head, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})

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
    yield _data({**head, "choices": [], "usage": usage})
    yield b"data: [DONE]\n\n"


def _anthropic_events(reply: Reply, serial: int) -> Iterator[bytes]:
    indexes = itertools.count()

    def block(start: dict, kind: str, key: str, pieces: Iterator[str], *last: dict) -> Iterator[bytes]:
        index = next(indexes)
        yield _event("content_block_start", index=index, content_block=start)
        for delta in itertools.chain(({"type": kind, key: piece} for piece in pieces), last):
            yield _event("content_block_delta", index=index, delta=delta)
        yield _event("content_block_stop", index=index)

    sent, written = reply.usage
    message = {"id": f"msg_{serial}", "type": "message", "role": "assistant", "model": "test-model"}
    usage = {"input_tokens": sent, "output_tokens": 1}
    yield _event("message_start", message={**message, "content": [], "stop_reason": None, "usage": usage})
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
    yield _event("message_delta", delta={"stop_reason": finish}, usage={"output_tokens": written})
    yield _event("message_stop")


class _Invalid(Exception):
    pass


def _need(condition: object, rule: str) -> None:
    if not condition:
        raise _Invalid(rule)


def rejection(api: Api, body: Any) -> str | None:
    """Why the API would refuse this body, if it would."""
    try:
        _check_openai(body) if api == "openai" else _check_anthropic(body, {})
    except _Invalid as error:
        return str(error)
    return None


def _check_openai(body: Any) -> None:
    """OpenAI's rules, and those that strict chat templates add."""
    messages = body.get("messages")
    _need(body.get("model") and messages, "model and messages are required")
    _need(body.get("tools") != [], "tools must not be empty")
    _need(body.get("tools") or "tool_choice" not in body, "tool_choice needs tools")
    waiting: list[str] = []
    seen: set[str] = set()
    previous = None
    for position, message in enumerate(messages):
        role, content = message["role"], message.get("content")
        _need(role != "system" or position == 0, "a system message must come first")
        _need(role == "tool" or role != previous, "roles must alternate")
        _need(role != "assistant" or previous in ("user", "tool"), "a reply must follow a user or a tool")
        _need(content is not None or message.get("tool_calls"), "content is required")
        _need(
            role == "user" or not isinstance(content, list) or all("text" in p for p in content), "text only"
        )
        previous = role
        if role == "tool":
            _need(message.get("tool_call_id") in waiting, "a tool message must answer a preceding call")
            waiting.remove(message["tool_call_id"])
            continue
        _need(not waiting, "every tool call needs a result before anything else")
        for call in message.get("tool_calls", ()):
            _need(0 < len(call["id"]) <= 40 and call["id"] not in seen, "call ids must be short and unique")
            _need(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", call["function"]["name"]), "invalid function name")
            try:
                _need(
                    isinstance(json.loads(call["function"]["arguments"]), dict), "arguments must be an object"
                )
            except ValueError:
                raise _Invalid("arguments must be JSON") from None
            seen.add(call["id"])
            waiting.append(call["id"])
    _need(not waiting, "every tool call needs a result")


def _prefix(body: Any, end: int | None) -> Any:
    return body.get("system"), body.get("tools"), body["messages"][:end]


def _check_anthropic(body: Any, signed: Mapping[str, tuple[str, Any]]) -> None:
    messages = body.get("messages")
    _need(
        body.get("model") and body.get("max_tokens") and messages,
        "model, max_tokens and messages are required",
    )
    _need(not {"frequency_penalty", "presence_penalty", "stop", "stream_options"} & set(body), "extra inputs")
    _need(messages[0]["role"] == "user", "the first message must be the user's")
    _need(messages[-1]["role"] == "user", "this model does not support prefill")
    waiting: list[str] = []
    seen: set[str] = set()
    for position, message in enumerate(messages):
        role, content = message["role"], message["content"]
        _need(role in ("user", "assistant"), f"unexpected role {role}")
        _need(content, "content must not be empty")
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        leading = [block.get("tool_use_id", "") for block in blocks[: len(waiting)]]
        _need(sorted(leading) == sorted(waiting), "tool results must lead the next user message")
        _need(sum(b["type"] == "tool_result" for b in blocks) == len(waiting), "a result has no call")
        waiting = []
        for block in blocks:
            inner = block.get("content") if isinstance(block.get("content"), list) else []
            _need(all(b["text"].strip() for b in [block, *inner] if b["type"] == "text"), "blank text block")
            _need(not block.get("is_error") or block.get("content"), "an error result needs content")
            if block["type"] == "tool_use":
                _need(body.get("tools"), "tool_use blocks need tools")
                _need(
                    re.fullmatch(r"[A-Za-z0-9_-]+", block["id"]) and block["id"] not in seen,
                    "bad tool_use id",
                )
                _need(isinstance(block["input"], dict), "input must be an object")
                seen.add(block["id"])
                waiting.append(block["id"])
            elif block["type"] == "thinking":
                expected = block["thinking"], _prefix(body, position)
                _need(signed.get(block.get("signature")) == expected, "invalid signature in thinking block")
    _need(not waiting, "every tool_use needs a result")
