"""The chunks of an HTTP response, decoded as its bytes arrive.

A live stream brings one chunk in each read of its socket, and waking a task for it costs more than judging
it. So while the reader waits, bytes are decoded in the connection's own callback, and a lone `Delta` goes
straight to the reader's `shortcut`. Anything else wakes the reader, which then iterates as usual.
"""

import asyncio
from collections.abc import Callable
from contextvars import copy_context
from typing import TYPE_CHECKING, cast

from supervisor._wire.decoder import Decoder
from supervisor._wire.types import Chunk, Delta
from supervisor.errors import ProviderError

if TYPE_CHECKING:
    import aiohttp

_SMALL_READ = 2048
"""After a larger read, aiohttp may have more of a compressed body to give without another callback."""


class HttpChunks:
    """Reads only when nothing is decoded and waiting, so a slow reader slows the server."""

    def __init__(
        self,
        response: "aiohttp.ClientResponse",
        decoder: Decoder,
        scrubbed: Callable[[ProviderError], ProviderError],
    ) -> None:
        self.shortcut: Callable[[Delta], bool] | None = None
        """Takes a delta in place of the waiting reader. If it returns False, the reader gets an empty one."""
        self._content = response.content
        self._decoder = decoder
        self._scrubbed = scrubbed
        self._context = copy_context()  # A reused connection's callbacks have that of its first request.
        self._waiter: asyncio.Future[None] | None = None
        transport = response.connection.transport if response.connection else None
        self._over = transport is None
        """No more bytes will arrive."""
        if transport is not None:
            self._content.on_eof(_Listener(transport, self._on_data, self._on_end).remove)
            self._content.on_eof(self._on_end)

    def __aiter__(self) -> "HttpChunks":
        return self

    async def __anext__(self) -> Chunk:
        decoder = self._decoder
        while not decoder.chunks:
            if decoder.error:
                raise self._scrubbed(decoder.error)
            if decoder.ended:
                raise StopAsyncIteration
            try:
                data = self._content.read_nowait()
            except Exception:  # However the body broke off, the decoder knows if the reply was whole.
                data, self._over = b"", True
            if data or self._over:
                decoder.feed(data)
            else:
                self._waiter = asyncio.get_running_loop().create_future()
                await self._waiter
        return decoder.chunks.popleft()

    def _on_data(self) -> None:
        waiter = self._waiter
        if waiter is None or waiter.done():  # The reader is at work, or was cancelled.
            return
        try:
            if self._context.run(self._pass_on):
                return
        except Exception as error:
            if not waiter.done():
                waiter.set_exception(error)
        self._wake()

    def _pass_on(self) -> bool:
        """Decode what has arrived, and return whether the reader can go on waiting."""
        decoder, chunks = self._decoder, self._decoder.chunks
        try:
            data = self._content.read_nowait()
        except Exception:  # The reader meets it again.
            return False
        if data:
            decoder.feed(data)
        if self.shortcut and len(chunks) == 1 and isinstance(delta := chunks[0], Delta):
            chunks.clear()
            if not self.shortcut(delta):
                chunks.append(Delta(""))
        return not (chunks or decoder.ended or len(data) > _SMALL_READ)

    def _on_end(self) -> None:
        self._over = True
        self._wake()

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)


class _Listener(asyncio.Protocol):
    """Stands between a transport and its protocol, and reports each read once the protocol has had it."""

    def __init__(
        self, transport: asyncio.Transport, on_data: Callable[[], None], on_lost: Callable[[], None]
    ) -> None:
        self._transport, self._on_data, self._on_lost = transport, on_data, on_lost
        self._protocol = cast(asyncio.Protocol, transport.get_protocol())
        transport.set_protocol(self)

    def remove(self) -> None:
        """Leave the connection as it was, for its next request."""
        if not self._transport.is_closing():
            self._transport.set_protocol(self._protocol)

    def data_received(self, data: bytes) -> None:
        self._protocol.data_received(data)
        self._on_data()

    def connection_lost(self, exc: Exception | None) -> None:
        self._protocol.connection_lost(exc)
        self._on_lost()

    def eof_received(self) -> bool | None:
        return self._protocol.eof_received()

    def pause_writing(self) -> None:
        self._protocol.pause_writing()

    def resume_writing(self) -> None:
        self._protocol.resume_writing()
