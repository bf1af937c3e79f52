"""The HTTP server, which plays a script and records what it receives."""

import asyncio
import itertools
import json
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from anyio.from_thread import start_blocking_portal

from supervisor.providers import Provider
from supervisor.providers._kinds import HTTP_KINDS
from tests.servers.replies import APIS, Api, Raw, Reply, data_line, json_line, named_event
from tests.servers.rules import Invalid, check, prefix

_ROUTES: dict[str, Api] = {
    "/v1/chat/completions": "openai",
    "/v1/messages": "anthropic",
    "/v1/responses": "responses",
    "/v1/completions": "completions",
    "/api/chat": "ollama",
    "/api/generate": "ollama-generate",
}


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
        self.routes: dict[str, Raw] = {}
        """Answers for other paths."""
        self.otherwise: Callable[[Received], Raw] = lambda _: Raw(
            404, {"error": {"message": "No such route"}}
        )
        self.checking = True
        self.program = ""
        """The `Server` header of its streams."""
        self._script = script
        self._steps = itertools.count()
        self._connections = itertools.count()
        self._signed: dict[str, tuple[str, Any]] = {}
        self._tasks: set[asyncio.Task] = set()
        self._providers: list[Provider] = []

    def provider(self, api: Api, model: str = "test-model", **settings: Any) -> Provider:
        """A provider for this server, which is closed with it."""
        self._providers.append(HTTP_KINDS[api](model, base_url=f"{self.url}/v1", **settings))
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
        if api is None or request.path in self.routes:
            return _whole(self.routes.get(request.path) or self.otherwise(request))
        try:
            if self.checking and api in APIS:
                check(api, request.body, self._signed)
        except Invalid as error:
            request.rejected = str(error)
            said = {"type": "invalid_request_error", "message": request.rejected}
            return _whole(Raw(400, {"type": "error", "error": said}))
        serial = next(self._steps)
        step = self._script[min(serial, len(self._script) - 1)]
        step = step(request) if callable(step) else step
        if isinstance(step, Raw):
            return _whole(step) if step.status else b""
        reply = Reply(step) if isinstance(step, str) else step
        if api in APIS:
            self._signed[f"signature-{serial}"] = reply.reasoning, prefix(request.body, None)

        async def send(event: bytes, pause: float) -> None:
            writer.write(b"%x\r\n%b\r\n" % (len(event), event))
            await writer.drain()
            await asyncio.sleep(pause)

        kind = "application/x-ndjson" if api.startswith("ollama") else "text/event-stream"
        head = f"HTTP/1.1 200 OK\r\ncontent-type: {kind}\r\ntransfer-encoding: chunked\r\n"
        writer.write(
            f"{head}server: {self.program}\r\n\r\n".encode() if self.program else f"{head}\r\n".encode()
        )
        for event in itertools.islice(reply.events(api, serial), reply.at if reply.fault else None):
            if reply.gate and request.sent == reply.at:
                await reply.gate.wait()
            request.sent += 1
            await send(event, reply.delay)
        if reply.fault == "error" and api.startswith("ollama"):
            await send(json_line(error="The engine died"), 0)
        elif reply.fault == "error" and api in ("openai", "completions"):
            await send(
                data_line({"error": {"message": "The engine died", "code": 500}}) + b"data: [DONE]\n\n", 0
            )
        elif reply.fault == "error" and api == "responses":
            await send(named_event("error", code="server_error", message="The engine died"), 0)
        elif reply.fault == "error":
            await send(named_event("error", error={"type": "overloaded_error", "message": "Overloaded"}), 0)
        while reply.fault == "stall":
            await send(b": keep-alive\n\n" if api != "anthropic" else named_event("ping"), 0.01)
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


@contextmanager
def serve_in_thread(*script: Step) -> Iterator[Server]:
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(serve(*script)) as server:
        yield server


def _whole(raw: Raw) -> bytes:
    body = raw.body if isinstance(raw.body, bytes | str) else json.dumps(raw.body)
    body = body.encode() if isinstance(body, str) else body
    headers = {"content-type": "application/json", "content-length": len(body), **raw.headers}
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"HTTP/1.1 {raw.status} Scripted\r\n{head}\r\n".encode() + body
