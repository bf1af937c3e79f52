"""The part of a store that is the same SQL in every database."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from typing import Any

from supervisor._journal.codec import decode
from supervisor._journal.store import UNFINISHED, Head, Kind, Selection, StoredRun, Verdict

_RUNS = """SELECT id, head, created, updated, version,
    (SELECT coalesce(max(seq), 0) FROM events WHERE run = runs.id), owner FROM runs"""
_IS_UNFINISHED = f"status IN {UNFINISHED}"
_FAMILY = """WITH RECURSIVE family (id) AS (
    SELECT id FROM runs WHERE id = ? UNION SELECT runs.id FROM runs JOIN family ON runs.parent = family.id
) SELECT id FROM family"""
_STALE_ORDER_SECONDS = 3600.0


class SqlStore(ABC):
    """With the methods that write and claim runs, a subclass is a `Store`."""

    @abstractmethod
    def _query(self, query: str, *values: object) -> list[Any]:
        """Run a statement that has a `?` for each value, and return its rows."""

    @abstractmethod
    def _transaction(self) -> AbstractContextManager[object]: ...

    @abstractmethod
    def _alive(self, tokens: Collection[str]) -> set[str]: ...

    @abstractmethod
    def _now(self) -> float:
        """By the clock that all who share the database agree on."""

    @property
    @abstractmethod
    def _token(self) -> str | None:
        """What the runs that this store owns have as their `owner`."""

    # Runs

    def release(self, run: str) -> None:
        self._query("UPDATE runs SET owner = NULL WHERE id = ? AND owner = ?", run, self._token)

    def run(self, run: str) -> StoredRun | None:
        return next(iter(self._runs("WHERE id = ?", run)), None)

    def state(self, run: str) -> tuple[StoredRun, bytes] | None:
        found, states = self.run(run), self._query("SELECT state FROM runs WHERE id = ?", run)
        return (found, states[0][0]) if found and states else None

    def runs(
        self,
        *,
        unfinished: bool = False,
        parent: str | None = None,
        limit: int | None = None,
        among: Selection | None = None,
    ) -> list[StoredRun]:
        among = among or Selection()
        terms: list[tuple[Any, ...]] = [(_IS_UNFINISHED if unfinished else "TRUE",)]
        if parent is not None:
            terms.append(("parent = ?", parent))
        if among.agent is not None:
            terms.append(("agent = ?", among.agent))
        if among.text:
            pattern = "%" + "".join(f"!{c}" if c in "!%_" else c for c in among.text) + "%"
            terms.append(("lower(id || ' ' || agent) LIKE lower(?) ESCAPE '!'", pattern))
        if among.before:
            terms.append(("(created, id) < (?, ?)", *among.before))
        if among.statuses:
            status, *owners = self._status()
            terms.append((f"{status} IN {places(among.statuses)}", *owners, *among.statuses))
        clause = f"WHERE {' AND '.join(term[0] for term in terms)} ORDER BY created DESC, id DESC LIMIT ?"
        return self._runs(clause, *(v for term in terms for v in term[1:]), 2**62 if limit is None else limit)

    def counts(self) -> dict[str, int]:
        status, *owners = self._status()
        return dict(self._query(f"SELECT {status}, count(*) FROM runs GROUP BY 1", *owners))

    def prune(self, before: float, *, dry_run: bool = False) -> list[str]:
        # No one resumes a conversation that was open when its process died.
        over = f"NOT {_IS_UNFINISHED} OR conversation = 1"
        old = f"SELECT id FROM runs WHERE parent IS NULL AND ({over}) AND updated < ?"
        pruned = []
        for (root,) in self._query(old, before):
            with self._transaction():  # One for each, so that live runs never wait long.
                self._query("UPDATE runs SET version = version WHERE id = ?", root)  # to lock it
                if not self._query(f"{old} AND id = ?", before, root):
                    continue
                if any(found.owned for found in self._runs("WHERE id = ?", root)):
                    continue
                family = [run for (run,) in self._query(_FAMILY, root)]
                for run in () if dry_run else family:
                    for table in ("records", "links", "events", "marks"):
                        self._query(f"DELETE FROM {table} WHERE run = ?", run)
                    self._query("DELETE FROM runs WHERE id = ?", run)
            pruned += family
        return pruned

    # What a run holds

    def records(self, run: str, kind: Kind, start: int = 0, stop: int = 2**62) -> list[tuple[int, bytes]]:
        query = (
            "SELECT key, body FROM records WHERE run = ? AND kind = ? AND key >= ? AND key < ? ORDER BY key"
        )
        return self._query(query, run, kind, start, stop)

    def extent(self, run: str, kind: Kind) -> int:
        query = "SELECT coalesce(max(key), -1) + 1 FROM records WHERE run = ? AND kind = ?"
        return int(self._query(query, run, kind)[0][0])

    def events(self, run: str, after: int, limit: int, types: Sequence[str] = ()) -> list[bytes]:
        query = f"SELECT body FROM events WHERE run = ? AND seq > ? {_of_types(types)} ORDER BY seq LIMIT ?"
        return [body for (body,) in self._query(query, run, after, *types, limit)]

    def feed(
        self, after: int, through: int, limit: int, run: str | None = None, types: Sequence[str] = ()
    ) -> list[tuple[int, bytes]]:
        # The `||` keeps a planner from reading all of a long run for the sake of its last few events.
        of_run = "" if run is None else "AND run = ?" if through - after > 10_000 else "AND run || '' = ?"
        query = f"""SELECT position, body FROM events WHERE position > ? AND position <= ?
            {_of_types(types)} {of_run} ORDER BY position LIMIT ?"""
        return self._query(query, after, through, *types, *([] if run is None else [run]), limit)

    def spend(self, since_hour: int) -> list[tuple[str, int, float]]:
        return self._query("SELECT provider, hour, cost FROM spend WHERE hour >= ?", since_hour)

    def mark(self, run: str, intervention: int, verdict: Verdict | None) -> None:
        if verdict is None:
            self._query("DELETE FROM marks WHERE run = ? AND intervention = ?", run, intervention)
        else:
            query = """INSERT INTO marks SELECT id, ?, ? FROM runs WHERE id = ?
                ON CONFLICT (run, intervention) DO UPDATE SET verdict = excluded.verdict"""
            self._query(query, intervention, verdict, run)

    def marks(self, run: str | None = None) -> list[tuple[str, int, Verdict]]:
        if run is None:
            return self._query("SELECT run, intervention, verdict FROM marks ORDER BY 1, 2")
        return self._query("SELECT run, intervention, verdict FROM marks WHERE run = ? ORDER BY 2", run)

    # Orders

    def order(self, run: str, body: bytes, seconds: float) -> int:
        now = self._now()
        self._query("DELETE FROM orders WHERE expires < ?", now - _STALE_ORDER_SECONDS)
        query = "INSERT INTO orders (run, expires, taken, body) VALUES (?, ?, 0, ?) RETURNING id"
        return int(self._query(query, run, now + seconds, body)[0][0])

    def take_orders(self) -> list[tuple[int, str, bytes]]:
        ours = "taken = 0 AND expires > ? AND (SELECT owner FROM runs WHERE runs.id = orders.run) = ?"
        values = self._now(), self._token
        if not self._query(f"SELECT 1 FROM orders WHERE {ours} LIMIT 1", *values):
            return []  # Nearly always, and without the lock that a write takes.
        query = f"UPDATE orders SET taken = 1 WHERE {ours} RETURNING id, run, body"
        return sorted(self._query(query, *values))

    def answer(self, order: int, body: bytes) -> None:
        self._query("UPDATE orders SET answer = ? WHERE id = ?", body, order)

    def collect(self, order: int) -> bytes | None:
        return next((body for (body,) in self._query("SELECT answer FROM orders WHERE id = ?", order)), None)

    def withdraw(self, order: int) -> bool:
        return self._query("DELETE FROM orders WHERE id = ? RETURNING taken", order) == [(0,)]

    def _runs(self, clause: str, *values: object) -> list[StoredRun]:
        rows = self._query(f"{_RUNS} {clause}", *values)
        alive = self._alive({row[-1] for row in rows if row[-1]})
        return [
            StoredRun(run, decode(head, Head), created, updated, version, seq, owner in alive)
            for run, head, created, updated, version, seq, owner in rows
        ]

    def _status(self) -> tuple[str, ...]:
        """An expression for `StoredRun.status`, and its values."""
        owners = [
            owner for (owner,) in self._query("SELECT DISTINCT owner FROM runs WHERE owner IS NOT NULL")
        ]
        alive = ["-", *self._alive(owners)]
        active = "(status = 'running' OR (status = 'waiting' AND conversation = 0))"
        lost = f"coalesce(owner, '') NOT IN {places(alive)}"
        return f"CASE WHEN {active} AND {lost} THEN 'interrupted' ELSE status END", *alive


def places(values: Collection[object]) -> str:
    return f"({', '.join('?' * len(values))})"


def _of_types(types: Sequence[str]) -> str:
    return f"AND type IN {places(types)}" if types else ""
