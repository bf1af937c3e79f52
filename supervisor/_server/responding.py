"""Writes an exchange's response to a client's connection, and drops a client that does not read it."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from aiohttp import web

from supervisor._gateway.exchange import Exchange
from supervisor._gateway.relay import Relay

CHECK_SECONDS = 1.0
STALLED_CHECKS = 120
UNREAD_BYTES = 16 * 2**20


async def respond(exchange: Exchange, request: web.BaseRequest) -> web.StreamResponse:
    relay = exchange.relay
    try:
        status, headers, body = await exchange.start()
        if body is None:
            response = web.StreamResponse(status=status, headers=headers)
        else:
            response = web.Response(status=status, headers=headers, body=body)
        with suppress(ConnectionError), _ReaderWatch(request, relay) as watch:
            await response.prepare(request)
            while body is None and await relay.wait():
                data, relay.out, relay.shortcut = b"".join(relay.out), [], None
                watch.start()
                await response.write(data)
                relay.shortcut = _shortcut(request, response)
            watch.start()
            await response.write_eof()
        return response
    finally:
        relay.shortcut = None
        exchange.cancel()


def _shortcut(request: web.BaseRequest, response: web.StreamResponse) -> Callable[[bytes], bool] | None:
    """Writes to a begun response with no `await`, which spares each chunk a trip through the event loop.

    The function declines, by returning False, unless the client has taken all that came before.
    """
    transport = request.transport
    if transport is None or response.headers.get("transfer-encoding") != "chunked":
        return None

    def write(data: bytes) -> bool:
        if not data or transport.get_write_buffer_size() or transport.is_closing():
            return False
        transport.write(b"%x\r\n%b\r\n" % (len(data), data))
        return True

    return write


class _ReaderWatch:
    """Drops a client that has stopped reading. Call `start` before each write that may have to wait.

    The upstream is not slowed to the client's pace, because the stall limit would then blame the provider.
    """

    def __init__(self, request: web.BaseRequest, relay: Relay) -> None:
        self._request, self._relay = request, relay
        self._taken = self._stalled = 0
        self._timer: asyncio.TimerHandle | None = None

    def __enter__(self) -> "_ReaderWatch":
        return self

    def __exit__(self, *_: object) -> None:
        if self._timer:
            self._timer.cancel()

    def start(self) -> None:
        """Watch until the client has taken all that was written."""
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(CHECK_SECONDS, self._check)

    def _check(self) -> None:
        self._timer = None
        if (transport := self._request.transport) is None:
            return
        waiting = transport.get_write_buffer_size()
        taken = self._request.writer.output_size - waiting
        self._stalled = self._stalled + 1 if waiting and taken == self._taken else 0
        self._taken = taken
        if self._stalled >= STALLED_CHECKS or (waiting and sum(map(len, self._relay.out)) > UNREAD_BYTES):
            transport.abort()  # The server then cancels the handler, as for any client that leaves.
        elif waiting:
            self.start()
