"""Choosing runs, and counting them."""

import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec import Struct

from supervisor._journal.head import searchable
from supervisor._journal.tally import STOPS

QUIET_SECONDS = 600.0
"""After this long without a request, a conversation that was waiting for results is idle."""
DIMENSIONS = {"user": "account", "agent": "client", "model": "model", "tool": "tool", "kind": "kind"}
"""What runs are counted by, and the column of each."""
IS_WRONG = f"(outcome IN {STOPS} AND id IN (SELECT run FROM marks WHERE verdict = 'wrong'))"
_TROUBLED = ("halted", "failed", "paused", "interrupted")
_IS_UNREVIEWED = "(outcome = 'would_stop' AND id NOT IN (SELECT run FROM marks))"
_MAY_ASK = "conversation = 0 AND status IN ('running', 'waiting', 'paused')"
_ASKS = b',"approvals":'
"""A head has this field only while it is not 0. Inside a string, its quotes would be escaped."""

Term = tuple[Any, ...]
"""A piece of SQL, and then its values."""


class Selection(Struct, frozen=True):
    """Which runs to list. `before` is a `created` and an id. `since` and `until` bound the last activity.

    `text` is part of an id, a name or the task. `agent` is an agent's name or a client's, and `names` has
    the wanted value of other `DIMENSIONS`, where "" is none.
    """

    statuses: Sequence[str] = ()
    agent: str | None = None
    text: str | None = None
    before: tuple[float, str] | None = None
    outcomes: Sequence[str] = ()
    names: Mapping[str, str] = {}
    since: float | None = None
    until: float | None = None
    recovered: bool = False
    wrong: bool = False
    attention: bool = False
    """Those that cannot go on by themselves, and those that would have been stopped and have no mark."""
    approval: bool = False
    """Those with a call that waits for a person. They need attention too."""


class Count(NamedTuple):
    status: str
    outcome: str
    needs_attention: bool
    runs: int
    needs_approval: bool = False


class Group(NamedTuple):
    """Runs with one `key` and outcome. Those that are marked `wrong` have no part in the loops' cost."""

    key: tuple[Any, ...]
    outcome: str
    recovered: bool
    runs: int
    wrong: int
    tokens: float
    cost: float
    loop_tokens: float
    loop_cost: float


class Listing(ABC):
    """The part of a `Store` that searches its runs."""

    format: int

    @abstractmethod
    def _query(self, query: str, *values: object) -> list[Any]: ...

    @abstractmethod
    def _alive(self, tokens: Collection[str]) -> set[str]: ...

    def counts(self) -> dict[str, int]:
        """Return how many runs have each status."""
        status, *values = self._status()
        return dict(self._query(f"SELECT {status}, count(*) FROM runs GROUP BY 1", *values))

    def by_state(self, among: Selection) -> list[Count]:
        (status, *of_status), (where, *values) = self._status(), self._where(among)
        why = f"CASE WHEN {self._asks()} THEN 2 WHEN {_IS_UNREVIEWED} THEN 1 ELSE 0 END"
        query = f"""SELECT {status}, outcome, {why}, count(*) FROM runs WHERE {where} GROUP BY 1, 2, 3"""
        return [
            Count(status, outcome, why != 0 or status in _TROUBLED, runs, why == 2)
            for status, outcome, why, runs in self._query(query, *of_status, _ASKS, *values)
        ]

    def by_day(self, among: Selection, midnight: int) -> list[Group]:
        """The key is the number of days since the Unix time `midnight`."""
        return self._groups(among, [f"CAST({self._floor(f'(updated - ({midnight:d})) / 86400')} AS integer)"])

    def by_names(self, among: Selection) -> list[Group]:
        """The key has a name for each of `DIMENSIONS`."""
        return self._groups(among, list(DIMENSIONS.values()))

    def _groups(self, among: Selection, columns: Sequence[str]) -> list[Group]:
        """SQLite's index has these columns in this order, so it needs no sorting. Marks are few."""
        where, *values = self._where(among)
        key = ", ".join((*columns, "outcome", "recovered"))
        in_loops = (f"CASE WHEN {IS_WRONG} THEN 0 ELSE {each} END" for each in ("loop_tokens", "loop_cost"))
        sums = ", ".join(f"sum(CAST({each} AS float8))" for each in ("tokens", "cost", *in_loops))
        query = f"""SELECT {key}, count(*), count(CASE WHEN {IS_WRONG} THEN 1 END), {sums}
            FROM runs WHERE {where} GROUP BY {key}"""
        return [Group(row[: len(columns)], *row[len(columns) :]) for row in self._query(query, *values)]

    def _floor(self, number: str) -> str:
        """SQLite may lack `floor`, and its cast to an integer rounds a positive number down anyway."""
        return number

    def _contains(self, column: str) -> str:
        """A test of whether a column of bytes has the next value in it."""
        return f"position(? IN {column}) > 0"

    def _asks(self) -> str:
        """A test that takes `_ASKS`. It reads only the heads of unfinished launched runs, which are few."""
        own = f"SELECT {self._contains('own.head')} FROM runs AS own WHERE own.id = runs.id"
        return f"(CASE WHEN {_MAY_ASK} THEN ({own}) ELSE FALSE END)"

    def _where(self, among: Selection, *more: Term) -> Term:
        terms: list[Term] = [("TRUE",), *more]
        if among.agent is not None:
            terms.append(("? IN (agent, client)", among.agent))
        if among.text:
            pattern = "".join(f"!{c}" if c in "!%_" else c for c in searchable(among.text))
            terms.append(("words LIKE ? ESCAPE '!'", f"%{pattern}%"))
        if among.before:
            terms.append(("(created, id) < (?, ?)", *among.before))
        if among.since is not None:
            terms.append(("updated >= ?", among.since))
        if among.until is not None:
            terms.append(("updated < ?", among.until))
        if among.outcomes:
            terms.append((f"outcome IN {places(among.outcomes)}", *among.outcomes))
        terms += ((f"{DIMENSIONS[dimension]} = ?", name) for dimension, name in among.names.items())
        terms += [("recovered = 1",)] * among.recovered + [(IS_WRONG,)] * among.wrong
        if among.statuses:
            status, *values = self._status()
            terms.append((f"{status} IN {places(among.statuses)}", *values, *among.statuses))
        if among.attention:
            status, *values = self._status()
            terms.append((f"({status} IN {_TROUBLED} OR {_IS_UNREVIEWED} OR {self._asks()})", *values, _ASKS))
        if among.approval:
            terms.append((f"id IN (SELECT id FROM runs WHERE {self._asks()})", _ASKS))
        return " AND ".join(term[0] for term in terms), *(value for term in terms for value in term[1:])

    def _live_owners(self) -> Collection[str]:
        rows = self._query("SELECT DISTINCT owner FROM runs WHERE owner IS NOT NULL")
        return self._alive([owner for (owner,) in rows])

    def _status(self) -> Term:
        """An expression for `StoredRun.status`."""
        alive = ["-", *self._live_owners()]
        active = "(status = 'running' OR (status = 'waiting' AND conversation = 0))"
        lost = f"coalesce(owner, '') NOT IN {places(alive)}"
        quiet = "status = 'waiting' AND conversation = 1 AND updated < ?"
        cases = f"WHEN {active} AND {lost} THEN 'interrupted' WHEN {quiet} THEN 'idle'"
        return f"CASE {cases} ELSE status END", *alive, time.time() - QUIET_SECONDS


def places(values: Collection[object]) -> str:
    return f"({', '.join('?' * len(values))})"
