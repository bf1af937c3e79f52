"""One request, as its caller and the engine share it.

The caller asks for its next `Step`, does that, and reports the result. For the engine, the handover is the
`Transport` to the client's own server. Fields are changed only under the engine's lock.
"""

import asyncio
import logging
from collections.abc import Callable, Mapping
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

import anyio
from msgspec.structs import replace

from supervisor._gateway.exchange import Exchange, Response
from supervisor._gateway.headers import read_client
from supervisor._gateway.service import Forward, Service
from supervisor._wire.served import Api
from supervisor._wire.text import dumps
from supervisor._wire.types import ApiError, Json
from supervisor.errors import ConfigError, Halted, ProviderError, ProvidersUnavailable
from supervisor.events import Event
from supervisor.integrations._sdk.engine import Engine

_IDENTITY = "in process"
"""A gateway keeps credentials apart. A program's own may be tokens that change within one conversation."""
_log = logging.getLogger("supervisor")


class Send(NamedTuple):
    """Send this to the client's server. Report with `opened` or `failed`."""

    method: str
    url: str
    body: bytes


class Unsupervised(NamedTuple):
    """Send the request with this body, and give the SDK the server's own response."""

    body: bytes


class Act(Enum):
    CLOSE = auto()
    """Close the server's response."""
    WAIT = auto()
    """Wait to be woken."""
    END = auto()


class Closed(Exception):
    """The stream or its client was closed before the reply had ended."""


class Asked(NamedTuple):
    """The SDK's request. The names of its `headers` are not case-sensitive."""

    api: Api
    route: str
    headers: Mapping[str, str]
    query: str
    body: bytes


class ServerResponse:
    """The server's response as the engine sees it.

    As a step, it says to read on for as long as it has a `take`, and to report with `feed` or `failed`.
    """

    def __init__(self, status: int, headers: Mapping[str, str], wake_caller: Callable[[], None]) -> None:
        self.status, self.headers, self._wake_caller = status, headers, wake_caller
        self.take: Callable[[bytes], bool] | None = None
        self.woken = asyncio.Event()
        self.ended = self.closed = False
        self.error: Exception | None = None
        """Is raised to the engine's reader."""

    def body(self) -> "ServerResponse":
        return self

    def read(self) -> bytes | None:
        if self.error:
            raise self.error
        return b"" if self.ended else None

    async def listen(self, take: Callable[[bytes], bool]) -> None:
        self.take = take
        self.woken.clear()
        self._wake_caller()
        try:
            await self.woken.wait()
        finally:
            self.take = None

    async def read_rest(self, limit: int, seconds: float) -> bytes:
        """The caller's read cannot be broken off, so the client's own timeout stands in for `seconds`."""
        body = bytearray()

        def take(data: bytes) -> bool:
            body.extend(data)
            return len(body) < limit

        if not self.ended:
            await self.listen(take)
        return bytes(body[:limit])

    def close(self) -> None:
        self.closed = True
        self._wake_caller()


Step = Response | bytes | list[Event] | Send | Unsupervised | ServerResponse | Act | Exception
"""The SDK gets a `Response`, and then the bytes of its stream. An exception is to be raised."""


class Handover:
    _sending: asyncio.Future[ServerResponse]
    """Is for the response to the caller's latest `Send`. It is cancelled if the engine has given that up."""

    def __init__(self, engine: Engine, asked: Asked, wake: Callable[[], None]) -> None:
        """`wake` is called in the engine's thread, once after each `Act.WAIT`."""
        self._engine, self._asked, self._wake = engine, asked, wake
        self._lock = engine.lock
        self._scope: anyio.CancelScope | None = None
        self._cancelled = self._waiting = self._has_head = False
        self._exchange: Exchange | None = None
        self._events: list[Event] = []
        self._head: Response | None = None
        self._out: list[bytes] = []
        self._last: Step | None = None
        self._to_send: tuple[Send, asyncio.Future[ServerResponse]] | None = None
        self._response: ServerResponse | None = None
        self._fault: Exception | None = None
        """What the client's HTTP library raised for the latest request to its server."""
        self.streams = False
        """Whether the SDK asked for a stream."""

    # The caller's side

    def start(self) -> Step:
        """Return the first step. Call `cancel` afterwards, even if this is interrupted."""
        return self.next_step() if self._engine.start_soon(self._serve) else Closed()

    def next_step(self) -> Step:
        with self._lock:
            return self._next()

    def feed(self, data: bytes) -> bytes:
        """Judge what was read, which is empty at the body's end. Return what may now go to the SDK."""
        with self._lock:
            response, out = self._response, self._out
            assert response is not None
            try:
                wants_more = data and response.take and response.take(data)
            except Exception as error:
                wants_more, response.error = False, error
            if not wants_more:
                self._stop_reading(response, ended=not data)
            elif self._has_head and self._exchange:
                released = self._exchange.relay.out
                data = b"".join(out + released if out else released)
                out.clear()
                released.clear()
                return data
            return b""

    def opened(self, status: int, headers: Mapping[str, str], *, is_reply: bool) -> None:
        """A stream begins for the SDK as soon as the server has accepted it, as it would unsupervised."""
        with self._lock:
            self._response = response = ServerResponse(status, headers, self._notify)
            if is_reply and 200 <= status < 300 and self.streams and self._exchange and not self._has_head:
                self._set_head(self._exchange.begin_stream(headers))
            self._engine.call_soon(partial(_settle, self._sending, response))

    def failed(self, error: Exception, *, timed_out: bool) -> None:
        """The request to the server, or a read of its response, failed in the client's HTTP library."""
        said = f"{type(error).__name__}: {error}".removesuffix(": ")
        fault = ProviderError("stall" if timed_out else "connection", said)
        with self._lock:
            self._fault = error
            if response := self._response:
                response.error = fault if timed_out else None
                self._stop_reading(response, ended=True)
            else:
                self._engine.call_soon(partial(_settle, self._sending, fault))

    def cancel(self) -> None:
        """Any thread may call it, at any moment."""
        if self._last is None:
            self._engine.call_soon(self._cancel)

    def _stop_reading(self, response: ServerResponse, *, ended: bool) -> None:
        response.take, response.ended = None, ended
        self._engine.call_soon(response.woken.set)

    def _next(self) -> Step:
        response, out = self._response, self._out
        if response and (response.closed or self._to_send):
            self._response = None
            return Act.CLOSE
        if self._events or self._engine.stray_events:
            events = [*self._engine.stray_events, *self._events]
            self._engine.stray_events.clear()
            self._events.clear()
            return events
        if isinstance(self._last, Exception):
            return self._last
        if head := self._head:
            self._head = None
            return head
        if self._exchange and self._has_head:
            self._collect(self._exchange)
        if out:
            data = b"".join(out)
            out.clear()
            return data
        if response and response.take:
            return response
        if self._to_send:
            send, self._sending = self._to_send
            self._to_send = self._fault = None
            return send
        self._waiting = self._last is None
        return Act.WAIT if self._last is None else self._last

    # The engine's side

    async def send(self, method: str, url: str, headers: Mapping[str, str], body: bytes) -> ServerResponse:
        """The caller adds the SDK's own headers."""
        sent = asyncio.Future[ServerResponse]()
        self._to_send = Send(method, url, body), sent
        self._notify()
        try:
            return await sent
        finally:
            self._to_send = None

    async def _serve(self, service: Service) -> None:
        try:
            with anyio.CancelScope() as self._scope:
                if not self._cancelled:
                    self._end(await self._answer(service))
        except Exception as error:
            self._end(error)
        finally:
            self._end(Closed())

    async def _answer(self, service: Service) -> Step:
        api, route, headers, query, body = self._asked
        client = replace(read_client(headers, query), identity=_IDENTITY, transport=self)
        try:
            answer = await service.answer("POST", api, route, headers, client, body)
        except ApiError as error:
            if error.code == "invalid_header":
                return ConfigError(str(error))
            if error.status != 400:
                return self._answer_with(error.status, api.error(error))
            # The server may well take what we cannot read. If not, its own refusal is the one to show.
            _log.warning("a request goes unsupervised: %s", error)
            return Unsupervised(body)
        if isinstance(answer, Forward):
            return Unsupervised(answer.body)
        if isinstance(answer, Exchange):
            return await self._follow(answer)
        return self._answer_with(200, answer)

    def _answer_with(self, status: int, body: Json) -> Step:
        self._set_head(Response(status, {"content-type": "application/json"}, dumps(body)))
        return Act.END

    async def _follow(self, exchange: Exchange) -> Step:
        self._exchange, self.streams = exchange, exchange.streams
        self._engine.events[exchange] = self._events
        try:
            head = await exchange.start()
            if not self._has_head and not self._error_of(exchange):
                self._set_head(head)
            while not self._error_of(exchange) and await exchange.relay.wait():
                self._collect(exchange)
                self._notify()
            return self._error_of(exchange) or Act.END
        finally:
            exchange.cancel()
            self._collect(exchange)
            self._exchange = None
            del self._engine.events[exchange]

    def _collect(self, exchange: Exchange) -> None:
        if not (exchange.failure and self._error_of(exchange)):
            self._out += exchange.relay.out
            exchange.relay.out.clear()

    def _error_of(self, exchange: Exchange) -> Exception | None:
        """Return what to raise in place of an error response. The SDK knows its HTTP library's errors."""
        if isinstance(exchange.failure, Halted):
            return exchange.failure
        return self._fault if isinstance(exchange.failure, ProvidersUnavailable) else None

    def _set_head(self, head: Response) -> None:
        self._head, self._has_head = head, True
        self._notify()

    def _end(self, last: Step) -> None:
        if self._last is None:
            self._last = last
            self._notify()

    def _cancel(self) -> None:
        self._cancelled = True
        self._engine.stray_events += self._events
        self._events.clear()
        if self._exchange:
            self._engine.events[self._exchange] = self._engine.stray_events
        if self._scope:
            self._scope.cancel()

    def _notify(self) -> None:
        if self._waiting:
            self._waiting = False
            self._wake()


def _settle(sending: asyncio.Future[ServerResponse], outcome: ServerResponse | Exception) -> None:
    if isinstance(outcome, Exception):
        if not sending.done():
            sending.set_exception(outcome)
    elif sending.done():
        outcome.close()
    else:
        sending.set_result(outcome)
