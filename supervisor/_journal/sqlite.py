"""The store in a SQLite file."""

import os
import sqlite3
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any, TypeVar

from supervisor._journal import owners, sqlite_file
from supervisor._journal.changes import Answer, Batch, Change, Drop, Fork, Link, Put, SharedText
from supervisor._journal.head import SUMMARY_COLUMNS
from supervisor._journal.sqlite_file import faults, transaction
from supervisor._journal.store import Store, storable

T = TypeVar("T")

_ROWS_PER_INSERT = 128
"""After each statement, this thread has to wait for the interpreter's lock again."""
_TRY_MILLISECONDS = 250
"""SQLite's own wait for a lock cannot be ended from another thread, so it is done in pieces."""
_SUMMARY = ", ".join(f":{column}" for column in SUMMARY_COLUMNS)
_UPDATE_RUN = f"""UPDATE runs SET status = :status, updated = :now, version = version + 1, owner = :owner,
    head = :head, state = :state, ({", ".join(SUMMARY_COLUMNS)}) = ({_SUMMARY})
    WHERE id = :id AND version = :version"""
_INSERT_RUN = f"""INSERT OR IGNORE INTO runs SELECT :id, :parent, :status, :now, :now, 1, :owner, :agent,
    :conversation, :queue, NULL, :head, :state, {_SUMMARY}
    WHERE coalesce((SELECT version FROM runs WHERE id = :parent), 0) = :parent_version"""


class SqliteStore(Store):
    def __init__(self, path: str | os.PathLike[str], *, read_only: bool = False) -> None:
        self.path = Path(os.path.realpath(os.path.expanduser(path)))
        self._owner: owners.Owner | None = None
        self._token = None
        self._patience = sqlite_file.BUSY_SECONDS
        self._db = (sqlite_file.open_to_read if read_only else sqlite_file.open_to_write)(self.path)
        self._query(f"PRAGMA busy_timeout = {_TRY_MILLISECONDS}")
        [(self.format,)] = self._query("PRAGMA user_version")
        if not read_only:
            try:
                with self._transaction():
                    owners.sweep(self.path)
                    self._owner = owners.Owner(self.path)
                    self._token = self._owner.token
            except BaseException:
                self.close()
                raise

    def write(self, batches: Sequence[Batch]) -> set[str]:
        fenced: set[str] = set()
        with self._transaction():
            for batch in batches:
                self.progressed_at = time.monotonic()
                if batch.run not in fenced and self._has_base(batch) and self._write_head(batch):
                    self._write_rest(batch)
                else:
                    fenced.add(batch.run)
        return fenced

    def add_spend(self, provider: str, hour: int, cost: float) -> None:
        query = """INSERT INTO spend (provider, hour, cost) VALUES (?, ?, ?)
            ON CONFLICT (hour, provider) DO UPDATE SET cost = cost + excluded.cost"""
        self._query(query, storable(provider), hour, cost)

    def position(self, *, seconds: float = 0.0) -> int:
        query = "SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'events'"
        return int(self._query(query)[0][0])

    def prune(self, before: float, *, dry_run: bool = False) -> list[str]:
        pruned = super().prune(before, dry_run=dry_run)
        if pruned and not dry_run:
            self._patiently(
                lambda: self._db.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint")
            )
        return pruned

    def stop_waiting(self) -> None:
        self._patience = 0.0

    def close(self) -> None:
        self._db.close()
        if self._owner:
            self._owner.close()

    def _query(self, query: str, *values: object) -> list[Any]:
        return self._patiently(lambda: self._db.execute(query, values).fetchall())

    def _atomically(self, work: Callable[[], T]) -> T:
        with self._transaction():
            return work()

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with faults(self.path), self._patiently(lambda: transaction(self._db)):
            yield

    def _patiently(self, work: Callable[[], T]) -> T:
        began = time.monotonic()
        with faults(self.path):
            while True:
                try:
                    result = work()
                except sqlite3.OperationalError as error:
                    is_locked = getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY")
                    if not is_locked or time.monotonic() - began >= self._patience:
                        raise
                    time.sleep(0.01)
                else:
                    self.progressed_at = time.monotonic()
                    return result

    def _alive(self, tokens: Collection[str]) -> set[str]:
        return {token for token in tokens if owners.is_alive(self.path, token)}

    def _contains(self, column: str) -> str:
        return f"instr({column}, ?) > 0"

    def _lock_texts(self) -> None:
        """Any transaction has the whole file."""

    def _lock_forks(self) -> None:
        """Any transaction has the whole file."""

    def _now(self) -> float:
        return time.time()

    def _has_base(self, batch: Batch) -> bool:
        return (fork := batch.fork) is None or self.extent(fork.base, "message") >= fork.length

    def _write_head(self, batch: Batch) -> bool:
        values = dict(self._columns(batch), id=batch.run, now=time.time(), head=batch.head, state=batch.state)
        return self._db.execute(_UPDATE_RUN if batch.version else _INSERT_RUN, values).rowcount == 1

    def _write_rest(self, batch: Batch) -> None:
        execute, run = self._db.execute, batch.run
        for kind, changes in groupby(batch.stored_changes(), type):
            if kind is Put:
                self._put(run, [change for change in changes if isinstance(change, Put)])
            else:
                for change in changes:
                    self._apply(run, change)
        for event in batch.events:
            execute("INSERT INTO events (run, seq, type, body) VALUES (?, ?, ?, ?)", (run, *event))
        for provider, hour, cost in batch.spend:
            self.add_spend(provider, hour, cost)

    def _put(self, run: str, puts: list[Put]) -> None:
        for at in range(0, len(puts), _ROWS_PER_INSERT):
            page = puts[at : at + _ROWS_PER_INSERT]
            query = f"INSERT OR REPLACE INTO records VALUES {', '.join(['(?, ?, ?, ?)'] * len(page))}"
            self._query(query, *(value for put in page for value in (run, put.kind, put.key, put.body)))

    def _apply(self, run: str, change: Change | SharedText) -> None:
        execute = self._db.execute
        match change:
            case Link(key, body, replaces, position):
                if replaces:
                    execute("DELETE FROM links WHERE key = ?", (replaces,))
                execute("INSERT OR REPLACE INTO links VALUES (?, ?, ?, ?)", (key, run, body, position))
            case Drop(kind, start, stop):
                query = "DELETE FROM records WHERE run = ? AND kind = ? AND key >= ? AND key < ?"
                execute(query, (run, kind, start, stop))
            case SharedText(digest, body):
                if execute("INSERT OR IGNORE INTO text_uses VALUES (?, ?)", (run, digest)).rowcount:
                    execute("INSERT OR IGNORE INTO texts VALUES (?, ?)", (digest, body))
            case Fork(base, length):
                execute("INSERT INTO forks SELECT ?, id, ? FROM runs WHERE id = ?", (run, length, base))
            case Answer(order, body):
                self.answer(order, body)
