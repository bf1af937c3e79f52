"""A store, served to the event loop by a thread of its own."""

import asyncio
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from typing import Protocol, TypeVar

import anyio
import anyio.to_thread

from supervisor._journal.codec import encode
from supervisor._journal.location import Location, check_location, is_url, open_store, passwords
from supervisor._journal.store import Batch, Store
from supervisor._journal.thread import StoreThread
from supervisor._secrets import SHORTEST_PASSWORD, Secrets
from supervisor.errors import JournalError

T = TypeVar("T")

_LAZY_SECONDS = 0.01
"""How long a change that no one waits for may be put off, so that it can share a commit."""
_CLOSED = "the journal is closed, because its Supervisor has ended"
_FENCED = "another process has taken this run over, or it was pruned"


class Writer(Protocol):
    """One run's side of the journal."""

    def seal(self) -> None:
        """Submit the pending changes, unless more that belong with them are still to come."""

    def written(self) -> None:
        """The oldest of its submitted batches is durable."""

    def fail(self, error: JournalError) -> None:
        """None of its submitted batches will be written."""


class Journal:
    """Writes whatever was submitted during one transaction in the next, so that runs share a sync."""

    _store: Store
    _thread: StoreThread

    def __init__(self, location: Location, secrets: Secrets | None = None) -> None:
        given = check_location(location)
        self.in_file = not is_url(given)
        self.closed = False
        self._location = os.path.abspath(os.path.expanduser(given)) if self.in_file else given
        self._browsing = ThreadPoolExecutor(1, "supervisor journal reader")
        self._reader: Store | None = None
        self._notice: Callable[[str], None] | None = None
        self._secrets = secrets or Secrets()
        self._lazy: dict[Writer, None] = {}
        self._queue: list[tuple[Writer, Batch]] = []
        self._timer: asyncio.TimerHandle | None = None
        self._writing = False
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

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            try:
                self._seal_lazy()
                while self._writing:
                    await self._thread.run(lambda: None)  # It waits behind the write.
            finally:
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

    def listen(self, notice: Callable[[str], None]) -> None:
        """Call `notice`, four times a second, with each of our runs that has an unanswered order."""
        self._notice = notice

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
        self._queue.append((writer, batch))
        self._lazy.pop(writer, None)
        if not self._lazy:
            self._cancel_timer()
        if not self._writing:
            self._writing = True
            self._thread.loop.call_soon(self._write)

    def _ensure_open(self) -> None:
        if self.closed:
            raise JournalError(_CLOSED)

    def _poll_orders(self) -> None:
        """Runs in the store's thread, so that the event loop is woken only when there is an order."""
        if self._notice and not self.closed:
            with suppress(Exception):  # A run meets the same trouble, and reports it.
                for run in self._store.ordered():
                    self._thread.loop.call_soon_threadsafe(self._notice, run)

    def _close(self) -> asyncio.Future[None]:
        self.closed = True
        # The last to close folds the log into the file, and only the writer can.
        reader_closed = self._browsing.submit(lambda: self._reader.close() if self._reader else None)
        self._thread.run(reader_closed.result)
        closed = self._thread.run(lambda: self._store.close() if hasattr(self, "_store") else None)
        self._browsing.shutdown(wait=False)
        self._thread.stop()
        return closed

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _seal_lazy(self) -> None:
        self._cancel_timer()
        writers, self._lazy = self._lazy, {}
        for writer in writers:
            writer.seal()

    def _write(self) -> None:
        group, self._queue = self._queue, []
        if self.closed:
            self._written(group, set(), JournalError(_CLOSED))
        else:
            write = partial(self._store.write, [batch for _, batch in group])
            self._thread.submit(write, partial(self._written, group))

    def _written(
        self, group: list[tuple[Writer, Batch]], fenced: set[str], error: BaseException | None
    ) -> None:
        failed: dict[Writer, JournalError] = {}
        for writer, batch in group:
            if error is not None:
                known = isinstance(error, JournalError)
                failed[writer] = JournalError(str(error) if known else f"the journal failed: {error!r}")
            elif batch.run in fenced:
                failed[writer] = JournalError(_FENCED)
            else:
                writer.written()
        self._queue = [entry for entry in self._queue if entry[0] not in failed]
        for writer, fault in failed.items():
            writer.fail(fault)
        self._writing = bool(self._queue)
        if self._writing:
            self._write()
