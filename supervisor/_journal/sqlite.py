"""The store in a SQLite file."""

import json
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from supervisor._journal import owners, sqlite_file
from supervisor._journal.codec import decode
from supervisor._journal.sqlite_file import faults, transaction
from supervisor._journal.store import UNFINISHED, Batch, Head, Kind, Link, Put, StoredRun
from supervisor.errors import UsageError

_RUNS = """SELECT id, head, created, updated, version,
    (SELECT coalesce(max(seq), 0) FROM events WHERE run = id), owner FROM runs"""
_IS_UNFINISHED = f"status IN {UNFINISHED}"
_FAMILY = """WITH RECURSIVE family (id) AS (
    SELECT ? UNION SELECT runs.id FROM runs JOIN family ON runs.parent = family.id
) SELECT id FROM family"""


class SqliteStore:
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

    def release(self, run: str) -> None:
        self._query("UPDATE runs SET owner = NULL WHERE id = ? AND owner = ?", run, self._token)

    def run(self, run: str) -> StoredRun | None:
        return next(iter(self._runs("WHERE id = ?", run)), None)

    def state(self, run: str) -> tuple[StoredRun, bytes] | None:
        found, states = self.run(run), self._query("SELECT state FROM runs WHERE id = ?", run)
        return (found, states[0][0]) if found and states else None

    def links(self, keys: Sequence[str]) -> dict[str, bytes]:
        query = "SELECT key, body FROM links WHERE key IN (SELECT value FROM json_each(?))"
        return dict(self._query(query, json.dumps(list(keys))))

    def runs(
        self, *, unfinished: bool = False, parent: str | None = None, limit: int | None = None
    ) -> list[StoredRun]:
        wanted = [_IS_UNFINISHED if unfinished else "1", "?1 IS NULL" if parent is None else "parent = ?1"]
        clause = f"WHERE {' AND '.join(wanted)} ORDER BY created DESC, rowid DESC LIMIT ?2"
        return self._runs(clause, parent, -1 if limit is None else limit)

    def records(self, run: str, kind: Kind, start: int = 0) -> list[tuple[int, bytes]]:
        query = "SELECT key, body FROM records WHERE run = ? AND kind = ? AND key >= ? ORDER BY key"
        return self._query(query, run, kind, start)

    def events(self, run: str, after: int, limit: int) -> list[bytes]:
        query = "SELECT body FROM events WHERE run = ? AND seq > ? ORDER BY seq LIMIT ?"
        return [body for (body,) in self._query(query, run, after, limit)]

    def spend(self, since_hour: int) -> list[tuple[str, int, float]]:
        return self._query("SELECT provider, hour, cost FROM spend WHERE hour >= ?", since_hour)

    def prune(self, before: float, *, dry_run: bool = False) -> list[str]:
        # No one resumes a conversation that was open when its process died.
        over = f"NOT {_IS_UNFINISHED} OR json_extract(CAST(head AS TEXT), '$.conversation')"
        old = f"SELECT id FROM runs WHERE parent IS NULL AND ({over}) AND updated < ?"
        pruned = []
        for (root,) in self._query(old, before):
            # A transaction for each, so that live runs never wait long.
            with faults(self.path), transaction(self._db):
                if not self._query(f"{old} AND id = ?", before, root) or self._is_owned(root):
                    continue
                family = self._query(_FAMILY, root)
                if not dry_run:
                    self._db.executemany("DELETE FROM records WHERE run = ?", family)
                    self._db.executemany("DELETE FROM links WHERE run = ?", family)
                    self._db.executemany("DELETE FROM events WHERE run = ?", family)
                    self._db.executemany("DELETE FROM runs WHERE id = ?", family)
            pruned += [run for (run,) in family]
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

    def _is_owned(self, run: str) -> bool:
        return any(found.owned for found in self._runs("WHERE id = ?", run))

    def _query(self, query: str, *values: object) -> list[Any]:
        with faults(self.path):
            return self._db.execute(query, values).fetchall()

    def _runs(self, clause: str, *values: object) -> list[StoredRun]:
        rows = self._query(f"{_RUNS} {clause}", *values)
        alive = {owner for owner in {row[-1] for row in rows} if owner and owners.is_alive(self.path, owner)}
        return [
            StoredRun(run, decode(head, Head), created, updated, version, seq, owner in alive)
            for run, head, created, updated, version, seq, owner in rows
        ]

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
            "head": batch.head,
            "state": batch.state,
        }
        if batch.version:
            query = """UPDATE runs SET status = :status, updated = :now, version = version + 1,
                owner = :owner, head = :head, state = :state WHERE id = :id AND version = :version"""
        else:
            query = """INSERT OR IGNORE INTO runs
                VALUES (:id, :parent, :status, :now, :now, 1, :owner, :head, :state)"""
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
