"""A row for each recent stay of a run on a fleet's worker. One that outlasts its worker is a sign of a crash.

They are records of the run, so a prune deletes them. They are written outside its batches, so that a worker
which has lost the run can still say that it is alive.
"""

from abc import ABC, abstractmethod
from typing import Any

from msgspec import Struct

from supervisor._journal.codec import decode, encode

_OF_RUN = "run = ? AND kind = 'stay'"


class Stay(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """`key` grows with each attempt. `began` is by the database's clock, and `turns` the family's then."""

    key: int
    worker: str
    began: float
    turns: int
    group: int = 0
    """How many suspects were tried together, if it was a trial."""
    alone: bool = False
    """Whether the worker had no other run."""
    lasted: float | None = None
    """In seconds. It is set once the stay has been judged a loss."""


class StayTable(ABC):
    """The part of the PostgreSQL store that keeps stays."""

    _token: str | None

    @abstractmethod
    def _query(self, query: str, *values: object) -> list[Any]: ...

    @abstractmethod
    def _now(self) -> float: ...

    def begin_stay(self, run: str, key: int, *, turns: int, group: int, alone: bool) -> None:
        worker, now = str(self._token), self._now()
        stay = Stay(key=key, worker=worker, began=now, turns=turns, group=group, alone=alone)
        query = """INSERT INTO records SELECT id, 'stay', ?, ? FROM runs WHERE id = ?
            ON CONFLICT (run, kind, key) DO UPDATE SET body = excluded.body"""
        self._query(query, key, encode(stay), run)

    def stays(self, run: str, before: int) -> list[Stay]:
        query = f"SELECT body FROM records WHERE {_OF_RUN} AND key < ? ORDER BY key"
        return [decode(body, Stay) for (body,) in self._query(query, run, before)]

    def update_stay(self, run: str, stay: Stay) -> None:
        self._query(f"UPDATE records SET body = ? WHERE {_OF_RUN} AND key = ?", encode(stay), run, stay.key)

    def forget_stay(self, run: str, key: int, *, and_earlier: bool = False) -> None:
        query = f"DELETE FROM records WHERE {_OF_RUN} AND key BETWEEN ? AND ?"
        self._query(query, run, 0 if and_earlier else key, key)

    def is_as_left(self, run: str, stay: Stay) -> bool:
        """Whether that worker never gave the run up, and no process has claimed it since."""
        return bool(self._query("SELECT 1 FROM runs WHERE id = ? AND owner = ?", run, stay.worker))

    def has_order_in_hand(self, run: str) -> bool:
        return bool(self._query("SELECT 1 FROM orders WHERE run = ? AND taken = 1 AND answer IS NULL", run))
