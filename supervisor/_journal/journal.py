"""A store, served to the event loop by a thread of its own."""

import asyncio
import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from typing import Protocol, TypeVar

import anyio
import anyio.to_thread

from supervisor._journal.codec import encode
from supervisor._journal.location import Location, check_location, is_url, open_store, passwords
from supervisor._journal.store import Batch, Store
from supervisor.errors import JournalError

T = TypeVar("T")

_LAZY_SECONDS = 0.01
"""How long a change that no one waits for may wait for company."""
_ORDER_SECONDS = 0.25
_SHORTEST_SECRET = 12
"""A shorter password, such as "postgres", may be an ordinary word in a history."""
_CLOSED = "the journal is closed, because its Supervisor has ended"
_FENCED = "another process has taken this run over, or it was pruned"


class Writer(Protocol):
    """One run's side of the journal."""

    def seal(self) -> None:
        """Submit what is pending, if it is whole."""

    def written(self) -> None:
        """The oldest of its submitted batches is durable."""

    def fail(self, error: JournalError) -> None:
        """None of its submitted batches will be written."""


class Journal:
    """Writes whatever was submitted during one transaction in the next, so that runs share a sync."""

    _store: Store

    def __init__(self, location: Location) -> None:
        given = check_location(location)
        self.in_file = not is_url(given)
        self._location = os.path.abspath(os.path.expanduser(given)) if self.in_file else given
        self._thread = ThreadPoolExecutor(1, "supervisor journal")
        self._browsing = ThreadPoolExecutor(1, "supervisor journal reader")
        self._reader: Store | None = None
        self._ended = threading.Event()
        self._secrets: list[bytes] = []
        self._lazy: dict[Writer, None] = {}
        self._queue: list[tuple[Writer, Batch]] = []
        self._writing: asyncio.Future[set[str]] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._scheduled = self.closed = self._browsed = False
        self.hide(password for password in passwords(given) if len(password) >= _SHORTEST_SECRET)

    async def open(self) -> None:
        def work() -> None:
            self._store = open_store(self._location)

        try:
            await self._in_thread(work)
        except BaseException:
            self._thread.submit(lambda: self._store.close() if hasattr(self, "_store") else None)
            self._thread.shutdown(wait=False)
            raise

    async def aclose(self) -> None:
        try:
            with anyio.CancelScope(shield=True):
                self._seal_lazy()
                while self._queue or self._writing:
                    await (asyncio.wait([self._writing]) if self._writing else asyncio.sleep(0))
        finally:
            self.closed = True
            self._ended.set()
            # The last to close folds the log into the file, and only the writer can.
            if self._browsed:
                self._thread.submit(self._browsing.submit(self._close_reader).result)
            closed = self._in_thread(self._store.close)
            self._browsing.shutdown(wait=False)
            self._thread.shutdown(wait=False)
        with anyio.CancelScope(shield=True):
            await closed

    async def call(self, use: Callable[[Store], T]) -> T:
        """Use the store in its thread. Not cancellable, so that a claim is never made and forgotten."""
        with anyio.CancelScope(shield=True):
            result = await self._in_thread(lambda: use(self._store))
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
            if self.closed:
                raise JournalError(_CLOSED)
            self._reader = self._reader or open_store(self._location, read_only=True)
            return use(self._reader)

        self._browsed = True
        return await self._in_thread(work, self._browsing)

    def listen(self, notice: Callable[[str], None]) -> None:
        """Keep saying which of our runs have unanswered orders. The loop is woken only then."""
        loop = asyncio.get_running_loop()

        def poll() -> None:
            while not self._ended.wait(_ORDER_SECONDS):
                with suppress(JournalError, RuntimeError):  # A run meets the same trouble, and reports it.
                    for run in self._thread.submit(self._store.ordered).result():
                        loop.call_soon_threadsafe(notice, run)

        threading.Thread(target=poll, name="supervisor orders", daemon=True).start()

    def hide(self, secrets: Iterable[str]) -> None:
        """Keep these out of everything that is written from now on, whoever quotes them."""
        self._secrets = sorted({*self._secrets, *(encode(each)[1:-1] for each in secrets)}, key=len)[::-1]

    def encode(self, value: object, secrets: Iterable[str] = ()) -> bytes:
        body = encode(value)
        for secret in (*self._secrets, *(encode(each)[1:-1] for each in secrets)):
            body = body.replace(secret, b"[hidden]")
        return body

    def soon(self, writer: Writer) -> None:
        self._lazy[writer] = None
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_LAZY_SECONDS, self._seal_lazy)

    def submit(self, writer: Writer, batch: Batch) -> None:
        """Batches that are submitted with no `await` between them are written together or not at all."""
        self._queue.append((writer, batch))
        if not self._scheduled and not self._writing:
            self._scheduled = True
            asyncio.get_running_loop().call_soon(self._write)

    def _in_thread(
        self, work: Callable[[], T], thread: ThreadPoolExecutor | None = None
    ) -> asyncio.Future[T]:
        try:
            return asyncio.get_running_loop().run_in_executor(thread or self._thread, work)
        except RuntimeError:
            raise JournalError(_CLOSED) from None

    def _close_reader(self) -> None:
        if self._reader:
            self._reader.close()

    def _seal_lazy(self) -> None:
        if self._timer:
            self._timer.cancel()
        writers, self._lazy, self._timer = self._lazy, {}, None
        for writer in writers:
            writer.seal()

    def _write(self) -> None:
        group, self._queue, self._scheduled = self._queue, [], False
        try:
            self._writing = self._in_thread(lambda: self._store.write([batch for _, batch in group]))
        except JournalError as error:
            for writer, _ in group:
                writer.fail(error)
        else:
            self._writing.add_done_callback(lambda done: self._written(group, done))

    def _written(self, group: list[tuple[Writer, Batch]], done: asyncio.Future[set[str]]) -> None:
        failed: dict[Writer, JournalError] = {}
        for writer, batch in group:
            if (error := done.exception()) is not None:
                known = isinstance(error, JournalError)
                failed[writer] = JournalError(str(error) if known else f"the journal failed: {error!r}")
            elif batch.run in done.result():
                failed[writer] = JournalError(_FENCED)
            else:
                writer.written()
        self._queue = [entry for entry in self._queue if entry[0] not in failed]
        for writer, fault in failed.items():
            writer.fail(fault)
        self._writing = None
        if self._queue:
            self._write()
