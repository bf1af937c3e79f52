"""Orders: the control commands that one process leaves in the journal for the process that owns a run."""

import secrets
from abc import ABC, abstractmethod
from typing import Any

_OUR_ORDERS = "answer IS NULL AND (SELECT owner FROM runs WHERE runs.id = orders.run) = ?"
_STALE_ORDER_SECONDS = 3600.0


class OrderTable(ABC):
    """The part of a `Store` that keeps orders."""

    _token: str | None
    """What the runs that this store owns have as their `owner`."""

    @abstractmethod
    def _query(self, query: str, *values: object) -> list[Any]:
        """Run a statement that has a `?` for each value, and return its rows."""

    @abstractmethod
    def _now(self) -> float:
        """Return the time by the clock that all who share the database agree on."""

    def order(self, run: str, body: bytes, seconds: float) -> int:
        """Leave an order for whoever owns a run within that time. Return its number."""
        now, number = self._now(), secrets.randbits(62)
        self._query("DELETE FROM orders WHERE expires < ?", now - _STALE_ORDER_SECONDS)
        query = "INSERT INTO orders VALUES (?, ?, ?, ?, 0, ?, NULL) ON CONFLICT DO NOTHING"
        self._query(query, number, run, now, now + seconds, body)
        return number

    def ordered(self) -> list[str]:
        """Return the runs that this store owns, and that have unanswered orders."""
        query = f"SELECT run, max(expires) FROM orders WHERE {_OUR_ORDERS} GROUP BY run"
        found = self._query(query, self._token)
        now = self._now() if found else 0.0
        return [run for run, expires in found if expires > now]

    def unanswered(self, run: str) -> list[bytes]:
        """Return a run's orders that have no answer yet, whoever owns it."""
        query = "SELECT body FROM orders WHERE run = ? AND expires > ? AND answer IS NULL ORDER BY given"
        return [body for (body,) in self._query(query, run, self._now())]

    def take_orders(self, run: str, *, again: bool = True) -> list[tuple[int, bytes]]:
        """Return a run's unanswered orders, oldest first, if this store owns it.

        `again` includes those that were taken before, which is safe if an answer is written with its effect.
        """
        query = f"""UPDATE orders SET taken = 1 WHERE run = ? AND expires > ? AND taken <= ? AND {_OUR_ORDERS}
            RETURNING given, id, body"""
        rows = self._query(query, run, self._now(), int(again), self._token)
        return [(number, body) for _, number, body in sorted(rows)]

    def answer(self, order: int, body: bytes) -> None:
        self._query("UPDATE orders SET answer = ? WHERE id = ?", body, order)

    def collect(self, order: int) -> bytes | None:
        """Return an order's answer, if it has one."""
        return next((body for (body,) in self._query("SELECT answer FROM orders WHERE id = ?", order)), None)

    def withdraw_if_untaken(self, order: int) -> bool:
        return bool(self._query("DELETE FROM orders WHERE id = ? AND taken = 0 RETURNING id", order))

    def withdraw(self, order: int) -> bool:
        """Forget an order, and say whether that was before anyone took it."""
        return self._query("DELETE FROM orders WHERE id = ? RETURNING taken", order) == [(0,)]
