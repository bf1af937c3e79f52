"""The store in PostgreSQL. An owner's sign of life is an advisory lock, which ends with its connection."""

import secrets
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, suppress
from typing import Any, TypeVar

import msgspec

from supervisor._journal import postgres_schema
from supervisor._journal.changes import Answer, Batch, Drop, Fork, Put, SharedText
from supervisor._journal.postgres_link import Connection, Link
from supervisor._journal.postgres_stays import StayTable
from supervisor._journal.store import Store, storable
from supervisor.errors import JournalError

T = TypeVar("T")

OUTAGE_SECONDS = 60.0
_READER_OUTAGE_SECONDS = 5.0


def examine_database(url: str, name: str, passwords: list[str]) -> int:
    """Return the format version that a writer would find, without waiting out an outage."""
    with closing(Link(url, name, passwords, prepare=lambda _: None, patience=0)) as link:
        return link.use(lambda db: postgres_schema.examine(db, name))


class PostgresStore(Store, StayTable):
    def __init__(self, url: str, name: str, passwords: list[str], *, read_only: bool) -> None:
        self._token = None if read_only else str(secrets.randbits(62))
        self._serial = 0
        self._settled = 0, 0.0
        self._name = name
        patience = _READER_OUTAGE_SECONDS if read_only else OUTAGE_SECONDS
        self._link = Link(url, name, passwords, self._prepare, patience)

    def write(self, batches: Sequence[Batch]) -> set[str]:
        bodies: list[bytes] = []
        steps = [step for batch in batches for step in self._steps(batch, bodies)]
        self._serial += 1
        query = "SELECT pg_temp.write(?, ?, ?::jsonb, %b::bytea[])"
        payload = msgspec.json.encode(steps).decode()
        return set(self._query(query, self._token, self._serial, payload, bodies)[0][0])

    def add_spend(self, provider: str, hour: int, cost: float) -> None:
        """It is numbered as a write is, so that it counts once even if it is sent again."""
        step = {"op": "spend", "run": "", "name": storable(provider), "key": hour, "cost": cost}
        self._serial += 1
        query = "SELECT pg_temp.write(?, ?, ?::jsonb, '{}')"
        self._query(query, self._token, self._serial, msgspec.json.encode([step]).decode())

    def position(self, *, seconds: float = 0.0) -> int:
        """Writers commit out of order. They share a lock, so whoever gets it alone has outwaited them."""
        settled, when = self._settled
        if time.monotonic() - when >= seconds:
            query = "SELECT CASE WHEN is_called THEN last_value ELSE 0 END FROM events_position_seq"
            [(drawn,)] = self._query(query)
            if drawn != settled:
                self._query(f"SELECT pg_advisory_xact_lock({postgres_schema.EVENTS_LOCK})")
            self._settled = drawn, time.monotonic()
        return self._settled[0]

    def ordered(self) -> list[str]:
        """It is asked again soon, so it waits for no outage; and its connecting renews our sign of life."""
        return self._link.use(lambda _: Store.ordered(self), patient=False)

    def prune(self, before: float, *, dry_run: bool = False) -> list[str]:
        if not dry_run:
            self._query("DELETE FROM writers WHERE updated < clock_timestamp() - interval '7 days'")
        return super().prune(before, dry_run=dry_run)

    def stop_waiting(self) -> None:
        self._link.patience = 0.0

    def close(self) -> None:
        """The lock is given up first, since the server takes a moment to notice a closed connection."""
        with suppress(JournalError):
            if self._token:
                self._link.use(lambda db: db.execute("SELECT pg_advisory_unlock_all()"), patient=False)
        self._link.close()

    def _prepare(self, db: Connection) -> None:
        self.format = postgres_schema.bring_up_to_date(db, self._name, create=self._token is not None)
        if self._token:
            db.execute(postgres_schema.WRITE)
            # Shared, because the server may not yet have noticed that our last connection is gone.
            db.execute("SELECT pg_advisory_lock_shared(%s::bigint)", [self._token])

    def _query(self, query: str, *values: object) -> list[Any]:
        def work(db: Connection) -> list[Any]:
            cursor = db.execute(query.replace("?", "%s"), values, binary=True)
            return cursor.fetchall() if cursor.description else []

        rows = self._link.use(work)
        self.progressed_at = time.monotonic()
        return rows

    def _atomically(self, work: Callable[[], T]) -> T:
        def within(db: Connection) -> T:
            with db.transaction():
                return work()

        return self._link.use(within)

    def _alive(self, tokens: Collection[str]) -> set[str]:
        others = set(tokens) - {self._token}
        live = self._query(postgres_schema.LIVE_TOKENS) if others else []
        return set(tokens) - others.difference(token for (token,) in live)

    def _live_owners(self) -> Collection[str]:
        """The locks are few. Reading the runs' owners would need an index that each write must change."""
        return {token for (token,) in self._query(postgres_schema.LIVE_TOKENS)} | {self._token or "-"}

    def _lock_texts(self) -> None:
        self._query(f"SELECT pg_advisory_xact_lock({postgres_schema.TEXTS_LOCK})")

    def _lock_forks(self) -> None:
        self._query(f"SELECT pg_advisory_xact_lock({postgres_schema.FORKS_LOCK})")

    def _floor(self, number: str) -> str:
        return f"floor({number})"

    def _now(self) -> float:
        return float(self._query("SELECT extract(epoch FROM clock_timestamp())::float8")[0][0])

    def _steps(self, batch: Batch, bodies: list[bytes]) -> Iterator[dict[str, Any]]:
        def step(op: str, *data: bytes, **fields: object) -> dict[str, Any]:
            bodies.extend(data)
            return {"op": op, "run": batch.run, "body": len(bodies) - len(data) + 1, **fields}

        columns = self._columns(batch)
        if fork := batch.fork:
            yield step("base", name=fork.base, key=fork.length)
        yield step("head", batch.head, batch.state, name=columns.pop("agent"), **columns)
        for change in batch.stored_changes():
            if isinstance(change, Put):
                yield step("put", change.body, name=change.kind, key=change.key)
            elif isinstance(change, Drop):
                yield step("drop", name=change.kind, key=change.start, stop=change.stop)
            elif isinstance(change, Answer):
                yield step("answer", change.body, key=change.order)
            elif isinstance(change, SharedText):
                yield step("text", change.body, name=change.digest)
            elif isinstance(change, Fork):
                yield step("fork", name=change.base, key=change.length)
            else:
                if change.replaces:
                    yield step("unlink", name=change.replaces)
                yield step("link", change.body, name=storable(change.key), key=change.position)
        for seq, kind, body in batch.events:
            yield step("event", body, name=kind, key=seq)
        for provider, hour, cost in batch.spend:
            yield step("spend", name=storable(provider), key=hour, cost=cost)
