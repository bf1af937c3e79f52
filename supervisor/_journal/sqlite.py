"""The store in a SQLite file."""

import json
import os
import time
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any, TypeVar

from supervisor._journal import owners, sqlite_file
from supervisor._journal.sqlite_file import faults, transaction
from supervisor._journal.store import Answer, Batch, Link, Put, Store, storable

T = TypeVar("T")


class SqliteStore(Store):
    def __init__(self, path: str | os.PathLike[str], *, read_only: bool = False) -> None:
        self.path = Path(os.path.realpath(os.path.expanduser(path)))
        self._owner: owners.Owner | None = None
        self._token = None
        self._db = (sqlite_file.open_to_read if read_only else sqlite_file.open_to_write)(self.path)
        if not read_only:
            try:
                with faults(self.path), transaction(self._db):
                    owners.sweep(self.path)
                    self._owner = owners.Owner(self.path)
                    self._token = self._owner.token
            except BaseException:
                self.close()
                raise

    def write(self, batches: Sequence[Batch]) -> set[str]:
        fenced: set[str] = set()
        with faults(self.path), transaction(self._db):
            for batch in batches:
                if batch.run not in fenced and self._write_head(batch):
                    self._write_rest(batch)
                else:
                    fenced.add(batch.run)
        return fenced

    def links(self, keys: Sequence[str]) -> dict[str, bytes]:
        query = "SELECT key, body FROM links WHERE key IN (SELECT value FROM json_each(?))"
        return dict(self._query(query, json.dumps(list(keys))))

    def position(self, *, seconds: float = 0.0) -> int:
        query = "SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'events'"
        return int(self._query(query)[0][0])

    def prune(self, before: float, *, dry_run: bool = False) -> list[str]:
        pruned = super().prune(before, dry_run=dry_run)
        if pruned and not dry_run:
            with faults(self.path):
                self._db.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint")
        return pruned

    def close(self) -> None:
        self._db.close()
        if self._owner:
            self._owner.close()

    def _query(self, query: str, *values: object) -> list[Any]:
        with faults(self.path):
            return self._db.execute(query, values).fetchall()

    def _atomically(self, work: Callable[[], T]) -> T:
        with faults(self.path), transaction(self._db):
            return work()

    def _alive(self, tokens: Collection[str]) -> set[str]:
        return {token for token in tokens if owners.is_alive(self.path, token)}

    def _now(self) -> float:
        return time.time()

    def _write_head(self, batch: Batch) -> bool:
        values = dict(self._columns(batch), id=batch.run, now=time.time(), head=batch.head, state=batch.state)
        if batch.version:
            query = """UPDATE runs SET status = :status, updated = :now, version = version + 1,
                owner = :owner, head = :head, state = :state WHERE id = :id AND version = :version"""
        else:
            query = """INSERT OR IGNORE INTO runs SELECT :id, :parent, :status, :now, :now, 1, :owner, :agent,
                :conversation, :queue, NULL, :head, :state
                WHERE coalesce((SELECT version FROM runs WHERE id = :parent), 0) = :parent_version"""
        return self._db.execute(query, values).rowcount == 1

    def _write_rest(self, batch: Batch) -> None:
        execute, run = self._db.execute, batch.run
        for change in batch.changes:
            if isinstance(change, Put):
                query = "INSERT OR REPLACE INTO records VALUES (?, ?, ?, ?)"
                execute(query, (run, change.kind, change.key, change.body))
            elif isinstance(change, Link):
                execute("INSERT OR REPLACE INTO links VALUES (?, ?, ?)", (change.key, run, change.body))
            elif isinstance(change, Answer):
                self.answer(change.order, change.body)
            else:
                query = "DELETE FROM records WHERE run = ? AND kind = ? AND key >= ? AND key < ?"
                execute(query, (run, change.kind, change.start, change.stop))
        for event in batch.events:
            execute("INSERT INTO events (run, seq, type, body) VALUES (?, ?, ?, ?)", (run, *event))
        for provider, hour, cost in batch.spend:
            query = """INSERT INTO spend (provider, hour, cost) VALUES (?, ?, ?)
                ON CONFLICT (hour, provider) DO UPDATE SET cost = cost + excluded.cost"""
            execute(query, (storable(provider), hour, cost))
