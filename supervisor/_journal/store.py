"""What the journal keeps in a database, and the SQL for it that is the same in SQLite and PostgreSQL."""

import re
from abc import abstractmethod
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any, Literal, TypeVar, get_args

from msgspec import Struct

from supervisor._journal.codec import decode
from supervisor._journal.orders import OrderTable
from supervisor.errors import JournalError, UsageError
from supervisor.events import Status
from supervisor.messages import Usage

Kind = Literal[
    "message",  # the history as it was first sent, by position
    "view",  # what stands for the start of that history since it was compacted
    "evidence",  # the monitors' latest observations
    "call",  # the intents and results of the calls that the history has no result for yet
    "quarantine",
    "letter",  # the mailbox
    "value",  # a run's task, checkpoint and output
    "step",  # what a custom agent has done since its checkpoint
    "mirror",  # where each of a conversation's messages ends in the history
    "reply",  # the checkpoint of each of a conversation's latest replies
]
StoredStatus = Status | Literal["queued", "running", "waiting", "paused"]
UNFINISHED = ("queued", "running", "waiting", "paused")
STATUSES: tuple[str, ...] = (*get_args(Status), *UNFINISHED, "interrupted")
Verdict = Literal["right", "wrong"]
T = TypeVar("T")

_RUNS = """SELECT id, head, created, updated, version,
    (SELECT coalesce(max(seq), 0) FROM events WHERE run = runs.id), queue, owner FROM runs"""
_IS_UNFINISHED = f"status IN {UNFINISHED}"
_FAMILY = """WITH RECURSIVE family (id) AS (
    SELECT id FROM runs WHERE id = ? UNION SELECT runs.id FROM runs JOIN family ON runs.parent = family.id
) SELECT id FROM family"""
_LOCK = "UPDATE runs SET version = version WHERE id = ?"


class Unreachable(JournalError):
    """The database is down, and may come back."""


class Head(Struct, frozen=True):
    """A summary of a run. Each write replaces it. `trend` is the `loopy_value` of its latest turns."""

    agent: str
    status: StoredStatus
    parent: str | None = None
    conversation: bool = False
    reason: str | None = None
    detail: str | None = None
    provider: str | None = None
    turns: int = 0
    loopy_value: float = 0.0
    usage: Usage = Usage()
    cost: float = 0.0
    trend: tuple[float, ...] = ()
    interventions: int = 0
    saved_tokens: int = 0
    saved_cost: float = 0.0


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

    @property
    def status(self) -> str:
        """One of `STATUSES`. A paused run waits for a person, so it is never interrupted."""
        active = ("running",) if self.head.conversation else ("running", "waiting")
        return "interrupted" if self.head.status in active and not self.owned else self.head.status


class Selection(Struct, frozen=True):
    """Which runs to list. `text` is part of an id or an agent's name; `before` is a `created` and an id."""

    statuses: Sequence[str] = ()
    agent: str | None = None
    text: str | None = None
    before: tuple[float, str] | None = None


class Put(Struct, frozen=True):
    kind: Kind
    key: int
    body: bytes


class Drop(Struct, frozen=True):
    """Deletes the records from `start`, up to but without `stop`."""

    kind: Kind
    start: int = 0
    stop: int = 2**62

    def deletes(self, change: "Change") -> bool:
        """Whether `change` puts one of those records."""
        return type(change) is Put and change.kind == self.kind and self.start <= change.key < self.stop


class Link(Struct, frozen=True):
    """A record that is found by its key alone, and goes when its run does."""

    key: str
    body: bytes


class Answer(Struct, frozen=True):
    """An order's answer. It is written with the order's effect, so that an order is carried out just once."""

    order: int
    body: bytes


Change = Put | Drop | Link | Answer


class Batch(Struct, frozen=True):
    """One run's changes. They apply only if the stored run still has `version`, which is 0 for a new one."""

    run: str
    version: int
    head: bytes
    state: bytes
    changes: Sequence[Change] = ()
    events: Sequence[tuple[int, str, bytes]] = ()
    """Each one's `seq`, type and JSON."""
    spend: Sequence[tuple[str, int, float]] = ()
    """A provider, an hour since the epoch, and a cost to add."""
    parent_version: int = 0
    """What a new child's parent must have, so that a process that has lost a run can give it no child."""
    queue: str | None = None


class Store(OrderTable):
    """Every method blocks, and raises `JournalError` for any trouble. One thread uses a store at a time.

    A statement that was cut off may be sent again, so each is safe to repeat.
    """

    @abstractmethod
    def write(self, batches: Sequence[Batch]) -> set[str]:
        """Apply all in one durable transaction, except those of runs that were fenced off; return those."""

    @abstractmethod
    def links(self, keys: Sequence[str]) -> dict[str, bytes]: ...

    @abstractmethod
    def position(self, *, seconds: float = 0.0) -> int:
        """Return the last event's position, as of up to `seconds` ago. New events always come after it."""

    @abstractmethod
    def close(self) -> None:
        """Give up every run."""

    @abstractmethod
    def _atomically(self, work: Callable[[], T]) -> T:
        """Call `work` in a transaction, which may be tried again."""

    @abstractmethod
    def _alive(self, tokens: Collection[str]) -> set[str]: ...

    # Runs

    def claim(self, run: str, ticket: float | None = None) -> tuple[StoredRun, bytes] | None:
        """Own a run, fence its last owner off from it and its descendants, and return it with its state.

        Raises `UsageError` if another live process owns it. A scheduler's `ticket` overrides that, unless
        a later ticket has been used.
        """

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
        """Return how many runs have each of `STATUSES`."""
        status, *owners = self._status()
        return dict(self._query(f"SELECT {status}, count(*) FROM runs GROUP BY 1", *owners))

    def prune(self, before: float, *, dry_run: bool = False) -> list[str]:
        """Delete each run that had ended by then, with its children. Return their ids."""
        # No one resumes a conversation that was open when its process died.
        over = f"NOT {_IS_UNFINISHED} OR conversation = 1"
        old = f"SELECT id FROM runs WHERE parent IS NULL AND ({over}) AND updated < ?"

        def prune_family(root: str) -> list[str]:
            self._query(_LOCK, root)
            is_still_old = self._query(f"{old} AND id = ?", before, root)
            if not is_still_old or self._runs("WHERE id = ?", root)[0].owned:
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
        """Return keys and bodies, in the order of the keys."""
        query = (
            "SELECT key, body FROM records WHERE run = ? AND kind = ? AND key >= ? AND key < ? ORDER BY key"
        )
        return self._query(query, run, kind, start, stop)

    def extent(self, run: str, kind: Kind) -> int:
        """Return one more than the last key, or 0 if there is no record of that kind."""
        query = "SELECT coalesce(max(key), -1) + 1 FROM records WHERE run = ? AND kind = ?"
        return int(self._query(query, run, kind)[0][0])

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
        rows = self._query("SELECT DISTINCT owner FROM runs WHERE owner IS NOT NULL")
        alive = ["-", *self._alive([owner for (owner,) in rows])]
        active = "(status = 'running' OR (status = 'waiting' AND conversation = 0))"
        lost = f"coalesce(owner, '') NOT IN {places(alive)}"
        return f"CASE WHEN {active} AND {lost} THEN 'interrupted' ELSE status END", *alive


def storable(name: str) -> str:
    """Replace the characters that a database's text cannot hold."""
    return re.sub("[\0\ud800-\udfff]", "\ufffd", name)


def places(values: Collection[object]) -> str:
    return f"({', '.join('?' * len(values))})"


def _of_types(types: Sequence[str]) -> str:
    return f"AND type IN {places(types)}" if types else ""
