"""A fast path for writing to a client that keeps up, and limits on one that does not."""

import asyncio
from collections.abc import Callable

from aiohttp import web

CHECK_SECONDS = 1.0
STALLED_CHECKS = 120
UNREAD_BYTES = 16 * 2**20


def shortcut(request: web.BaseRequest, response: web.StreamResponse) -> Callable[[bytes], bool] | None:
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


class ReaderWatch:
    """Drops a client that has stopped reading. `queued` gives the bytes not yet handed to its connection.

    The upstream is not slowed to the client's pace, because the stall limit would then blame the provider.
    """

    def __init__(self, request: web.BaseRequest, queued: Callable[[], int]) -> None:
        self._request, self._queued = request, queued
        self._taken = self._stalled = 0

    def __enter__(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(CHECK_SECONDS, self._check)

    def __exit__(self, *_: object) -> None:
        self._timer.cancel()

    def _check(self) -> None:
        if (transport := self._request.transport) is None:
            return
        waiting = transport.get_write_buffer_size()
        taken = self._request.writer.output_size - waiting
        self._stalled = self._stalled + 1 if waiting and taken == self._taken else 0
        self._taken = taken
        if self._stalled >= STALLED_CHECKS or (waiting and self._queued() > UNREAD_BYTES):
            transport.abort()  # The server then cancels the handler, as for any client that leaves.
        else:
            self.__enter__()
