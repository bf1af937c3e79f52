"""The store in a SQLite file."""

import json
import os
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from supervisor._journal import owners, sqlite_file
from supervisor._journal.codec import decode
from supervisor._journal.sql import SqlStore
from supervisor._journal.sqlite_file import faults, transaction
from supervisor._journal.store import UNFINISHED, Batch, Head, Link, Put, StoredRun
from supervisor.errors import UsageError


class SqliteStore(SqlStore):
    """A `Store`. One that is opened only to read creates no file and owns no run."""

    def __init__(self, path: str | os.PathLike[str], *, read_only: bool = False) -> None:
        self.path = Path(os.path.realpath(os.path.expanduser(path)))
        self._owner: owners.Owner | None = None
        self._db = (sqlite_file.open_to_read if read_only else sqlite_file.open_to_write)(self.path)
        if not read_only:
            try:
                with faults(self.path), transaction(self._db):
                    owners.sweep(self.path)
                    self._owner = owners.Owner(self.path)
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

    def claim(self, run: str) -> tuple[StoredRun, bytes] | None:
        with faults(self.path), transaction(self._db):
            row = self._db.execute("SELECT owner, state FROM runs WHERE id = ?", (run,)).fetchone()
            if row is None:
                return None
            owner, state = row
            if owner not in (None, self._token) and owners.is_alive(self.path, owner):
                raise UsageError(f"run {run} is in use by another process")
            self._db.execute(
                "UPDATE runs SET owner = ?, version = version + 1 WHERE id = ?", (self._token, run)
            )
            return self._runs("WHERE id = ?", run)[0], state

    def links(self, keys: Sequence[str]) -> dict[str, bytes]:
        query = "SELECT key, body FROM links WHERE key IN (SELECT value FROM json_each(?))"
        return dict(self._query(query, json.dumps(list(keys))))

    def position(self) -> int:
        return int(
            self._query("SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'events'")[0][0]
        )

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

    @property
    def _token(self) -> str | None:
        return self._owner.token if self._owner else None

    def _query(self, query: str, *values: object) -> list[Any]:
        with faults(self.path):
            return self._db.execute(query, values).fetchall()

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with faults(self.path), transaction(self._db):
            yield

    def _alive(self, tokens: Collection[str]) -> set[str]:
        return {token for token in tokens if owners.is_alive(self.path, token)}

    def _now(self) -> float:
        return time.time()

    def _write_head(self, batch: Batch) -> bool:
        head = decode(batch.head, Head)
        # Between two requests, a conversation is free for any gateway to take up.
        idle = head.conversation and head.status == "waiting"
        values = {
            "id": batch.run,
            "parent": head.parent,
            "status": head.status,
            "now": time.time(),
            "version": batch.version,
            "owner": self._token if head.status in UNFINISHED and not idle else None,
            "agent": head.agent,
            "conversation": int(head.conversation),
            "head": batch.head,
            "state": batch.state,
        }
        if batch.version:
            query = """UPDATE runs SET status = :status, updated = :now, version = version + 1,
                owner = :owner, head = :head, state = :state WHERE id = :id AND version = :version"""
        else:
            query = """INSERT OR IGNORE INTO runs
                VALUES (:id, :parent, :status, :now, :now, 1, :owner, :agent, :conversation, :head, :state)"""
        return self._db.execute(query, values).rowcount == 1

    def _write_rest(self, batch: Batch) -> None:
        execute, run = self._db.execute, batch.run
        for change in batch.changes:
            if isinstance(change, Put):
                query = "INSERT OR REPLACE INTO records VALUES (?, ?, ?, ?)"
                execute(query, (run, change.kind, change.key, change.body))
            elif isinstance(change, Link):
                execute("INSERT OR REPLACE INTO links VALUES (?, ?, ?)", (change.key, run, change.body))
            else:
                query = "DELETE FROM records WHERE run = ? AND kind = ? AND key >= ? AND key < ?"
                execute(query, (run, change.kind, change.start, change.stop))
        for event in batch.events:
            execute("INSERT INTO events (run, seq, type, body) VALUES (?, ?, ?, ?)", (run, *event))
        for cost in batch.spend:
            query = """INSERT INTO spend (provider, hour, cost) VALUES (?, ?, ?)
                ON CONFLICT (hour, provider) DO UPDATE SET cost = cost + excluded.cost"""
            execute(query, cost)
