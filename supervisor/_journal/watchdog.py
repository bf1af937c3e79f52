"""Finding out when a store has stalled, and when one that failed can be written again."""

import asyncio
import time
from contextlib import suppress
from functools import partial
from typing import TypeVar

import anyio

from supervisor._journal.health import Health
from supervisor._journal.store import Store
from supervisor._journal.thread import StoreThread
from supervisor._journal.write_queue import WriteQueue
from supervisor.errors import JournalError

T = TypeVar("T")

STALL_SECONDS = 5.0
"""A store that has been at a job for this long, and has got no further with it, counts as failing."""
_WATCH_SECONDS = 0.5
_ANSWER_SECONDS = 1.0
_PROBE_BYTES = 256 * 2**10
"""A disk has recovered only if it has room for a request or two."""
_BACKLOG_TRIES = 3


class Watchdog:
    def __init__(self, store: Store, thread: StoreThread, queue: WriteQueue, health: Health) -> None:
        self._store, self._thread, self._queue, self._health = store, thread, queue, health
        self.closing = False
        """Whether a fault ends the store's waiting for a lock or a server."""
        self._probe: asyncio.Future[None] | None = None
        self._probed_at = 0.0

    async def unless_stalled(self, job: asyncio.Future[T]) -> T:
        """Wait for a job in the store's thread, and raise `JournalError` if the store stalls."""
        while not job.done():
            if stall := self._notice_stall():
                raise stall
            await asyncio.wait([job], timeout=_WATCH_SECONDS)
        return job.result()

    async def probe(self) -> None:
        """Write something, and raise `JournalError` if that fails. Callers at one time share the write."""
        if self._probe is None:
            size = _PROBE_BYTES if self._health.fault else 1
            self._probe = self._thread.run(partial(self._store.probe, size))
            self._probe.add_done_callback(partial(self._probed, size))
        await self.unless_stalled(self._probe)

    async def is_writable(self) -> bool:
        """It writes at most once in a while, and never waits long."""
        if time.monotonic() - self._probed_at > _WATCH_SECONDS:
            with suppress(JournalError), anyio.move_on_after(_ANSWER_SECONDS):
                await self.probe()
        return self._health.fault is None

    async def watch(self) -> None:
        tries = 0
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            self._notice_stall()
            if not self._health.fault:
                tries = 0
            elif self.closing:
                self._store.stop_waiting()
            elif not self._queue.is_writing:
                with suppress(JournalError):
                    await self.probe()
                    # A backlog that fails while other writes succeed would keep the fault for ever.
                    tries = tries + 1 if self._queue.has_backlog else 0
                    if tries > _BACKLOG_TRIES:
                        self._queue.drop_backlog("the journal takes only smaller writes")
                    self._queue.start()

    def _notice_stall(self) -> JournalError | None:
        if min(self._thread.busy_seconds, time.monotonic() - self._store.progressed_at) <= STALL_SECONDS:
            return None
        self._queue.failed(stall := JournalError(f"it has not answered for {STALL_SECONDS:g} seconds"))
        return stall

    def _probed(self, size: int, probe: asyncio.Future[None]) -> None:
        self._probe, self._probed_at = None, time.monotonic()
        if error := probe.exception():
            self._queue.failed(JournalError(str(error)))
        elif size == _PROBE_BYTES and not self._queue.has_backlog:
            self._queue.recovered()
