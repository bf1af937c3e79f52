"""The batches on their way to the store."""

from collections.abc import Callable, Sequence
from typing import Protocol

from msgspec import Struct

from supervisor._journal.changes import Batch, Link
from supervisor._journal.health import Health, log
from supervisor._journal.store import Fenced
from supervisor._journal.thread import Callback
from supervisor.errors import JournalError

BACKLOG_BYTES = 64 * 2**20
_FENCED = "another process has taken this run over, or it was pruned"


class Writer(Protocol):
    """One run's side of the journal."""

    optional: bool
    """It goes on without waiting while the journal cannot be written, and its batches join the backlog."""

    def seal(self) -> None:
        """Submit the pending changes, unless more that belong with them are still to come."""

    def written(self) -> None:
        """The oldest of its submitted batches is durable, or has joined the backlog."""

    def fail(self, error: JournalError) -> None:
        """None of its submitted batches will be written."""

    def detach(self) -> None:
        """Nothing more of an optional writer's will be written, so it must go on without the journal."""


class _Entry(Struct):
    writer: Writer
    batch: Batch
    in_backlog: bool = False


class WriteQueue:
    """Writes whatever was added during one transaction in the next, so that runs share a sync.

    `write` begins a transaction, and calls back with the runs that were fenced off, or with an error.
    """

    def __init__(self, write: Callable[[Sequence[Batch], Callback], None], health: Health) -> None:
        self._write, self._health = write, health
        self._waiting: list[_Entry] = []
        self._writing: list[_Entry] = []
        self._backlog_bytes = 0
        self.unwritten: dict[str, bytes] = {}
        """The links in the backlog."""

    @property
    def is_writing(self) -> bool:
        return bool(self._writing)

    @property
    def has_backlog(self) -> bool:
        return self._backlog_bytes > 0

    def add(self, writer: Writer, batch: Batch) -> bool:
        """Return whether anyone waits for it, so that `start` is due."""
        self._waiting.append(entry := _Entry(writer, batch))
        if writer.optional and self._health.fault:
            self._put_off(entry)
            return False
        return True

    def start(self) -> None:
        if self._waiting and not self._writing:
            self._writing, self._waiting = self._waiting, []
            self._write([entry.batch for entry in self._writing], self._written)

    def stop_waiting(self) -> None:
        """Let the optional writers go on, since the journal has a fault."""
        for entry in (*self._writing, *self._waiting):
            if entry.writer.optional and not entry.in_backlog:
                self._put_off(entry)

    def drop_backlog(self) -> None:
        """Give up what waits of each run in the backlog."""
        if writers := {entry.writer for entry in self._waiting if entry.in_backlog}:
            log.error("the latest turns of %d conversations will never be recorded", len(writers))
        self._detach(writers)

    def _put_off(self, entry: _Entry) -> None:
        entry.in_backlog = True
        self._backlog_bytes += entry.batch.size
        self.unwritten |= {change.key: change.body for change in entry.batch.changes if type(change) is Link}
        entry.writer.written()
        if self._backlog_bytes > BACKLOG_BYTES:
            self.drop_backlog()

    def _detach(self, writers: set[Writer]) -> None:
        self._remove(writers)
        for writer in writers:
            writer.detach()

    def _remove(self, writers: set[Writer]) -> None:
        self._waiting = [entry for entry in self._waiting if entry.writer not in writers]
        backlog = [entry.batch for entry in (*self._writing, *self._waiting) if entry.in_backlog]
        self._backlog_bytes = sum(batch.size for batch in backlog)
        self.unwritten = {c.key: c.body for batch in backlog for c in batch.changes if type(c) is Link}

    def _written(self, fenced: set[str], error: BaseException | None) -> None:
        group, self._writing = self._writing, []
        failed: dict[Writer, JournalError] = {}
        if error is None:
            self._health.recovered()
            for entry in group:
                if entry.batch.run in fenced:
                    failed[entry.writer] = Fenced(_FENCED)
                elif not entry.in_backlog:
                    entry.writer.written()
            if late := {entry.writer for entry in group if entry.in_backlog and entry.writer in failed}:
                self._detach(late)
        else:
            fault = JournalError(
                str(error) if isinstance(error, JournalError) else f"the journal failed: {error!r}"
            )
            self._health.failed(fault)
            failed = {entry.writer: fault for entry in group if not entry.writer.optional}
            self._waiting[:0] = group
            self.stop_waiting()
        if failed or self._backlog_bytes:
            self._remove(set(failed))
        for writer, cause in failed.items():
            writer.fail(cause)
        if error is None or any(not entry.in_backlog for entry in self._waiting):
            self.start()
