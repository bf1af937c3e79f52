"""The batches on their way to the store.

While the journal has a fault, an optional writer's batches wait in the *backlog*. If that grows too large,
its runs are *abandoned*: nothing more of theirs is written, since it would leave a gap. Their latest links
stay in memory until the fault ends, because a gateway finds a history's evidence and halt through those.
"""

from collections import ChainMap
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Protocol
from weakref import WeakSet

from msgspec import Struct

from supervisor._journal.changes import Batch
from supervisor._journal.health import Health, log
from supervisor._journal.link_cache import LinkCache
from supervisor._journal.store import Fenced
from supervisor._journal.thread import Callback
from supervisor.errors import JournalError

BACKLOG_BYTES = 64 * 2**20
_CACHE_BYTES = 32 * 2**20
_FENCED = "another process has taken this run over, or it was pruned"


class Writer(Protocol):
    """One run's side of the journal."""

    optional: bool
    """It goes on without waiting while the journal cannot be written, and its batches join the backlog."""

    def seal(self) -> None:
        """Submit the pending changes, unless more that belong with them are still to come."""

    def written(self) -> None:
        """The oldest of its submitted batches is durable, or is no longer to be waited for."""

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
        self._backlog_links: dict[str, bytes] = {}
        self._abandoned_runs: set[str] = set()
        self._abandoned_writers: WeakSet[Writer] = WeakSet()
        self._abandoned_links = LinkCache(_CACHE_BYTES)
        self._written_links = LinkCache(_CACHE_BYTES)

    @property
    def is_writing(self) -> bool:
        return bool(self._writing)

    @property
    def has_backlog(self) -> bool:
        return self._backlog_bytes > 0

    @property
    def unwritten_links(self) -> Mapping[str, bytes]:
        return ChainMap(self._backlog_links, self._abandoned_links.bodies)

    @property
    def known_links(self) -> Mapping[str, bytes]:
        """The unwritten links, and the latest that optional writers did write."""
        return ChainMap(self._backlog_links, self._abandoned_links.bodies, self._written_links.bodies)

    def add(self, writer: Writer, batch: Batch) -> bool:
        """Return whether anyone waits for it, so that `start` is due."""
        entry = _Entry(writer, batch)
        if batch.run in self._abandoned_runs:
            self._abandon(entry)
            writer.written()
            return False
        self._waiting.append(entry)
        if writer.optional and self._health.fault:
            self._put_off([entry])
            return False
        return True

    def start(self) -> None:
        if self._waiting and not self._writing:
            self._writing, self._waiting = self._waiting, []
            self._write([entry.batch for entry in self._writing], self._written)

    def failed(self, error: JournalError) -> None:
        """Note that the journal has a fault, and let the optional writers go on."""
        self._health.failed(error)
        entries = (*self._writing, *self._waiting)
        self._put_off([entry for entry in entries if entry.writer.optional and not entry.in_backlog])

    def recovered(self) -> None:
        """Note that the fault has ended. An abandoned run has to be read from the journal again."""
        self._health.recovered()
        if self._abandoned_runs:
            writers, self._abandoned_writers = self._abandoned_writers, WeakSet()
            self._abandoned_runs, self._abandoned_links = set(), LinkCache(_CACHE_BYTES)
            for writer in tuple(writers):
                writer.detach()

    def drop_backlog(self, why: str) -> None:
        """Abandon each run in the backlog."""
        backlog = self._backlog()
        _log_loss(backlog, why)
        for entry in backlog:
            self._abandon(entry)
        self._remove({entry.writer for entry in backlog})

    def _backlog(self) -> list[_Entry]:
        entries = (*self._writing, *self._waiting)
        return [each for each in entries if each.in_backlog and each.batch.run not in self._abandoned_runs]

    def _put_off(self, entries: Sequence[_Entry]) -> None:
        for entry in entries:
            entry.in_backlog = True
            self._count(entry.batch)
            entry.writer.written()
        if self._backlog_bytes > BACKLOG_BYTES:
            self.drop_backlog(f"more than {BACKLOG_BYTES / 2**20:g} MiB waited to be written")

    def _count(self, batch: Batch) -> None:
        self._backlog_bytes += batch.size
        self._backlog_links |= {link.key: link.body for link in batch.links}

    def _abandon(self, entry: _Entry) -> None:
        self._abandoned_runs.add(entry.batch.run)
        self._abandoned_writers.add(entry.writer)
        self._abandoned_links.add(entry.batch.links)

    def _remove(self, writers: Collection[Writer]) -> None:
        self._waiting = [entry for entry in self._waiting if entry.writer not in writers]
        self._backlog_bytes, self._backlog_links = 0, {}  # A lookup in another thread may have the old one.
        for entry in self._backlog():
            self._count(entry.batch)

    def _written(self, fenced: set[str], error: BaseException | None) -> None:
        group, self._writing = self._writing, []
        if error is None:
            self._after_commit(group, fenced)
        elif isinstance(error, JournalError):
            self._after_fault(group, JournalError(str(error)))
        else:
            self._after_fault(group, JournalError(f"the journal failed: {error!r}"))
        if error is None or any(not entry.in_backlog for entry in self._waiting):
            self.start()

    def _after_commit(self, group: list[_Entry], fenced: set[str]) -> None:
        self.recovered()
        refused = [entry for entry in group if entry.batch.run in fenced]
        for entry in group:
            if entry.batch.run not in fenced:
                if entry.writer.optional:
                    self._written_links.add(entry.batch.links)
                if not entry.in_backlog:
                    entry.writer.written()
        if refused or self.has_backlog:
            self._remove({entry.writer for entry in refused})
        _log_loss(answered := [entry for entry in refused if entry.in_backlog], _FENCED)
        for entry in answered:
            entry.writer.detach()
        for entry in refused:
            entry.writer.fail(Fenced(_FENCED))

    def _after_fault(self, group: list[_Entry], fault: JournalError) -> None:
        self._waiting[:0] = [entry for entry in group if entry.batch.run not in self._abandoned_runs]
        self.failed(fault)
        if strict := dict.fromkeys(entry.writer for entry in group if not entry.writer.optional):
            self._remove(strict)
        for writer in strict:
            writer.fail(fault)


def _log_loss(entries: Sequence[_Entry], why: str) -> None:
    if runs := len({entry.batch.run for entry in entries}):
        whose = "a conversation" if runs == 1 else f"{runs} conversations"
        log.error("the latest turns of %s were not recorded: %s", whose, why)
