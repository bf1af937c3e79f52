"""What the journal keeps in a database, and the SQL for it that is the same in SQLite and PostgreSQL."""

import os
import time
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, TypeVar, get_args

from msgspec import Struct

from supervisor._journal import shared_texts
from supervisor._journal.changes import INHERITED, Batch, Kind
from supervisor._journal.codec import decode, encode
from supervisor._journal.head import SUMMARY_COLUMNS, summary_columns
from supervisor._journal.head import Head as Head
from supervisor._journal.head import StoredStatus as StoredStatus
from supervisor._journal.head import storable as storable
from supervisor._journal.listing import QUIET_SECONDS as QUIET_SECONDS
from supervisor._journal.listing import Listing, Term, places
from supervisor._journal.listing import Selection as Selection
from supervisor._journal.orders import OrderTable
from supervisor._journal.outbox import OutboxTable
from supervisor._journal.pruning import FAMILY, IS_UNFINISHED, LOCK, Pruning
from supervisor._journal.pruning import UNFINISHED as UNFINISHED
from supervisor.errors import JournalError, UsageError
from supervisor.events import Status

STATUSES: tuple[str, ...] = (*get_args(Status), *UNFINISHED, "interrupted", "idle")
T = TypeVar("T")

_RUNS = """SELECT id, head, created, updated, version,
    (SELECT coalesce(max(seq), 0) FROM events WHERE run = runs.id), queue, owner FROM runs"""
# A run and the runs that it was forked from, each with the key before which its records count.
_BASES = """WITH RECURSIVE bases (run, stop) AS (
    SELECT id, CAST(? AS bigint) FROM runs WHERE id = ?
    UNION ALL SELECT base, CASE WHEN length < stop THEN length ELSE stop END
    FROM forks JOIN bases ON forks.run = bases.run WHERE length > ?
)"""
_KEYS_PER_QUERY = 500


class Unreachable(JournalError):
    """The database is down, and may come back."""


class Fenced(JournalError):
    """A run's changes were not written, because the stored run is no longer as its writer knew it."""


class StoredRun(Struct, frozen=True):
    """`owned` means that a live process has it. `version` grows with each write and each claim.

    A run with a `queue` is a fleet's, and that is its Temporal task queue.
    """

    id: str
    head: Head
    created: float
    updated: float
    version: int
    seq: int
    owned: bool
    queue: str | None = None
    ours: bool = False
    """This store is its owner."""

    @property
    def status(self) -> str:
        """One of `STATUSES`. A paused run waits for a person, so it is never interrupted."""
        if self.head.conversation and self.head.status == "waiting":
            return "idle" if self.head.answered or self.updated < time.time() - QUIET_SECONDS else "waiting"
        active = ("running",) if self.head.conversation else ("running", "waiting")
        return "interrupted" if self.head.status in active and not self.owned else self.head.status


class Store(OrderTable, OutboxTable, Pruning, Listing):
    """Every method blocks, and raises `JournalError` for any trouble. One thread uses a store at a time.

    A statement that was cut off may be sent again, so each is safe to repeat.
    """

    progressed_at = 0.0
    """When a statement last ended, by the monotonic clock. Another thread may read it."""

    @abstractmethod
    def write(self, batches: Sequence[Batch]) -> set[str]:
        """Apply all in one durable transaction, except those of runs that were fenced off; return those."""

    @abstractmethod
    def add_spend(self, provider: str, hour: int, cost: float) -> None:
        """Add a cost that is no run's to what a provider has cost in that hour since the epoch."""

    @abstractmethod
    def position(self, *, seconds: float = 0.0) -> int:
        """Return the last event's position, as of up to `seconds` ago. New events always come after it."""

    @abstractmethod
    def stop_waiting(self) -> None:
        """From now on, fail instead of waiting out an outage. Another thread may call it."""

    @abstractmethod
    def close(self) -> None:
        """Give up every run."""

    def probe(self, size: int) -> None:
        """Write that many bytes and delete them, to find out whether the journal can be written."""
        self.write([])
        query = (
            "INSERT INTO links VALUES (?, '', ?, NULL) ON CONFLICT (key) DO UPDATE SET body = excluded.body"
        )
        self._query(query, f"probe {self._token}", os.urandom(size))
        self._query("DELETE FROM links WHERE run = ''")

    # Runs

    def claim(self, run: str, ticket: float | None = None) -> tuple[StoredRun, bytes] | None:
        """Own a run, fence its last owner off from it and its descendants, and return it with its state.

        Raises `UsageError` if another live process owns it. A scheduler's `ticket` overrides that, unless
        a later ticket has been used.
        """

        def work() -> tuple[StoredRun, bytes] | None:
            if not (rows := self._query(f"{LOCK} RETURNING owner, ticket, parent, state", run)):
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
                WHERE owner <> ? AND id IN ({FAMILY}) RETURNING id"""
            while self._query(query, self._token, run):  # Again, for a child that one had meanwhile.
                pass
            return self._runs("WHERE id = ?", run)[0], state

        return self._atomically(work)

    def release(self, run: str) -> None:
        """Give up a claim on a run that could not be resumed."""
        self._query("UPDATE runs SET owner = NULL WHERE id = ? AND owner = ?", run, self._token)

    def run(self, run: str) -> StoredRun | None:
        return next(iter(self._runs("WHERE id = ?", run)), None) if storable(run) == run else None

    def state(self, run: str) -> tuple[StoredRun, bytes] | None:
        """Return a run and its state without claiming it. Only its version then guards a write."""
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
        """List runs, newest first."""
        terms: list[Term] = [(IS_UNFINISHED,)] * unfinished + [("parent = ?", parent)] * (parent is not None)
        where, *values = self._where(among or Selection(), *terms)
        clause = f"WHERE {where} ORDER BY created DESC, id DESC LIMIT ?"
        return self._runs(clause, *values, 2**62 if limit is None else limit)

    def resting_conversations(self, since: float) -> list[str]:
        """List the conversations that are between two requests and had one since then, the latest first."""
        query = """SELECT id FROM runs WHERE conversation = 1 AND status IN ('waiting', 'idle')
            AND updated > ? ORDER BY updated DESC"""
        return [run for (run,) in self._query(query, since)]

    def unsummarised(self, limit: int) -> list[StoredRun]:
        """List runs that a migration has left without a summary."""
        return self._runs("WHERE outcome = '' LIMIT ?", limit)

    def rewrite_heads(self, runs: Sequence[StoredRun]) -> None:
        """Store those runs' summaries, unless someone else has meanwhile."""
        query = (
            f"UPDATE runs SET head = ?, {' = ?, '.join(SUMMARY_COLUMNS)} = ? WHERE id = ? AND outcome = ''"
        )

        def work() -> None:
            for run in runs:
                self._query(query, encode(run.head), *summary_columns(run.id, run.head).values(), run.id)

        self._atomically(work)

    # What a run holds

    def records(self, run: str, kind: Kind, start: int = 0, stop: int = 2**62) -> list[tuple[int, bytes]]:
        """Return keys and bodies, in the order of the keys."""
        if kind in INHERITED and self.format > 1:
            query = f"""{_BASES} SELECT key, body FROM bases CROSS JOIN records
                WHERE records.run = bases.run AND kind = ? AND key >= ? AND key < stop ORDER BY key"""
            return self._whole(self._query(query, stop, run, start, kind, start))
        query = (
            "SELECT key, body FROM records WHERE run = ? AND kind = ? AND key >= ? AND key < ? ORDER BY key"
        )
        return self._whole(self._query(query, run, kind, start, stop))

    def extent(self, run: str, kind: Kind) -> int:
        """Return one more than the last key, or 0 if there is no record of that kind."""
        query = "SELECT coalesce(max(key), -1) + 1 FROM records WHERE run = ? AND kind = ?"
        rows = self._query(query, run, kind)
        if kind == "message" and self.format > 1:
            rows += self._query("SELECT length FROM forks WHERE run = ?", run)
        return int(max(rows)[0])

    def links(self, keys: Sequence[str]) -> dict[str, bytes]:
        return dict(self._whole(self._by_keys("SELECT key, body FROM links WHERE key", keys)))

    def linked(self, keys: Sequence[str]) -> set[str]:
        """Return the keys that have a link."""
        return {key for (key,) in self._by_keys("SELECT key FROM links WHERE key", keys)}

    def links_under(self, prefix: str, limit: int = 2**31) -> dict[str, bytes]:
        """Return the links whose keys are that prefix, or it and more letters and digits."""
        query = "SELECT key, body FROM links WHERE key >= ? AND key < ? LIMIT ?"
        return dict(self._whole(self._query(query, prefix, f"{prefix}~", limit)))

    def _by_keys(self, query: str, keys: Sequence[str]) -> list[Any]:
        pages = (keys[at : at + _KEYS_PER_QUERY] for at in range(0, len(keys), _KEYS_PER_QUERY))
        return [row for page in pages for row in self._query(f"{query} IN {places(page)}", *page)]

    def _whole(self, rows: list[tuple[T, bytes]]) -> list[tuple[T, bytes]]:
        """Put the shared texts back into these records."""
        if not (wanted := {digest for _, body in rows for digest in shared_texts.digests(body)}):
            return rows
        texts = dict(self._by_keys("SELECT digest, body FROM texts WHERE digest", list(wanted)))
        return [(key, shared_texts.put_back(body, texts)) for key, body in rows]

    def events(self, run: str, after: int, limit: int, types: Sequence[str] = ()) -> list[bytes]:
        query = f"SELECT body FROM events WHERE run = ? AND seq > ? {_of_types(types)} ORDER BY seq LIMIT ?"
        return [body for (body,) in self._query(query, run, after, *types, limit)]

    def feed(
        self, after: int, through: int, limit: int, run: str | None = None, types: Sequence[str] = ()
    ) -> list[tuple[int, bytes]]:
        """Return all runs' events with their positions, in the order in which they were written."""
        # The `||` keeps a planner from reading all of a long run for the sake of its last few events.
        of_run = "" if run is None else "AND run = ?" if through - after > 10_000 else "AND run || '' = ?"
        query = f"""SELECT position, body FROM events WHERE position > ? AND position <= ?
            {_of_types(types)} {of_run} ORDER BY position LIMIT ?"""
        return self._query(query, after, through, *types, *([] if run is None else [run]), limit)

    def spend(self, since_hour: int) -> list[tuple[str, int, float]]:
        query = "SELECT provider, hour, sum(cost) FROM spend WHERE hour >= ? GROUP BY 1, 2"
        return self._query(query, since_hour)

    def _columns(self, batch: Batch) -> dict[str, Any]:
        head = decode(batch.head, Head)
        # Between two requests, a conversation is free for any gateway to take up.
        free = head.status == "queued" or (head.conversation and head.status != "running")
        return summary_columns(batch.run, head) | {
            "parent": head.parent,
            "status": "idle" if head.answered and head.status == "waiting" else head.status,
            "version": batch.version,
            "parent_version": batch.parent_version,
            "owner": self._token if head.status in UNFINISHED and not free else None,
            "agent": storable(head.agent),
            "conversation": int(head.conversation),
            "queue": batch.queue,
        }

    def _runs(self, clause: str, *values: object) -> list[StoredRun]:
        rows = self._query(f"{_RUNS} {clause}", *values)
        alive, ours = self._alive({row[-1] for row in rows if row[-1]}), self._token or ""
        return [
            StoredRun(
                run, decode(head, Head), created, updated, version, seq, owner in alive, queue, owner == ours
            )
            for run, head, created, updated, version, seq, queue, owner in rows
        ]


def _of_types(types: Sequence[str]) -> str:
    return f"AND type IN {places(types)}" if types else ""
