"""A store, served to the event loop by a thread of its own."""

import asyncio
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from typing import Any, TypeVar

import anyio
import anyio.to_thread

from supervisor._journal.changes import Batch
from supervisor._journal.codec import encode
from supervisor._journal.health import Health
from supervisor._journal.location import IN_MEMORY, Location, check_location, is_url, open_store, passwords
from supervisor._journal.lookup import Lookup
from supervisor._journal.store import Store
from supervisor._journal.thread import Callback, StoreThread
from supervisor._journal.watchdog import Watchdog
from supervisor._journal.write_queue import WriteQueue, Writer
from supervisor._secrets import SHORTEST_PASSWORD, Secrets
from supervisor.errors import JournalError

T = TypeVar("T")

_LAZY_SECONDS = 0.01
"""How long a change that no one waits for may be put off, so that it can share a commit."""
_CLOSED = "the journal is closed, because its Supervisor has ended"
_LOOK_SECONDS = 1.0
_UNREADABLE_SECONDS = 5.0
"""How long a `patient` journal does without a store that could not be read."""


class Journal:
    """Its `health` says whether it can be written."""

    _store: Store
    _thread: StoreThread
    _watchdog: Watchdog

    def __init__(self, location: Location, secrets: Secrets | None = None) -> None:
        given = check_location(location)
        self.in_file = not (is_url(given) or given is IN_MEMORY)
        self.closed = False
        self._location = os.path.abspath(os.path.expanduser(given)) if self.in_file else given
        self._browsing = ThreadPoolExecutor(1, "supervisor journal reader")
        self._reader: Store | None = None
        self._listeners: list[Callable[[str], None]] = []
        self._secrets = secrets or Secrets()
        self._lazy: dict[Writer, None] = {}
        self.attempts: dict[str, Any] = {}
        """The `Session` of each of this process's runs whose provider is being asked, by the run's id."""
        self.transcripts = True
        """Whether text is stored. See `redaction.py`."""
        self.health = Health()
        self.patient = False
        """Whether a gateway goes on while it cannot be written."""
        self._queue = WriteQueue(self._write, self.health)
        self._starting = False
        self._unreadable_until = 0.0
        self._watching: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._secrets.add(password for password in passwords(given) if len(password) >= SHORTEST_PASSWORD)

    async def open(self) -> None:
        def work() -> None:
            self._store = open_store(self._location)

        self._thread = StoreThread(self._poll_orders)
        try:
            await self._thread.run(work)
        except BaseException:
            self._close()
            raise
        self._watchdog = Watchdog(self._store, self._thread, self._queue, self.health)

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            try:
                self._watchdog.closing = True
                self._seal_lazy()
                self._queue.start()
                while self._queue.is_writing:
                    await self._thread.run(lambda: None)  # It waits behind the write.
                self._queue.drop_backlog("the journal could not be written before the shutdown")
            finally:
                for store in filter(None, (self._store, self._reader)):
                    store.stop_waiting()
                closed = self._close()
            await closed

    async def call(self, use: Callable[[Store], T]) -> T:
        """Use the store in its thread. Not cancellable, so that a claim is never made and forgotten."""
        self._ensure_open()
        with anyio.CancelScope(shield=True):
            result = await self._thread.run(lambda: use(self._store))
        return result

    async def read(self, use: Callable[[Store], T]) -> T:
        """As `call`, but also after the journal has closed, as when a run's events are read late."""
        if not self.closed:
            return await self.call(use)

        def work() -> T:
            with closing(open_store(self._location, read_only=True)) as store:
                return use(store)

        return await anyio.to_thread.run_sync(work)

    async def browse(self, use: Callable[[Store], T]) -> T:
        """Read through another connection and thread, so that a long read holds up no run."""

        def work() -> T:
            self._ensure_open()
            self._reader = self._reader or open_store(self._location, read_only=True)
            return use(self._reader)

        self._ensure_open()
        return await self._thread.loop.run_in_executor(self._browsing, work)

    async def look(self, use: Callable[[Lookup], T]) -> T:
        """Read for a gateway's request. Raises `JournalError` if the store fails or stalls.

        A `patient` journal gives what it can instead: through another connection, or else from memory.
        """
        self._ensure_open()
        unwritten = self._queue.unwritten_links if self.patient else {}
        if not (self.patient and self.health.fault):
            try:
                return await self._run(lambda: use(Lookup(self._store, unwritten)))
            except JournalError:
                if not self.patient:
                    raise
        if time.monotonic() > self._unreadable_until or not self.health.fault:
            unwritten = self._queue.unwritten_links
            with suppress(JournalError, TimeoutError), anyio.fail_after(_LOOK_SECONDS):
                return await self.browse(lambda store: use(Lookup(store, unwritten)))
            self._unreadable_until = time.monotonic() + _UNREADABLE_SECONDS
        return use(Lookup(None, self._queue.known_links))

    async def add_spend(self, provider: str, hour: int, cost: float) -> None:
        """Store a cost that is no run's, even if cancelled. A `patient` journal waits for no outage."""
        self._ensure_open()
        if self.patient and self.health.fault:
            raise JournalError(str(self.health.fault))
        await self._run(lambda: self._store.add_spend(provider, hour, cost))

    def watch(self, *, patient: bool) -> None:
        """From now on, log faults, notice a store that stalls, and keep trying one that has failed."""
        self.patient, self.health.loud = patient, True
        self._watching = self._watching or self._thread.loop.create_task(self._watchdog.watch())

    async def probe(self) -> None:
        """Write something, and raise `JournalError` if that fails or stalls."""
        self._ensure_open()
        await self._watchdog.probe()

    async def is_writable(self) -> bool:
        return not self.closed and await self._watchdog.is_writable()

    def listen(self, notice: Callable[[str], None]) -> None:
        """Call `notice`, four times a second, with each of our runs that has an unanswered order."""
        self._listeners.append(notice)

    def encode(self, value: object, secrets: Sequence[str] = ()) -> bytes:
        """Return `value` as JSON, without the supervisor's secrets or the given ones."""
        return self._secrets.hide_in_json(encode(value), secrets)

    def soon(self, writer: Writer) -> None:
        """Seal a writer's changes after a moment, unless it submits them first."""
        self._lazy[writer] = None
        if self._timer is None:
            self._timer = self._thread.loop.call_later(_LAZY_SECONDS, self._seal_lazy)

    def submit(self, writer: Writer, batch: Batch) -> None:
        """Batches that are submitted with no `await` between them are written together or not at all."""
        is_awaited = self._queue.add(writer, batch)
        self._lazy.pop(writer, None)
        if not self._lazy:
            self._cancel_timer()
        if is_awaited and not (self._starting or self._queue.is_writing):
            self._starting = True
            self._thread.loop.call_soon(self._start_writing)

    def _ensure_open(self) -> None:
        if self.closed:
            raise JournalError(_CLOSED)

    async def _run(self, work: Callable[[], T]) -> T:
        """Do work in the store's thread, even if cancelled. A watched journal does not wait out a stall."""
        job = self._thread.run(work)
        try:
            return await (self._watchdog.unless_stalled(job) if self._watching else job)
        finally:
            job.cancel()

    def _poll_orders(self) -> None:
        """Runs in the store's thread, so that the event loop is woken only when there is an order."""
        if self._listeners and not self.closed:
            with suppress(Exception):  # A run meets the same trouble, and reports it.
                for run in self._store.ordered():
                    for notice in self._listeners:
                        self._thread.loop.call_soon_threadsafe(notice, run)

    def _close(self) -> asyncio.Future[None]:
        self.closed, self.health.loud = True, False
        if self._watching:
            self._watching.cancel()
        # The last to close folds the log into the file, and only the writer can.
        self._thread.run(self._close_reader)
        closed = self._thread.run(lambda: self._store.close() if hasattr(self, "_store") else None)
        self._thread.stop()
        return closed

    def _close_reader(self) -> None:
        """It gives the executor no work, since that takes none once the interpreter is exiting."""
        self._browsing.shutdown()
        if self._reader:
            self._reader.close()

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _seal_lazy(self) -> None:
        self._cancel_timer()
        writers, self._lazy = self._lazy, {}
        for writer in writers:
            writer.seal()

    def _start_writing(self) -> None:
        self._starting = False
        self._queue.start()

    def _write(self, batches: Sequence[Batch], written: Callback) -> None:
        if self.closed:
            written(None, JournalError(_CLOSED))
        else:
            self._thread.submit(partial(self._store.write, batches), written)
