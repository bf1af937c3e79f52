"""What the thread or task that made a request does for it: send, read, wait and report events."""

import asyncio
import time
from collections.abc import AsyncGenerator, Generator, Mapping, Sized
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from types import ModuleType
from typing import Any
from urllib.parse import urlsplit

from supervisor._gateway.exchange import Response
from supervisor.integrations._sdk.backlog import FRAMING_BYTES, aread_backlog, backlog_of, read_backlog
from supervisor.integrations._sdk.handover import (
    Act,
    Asked,
    Closed,
    Handover,
    Send,
    ServerResponse,
    Step,
    Unsupervised,
)
from supervisor.integrations._sdk.supervision import Supervision


class _Caller:
    """What the synchronous and the asynchronous caller of one request have in common."""

    _handover: Handover

    def __init__(
        self,
        inner: Any,
        httpx: ModuleType,
        supervision: Supervision,
        request: Any,
        asked: Asked,
        options: Mapping[str, Any],
    ) -> None:
        self._inner, self._httpx, self._supervision = inner, httpx, supervision
        self._request, self._asked, self._options = request, asked, options
        self._deadline: float | None = None
        self._backlog: Sized = b""
        self._upstream: Any = None
        """The response of the client's server, while it is open."""

    def _upstream_request(self, step: Send | Unsupervised) -> Any:
        """Return the SDK's request with another body. A question about the server has another path too."""
        request, method, url = self._request, "POST", self._request.url
        if isinstance(step, Send) and not self._is_for_reply(step):
            method, url = step.method, url.copy_with(path=urlsplit(step.url).path)
        headers = [
            (name, value)
            for name, value in request.headers.raw
            if not name.lower().startswith((b"content-length", b"x-supervisor-"))
        ]
        # The SDK may yet change a timeout among the extensions, so their values are shared.
        extensions = request.extensions
        return self._httpx.Request(method, url, headers=headers, content=step.body, extensions=extensions)

    def _is_for_reply(self, send: Send) -> bool:
        return urlsplit(send.url).path.endswith(self._asked.route)

    def _start_deadline(self) -> None:
        """The server always streams. So a read timeout must be made to limit a whole reply, as it did."""
        seconds = None if self._handover.streams else self._request.extensions.get("timeout", {}).get("read")
        self._deadline = None if seconds is None else time.monotonic() + seconds

    def _check_deadline(self, deadline: float) -> None:
        if time.monotonic() > deadline:
            raise self._httpx.ReadTimeout("The reply was not complete in time", request=self._request)

    def _opened(self, send: Send) -> None:
        upstream = self._upstream
        self._backlog = backlog_of(upstream) if self._is_plain() else b""
        self._handover.opened(upstream.status_code, upstream.headers, is_reply=self._is_for_reply(send))

    def _is_plain(self) -> bool:
        """Whether the body can be read straight from its stream, which spares each chunk the decoding."""
        return not (self._upstream.is_stream_consumed or "content-encoding" in self._upstream.headers)

    def _to_raise(self, error: Exception) -> Any:
        if isinstance(error, Closed):
            return self._httpx.ReadError("The stream or its client was closed", request=self._request)
        return self._supervision.for_sdk(error)

    def _failed(self, error: Any) -> None:
        error.request = self._request
        self._handover.failed(error, timed_out=isinstance(error, self._httpx.TimeoutException))


class SyncCaller(_Caller):
    def steps(self) -> Generator[Any, None, None]:
        """Yield a `Response` and then its stream's bytes, or else the response to an unsupervised request."""
        supervision, inner, woken = self._supervision, self._inner, SimpleQueue[None]()
        engine = supervision.engine()
        supervision.check_started(engine)
        handover = self._handover = Handover(engine, self._asked, partial(woken.put, None))
        chunks: Any = None
        try:
            step: Step = handover.start()
            while step is not Act.END:
                if isinstance(step, ServerResponse):
                    backlog = self._backlog
                    try:
                        while step.take:
                            data = next(chunks, b"")
                            if len(backlog) > FRAMING_BYTES:
                                data += read_backlog(chunks, backlog)
                            if released := handover.feed(data):
                                yield released
                            elif self._deadline:
                                self._check_deadline(self._deadline)
                    except self._httpx.RequestError as error:
                        self._failed(error)
                elif isinstance(step, (bytes, Response)):
                    yield step
                elif step is Act.WAIT:
                    woken.get()
                elif step is Act.CLOSE:
                    self._upstream.close()
                elif isinstance(step, list):
                    supervision.tell(step)
                elif isinstance(step, Send):
                    self._start_deadline()
                    try:
                        self._upstream = inner.send(
                            self._upstream_request(step), stream=True, **self._options
                        )
                    except self._httpx.RequestError as error:
                        self._failed(error)
                    else:
                        chunks = (
                            iter(self._upstream.stream) if self._is_plain() else self._upstream.iter_bytes()
                        )
                        self._opened(step)
                elif isinstance(step, Unsupervised):
                    yield inner.send(self._upstream_request(step), stream=True, **self._options)
                    return
                elif isinstance(step, Exception):
                    raise self._to_raise(step)
                step = handover.next_step()
        finally:
            self.leave()

    def leave(self) -> None:
        self._handover.cancel()
        if self._upstream is not None:
            self._upstream.close()


class AsyncCaller(_Caller):
    """The same as `SyncCaller`, step for step."""

    _closing: asyncio.Task[None] | None = None

    async def steps(self) -> AsyncGenerator[Any, None]:
        supervision, inner, woken = self._supervision, self._inner, asyncio.Event()
        engine = supervision.engine()
        if not engine.started.done():
            with suppress(Exception):
                await asyncio.wrap_future(engine.started)
        supervision.check_started(engine)
        wake = partial(_set_from_thread, asyncio.get_running_loop(), woken)
        handover = self._handover = Handover(engine, self._asked, wake)
        chunks: Any = None
        try:
            step: Step = handover.start()
            while step is not Act.END:
                if isinstance(step, ServerResponse):
                    backlog = self._backlog
                    try:
                        while step.take:
                            data = await anext(chunks, b"")
                            if len(backlog) > FRAMING_BYTES:
                                data += await aread_backlog(chunks, backlog)
                            if released := handover.feed(data):
                                yield released
                            elif self._deadline:
                                self._check_deadline(self._deadline)
                    except self._httpx.RequestError as error:
                        self._failed(error)
                elif isinstance(step, (bytes, Response)):
                    yield step
                elif step is Act.WAIT:
                    await woken.wait()
                    woken.clear()
                elif step is Act.CLOSE:
                    await self._close_upstream(chunks)
                elif isinstance(step, list):
                    supervision.tell(step)
                elif isinstance(step, Send):
                    self._start_deadline()
                    request = self._upstream_request(step)
                    try:
                        self._upstream = await inner.send(request, stream=True, **self._options)
                    except self._httpx.RequestError as error:
                        self._failed(error)
                    else:
                        chunks = (
                            aiter(self._upstream.stream) if self._is_plain() else self._upstream.aiter_bytes()
                        )
                        self._opened(step)
                elif isinstance(step, Unsupervised):
                    yield await inner.send(self._upstream_request(step), stream=True, **self._options)
                    return
                elif isinstance(step, Exception):
                    raise self._to_raise(step)
                step = handover.next_step()
        finally:
            handover.cancel()
            await self._close_upstream(chunks)

    async def _close_upstream(self, chunks: object) -> None:
        """It has a task of its own, since a cancellation half way would leave the request in the pool."""
        if upstream := self._upstream:
            self._upstream, self._closing = None, asyncio.create_task(upstream.aclose())
        try:
            if self._closing and not self._closing.done():
                await asyncio.shield(self._closing)
        finally:
            if isinstance(chunks, AsyncGenerator):
                await chunks.aclose()

    async def leave(self) -> None:
        self._handover.cancel()
        await self._close_upstream(None)


def _set_from_thread(loop: asyncio.AbstractEventLoop, event: asyncio.Event) -> None:
    with suppress(RuntimeError):  # The caller's loop has closed.
        loop.call_soon_threadsafe(event.set)
