"""The part of a store that is the same SQL in every database."""

import re
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any, TypeVar

from supervisor._journal.codec import decode
from supervisor._journal.store import UNFINISHED, Batch, Head, Kind, Selection, StoredRun, Verdict
from supervisor.errors import UsageError

T = TypeVar("T")

_RUNS = """SELECT id, head, created, updated, version,
    (SELECT coalesce(max(seq), 0) FROM events WHERE run = runs.id), queue, owner FROM runs"""
_IS_UNFINISHED = f"status IN {UNFINISHED}"
_FAMILY = """WITH RECURSIVE family (id) AS (
    SELECT id FROM runs WHERE id = ? UNION SELECT runs.id FROM runs JOIN family ON runs.parent = family.id
) SELECT id FROM family"""
_LOCK = "UPDATE runs SET version = version WHERE id = ?"
_OUR_ORDERS = "answer IS NULL AND (SELECT owner FROM runs WHERE runs.id = orders.run) = ?"
_STALE_ORDER_SECONDS = 3600.0


class SqlStore(ABC):
    """A statement that was cut off may be sent again, so each is safe to repeat."""

    _token: str | None
    """What the runs that this store owns have as their `owner`."""

    @abstractmethod
    def _query(self, query: str, *values: object) -> list[Any]:
        """Run a statement that has a `?` for each value, and return its rows."""

    @abstractmethod
    def _atomically(self, work: Callable[[], T]) -> T:
        """In a transaction, which may be tried again."""

    @abstractmethod
    def _alive(self, tokens: Collection[str]) -> set[str]: ...

    @abstractmethod
    def _now(self) -> float:
        """By the clock that all who share the database agree on."""

    # Runs

    def claim(self, run: str, ticket: float | None = None) -> tuple[StoredRun, bytes] | None:
        def work() -> tuple[StoredRun, bytes] | None:
            if not (rows := self._query(f"{_LOCK} RETURNING owner, ticket, parent, state", run)):
                return None
            [(owner, last, parent, state)] = rows
            if parent and self._query("SELECT 1 FROM runs WHERE id = ? AND owner <> ?", parent, self._token):
                raise UsageError(f"run {run} is a child, and another process has its parent")
            if ticket is None and owner not in (None, self._token) and self._alive([owner]):
                raise UsageError(f"run {run} is in use by another process")
            if ticket is not None and ticket < (last or 0):
                raise UsageError(f"run {run} has been given to another worker since")
            query = "UPDATE runs SET owner = ?, ticket = ?, version = version + 1 WHERE id = ?"
            self._query(query, self._token, ticket or last, run)
            query = f"""UPDATE runs SET owner = NULL, version = version + 1
                WHERE owner <> ? AND id IN ({_FAMILY}) RETURNING id"""
            while self._query(query, self._token, run):  # Again, for a child that one had meanwhile.
                pass
            return self._runs("WHERE id = ?", run)[0], state

        return self._atomically(work)

    def release(self, run: str) -> None:
        self._query("UPDATE runs SET owner = NULL WHERE id = ? AND owner = ?", run, self._token)

    def run(self, run: str) -> StoredRun | None:
        return next(iter(self._runs("WHERE id = ?", run)), None) if storable(run) == run else None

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

        def prune_family(root: str) -> list[str]:
            self._query(_LOCK, root)
            if (
                not self._query(f"{old} AND id = ?", before, root)
                or self._runs("WHERE id = ?", root)[0].owned
            ):
                return []
            family = [run for (run,) in self._query(_FAMILY, root)]
            for run in () if dry_run else family:
                for table in ("records", "links", "events", "marks", "orders"):
                    self._query(f"DELETE FROM {table} WHERE run = ?", run)
                self._query("DELETE FROM runs WHERE id = ?", run)
            return family

        # A transaction for each, so that live runs never wait long.
        roots = self._query(old, before)
        return [run for (root,) in roots for run in self._atomically(partial(prune_family, root))]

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
        return self._query(
            "SELECT provider, hour, sum(cost) FROM spend WHERE hour >= ? GROUP BY 1, 2", since_hour
        )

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

    # Control commands

    def order(self, run: str, body: bytes, seconds: float) -> int:
        now, number = self._now(), secrets.randbits(62)
        self._query("DELETE FROM orders WHERE expires < ?", now - _STALE_ORDER_SECONDS)
        query = "INSERT INTO orders VALUES (?, ?, ?, ?, 0, ?, NULL) ON CONFLICT DO NOTHING"
        self._query(query, number, run, now, now + seconds, body)
        return number

    def ordered(self) -> list[str]:
        found = self._query(
            f"SELECT run, max(expires) FROM orders WHERE {_OUR_ORDERS} GROUP BY run", self._token
        )
        now = self._now() if found else 0.0
        return [run for run, expires in found if expires > now]

    def unanswered(self, run: str) -> list[bytes]:
        query = "SELECT body FROM orders WHERE run = ? AND expires > ? AND answer IS NULL"
        return [body for (body,) in self._query(query, run, self._now())]

    def take_orders(self, run: str) -> list[tuple[int, bytes]]:
        query = f"""UPDATE orders SET taken = 1 WHERE run = ? AND expires > ? AND {_OUR_ORDERS}
            RETURNING given, id, body"""
        return [
            (number, body) for _, number, body in sorted(self._query(query, run, self._now(), self._token))
        ]

    def answer(self, order: int, body: bytes) -> None:
        self._query("UPDATE orders SET answer = ? WHERE id = ?", body, order)

    def collect(self, order: int) -> bytes | None:
        return next((body for (body,) in self._query("SELECT answer FROM orders WHERE id = ?", order)), None)

    def withdraw(self, order: int) -> bool:
        return self._query("DELETE FROM orders WHERE id = ? RETURNING taken", order) == [(0,)]

    def _columns(self, batch: Batch) -> dict[str, Any]:
        head = decode(batch.head, Head)
        # Between two requests, a conversation is free for any gateway to take up.
        free = head.status == "queued" or (head.conversation and head.status == "waiting")
        return {
            "parent": head.parent,
            "status": head.status,
            "version": batch.version,
            "parent_version": batch.parent_version,
            "owner": self._token if head.status in UNFINISHED and not free else None,
            "agent": storable(head.agent),
            "conversation": int(head.conversation),
            "queue": batch.queue,
        }

    def _runs(self, clause: str, *values: object) -> list[StoredRun]:
        rows = self._query(f"{_RUNS} {clause}", *values)
        alive = self._alive({row[-1] for row in rows if row[-1]})
        return [
            StoredRun(run, decode(head, Head), created, updated, version, seq, owner in alive, queue)
            for run, head, created, updated, version, seq, queue, owner in rows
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


def storable(name: str) -> str:
    """Without what a database's text cannot hold."""
    return re.sub("[\0\ud800-\udfff]", "\ufffd", name)


def places(values: Collection[object]) -> str:
    return f"({', '.join('?' * len(values))})"


def _of_types(types: Sequence[str]) -> str:
    return f"AND type IN {places(types)}" if types else ""
