"""Reads a response's body in the callbacks of its connection, so that no task need be woken for each read."""

import asyncio
from collections.abc import Callable
from contextvars import copy_context
from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:
    import aiohttp

_SMALL_READ = 2048
"""After a larger read, aiohttp may have more of a compressed body to give without another callback."""


class ResponseBody(asyncio.Protocol):
    """Stands between the transport and aiohttp's protocol until the body ends.

    Nearly every read of a live stream is one whole chunk of HTTP's chunked coding. Once aiohttp's parser
    has agreed that a read was one, it is between chunks, and further such reads need not go through it.
    """

    def __init__(self, response: "aiohttp.ClientResponse") -> None:
        self._content = response.content
        self._context = copy_context()  # A reused connection's callbacks have that of its first request.
        self._waiter: asyncio.Future[None] | None = None
        codings = response.headers.get("transfer-encoding"), response.headers.get("content-encoding")
        self._is_chunked = codings == ("chunked", None)
        self._between_chunks = False
        transport = response.connection.transport if response.connection else None
        self._over = transport is None
        if transport is not None:
            self._transport, self._protocol = transport, cast(asyncio.Protocol, transport.get_protocol())
            transport.set_protocol(self)
            self._content.on_eof(self._on_eof)

    def read(self) -> bytes | None:
        """Return what has arrived, or None. It is empty once the body has ended or broken off."""
        try:
            return self._content.read_nowait() or (b"" if self._over else None)
        except Exception:
            return b""

    async def listen(self, take: Callable[[bytes], bool]) -> None:
        """After a `read` of None, give `take` what arrives, until it returns False or a `read` is due."""
        self._take = take
        self._waiter = asyncio.get_running_loop().create_future()
        try:
            await self._waiter
        finally:
            del self._take  # A cycle would keep the request until a collection.

    def data_received(self, data: bytes) -> None:
        waiter = self._waiter
        if waiter is None or waiter.done():  # No one listens, or the listener was cancelled.
            self._between_chunks = False
            self._protocol.data_received(data)
            return
        payload = _chunk_payload(data) if self._is_chunked else None
        if not (payload and self._between_chunks):
            self._protocol.data_received(data)
            parsed = None if waiter.done() else self.read()
            self._between_chunks = bool(parsed) and parsed == payload
            if parsed is None:
                return
            payload = parsed
        try:
            if payload and self._context.run(self._take, payload) and len(payload) <= _SMALL_READ:
                return
        except Exception as error:
            if not waiter.done():
                waiter.set_exception(error)
        self._wake()

    def connection_lost(self, exc: Exception | None) -> None:
        self._protocol.connection_lost(exc)
        self._over = True
        self._wake()

    def eof_received(self) -> bool | None:
        return self._protocol.eof_received()

    def pause_writing(self) -> None:
        self._protocol.pause_writing()

    def resume_writing(self) -> None:
        self._protocol.resume_writing()

    def _on_eof(self) -> None:
        if not self._transport.is_closing():
            self._transport.set_protocol(self._protocol)  # The connection may serve another request.
        self._over = True
        self._wake()

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)


def _chunk_payload(data: bytes) -> bytes | None:
    """What `data` carries, if it is exactly one chunk."""
    size, _, rest = data.partition(b"\r\n")
    return rest[:-2] if size.lower() == b"%x" % (len(rest) - 2) and rest[-2:] == b"\r\n" else None
