"""Marks: an operator's verdicts on interventions, each with a copy of what it is about."""

from abc import ABC, abstractmethod
from typing import Any, Literal

from msgspec import Struct

Verdict = Literal["right", "wrong"]


class StoredMark(Struct, frozen=True):
    """`pruned` is when its run was deleted, or 0. A later run may have the same id."""

    run: str
    intervention: int
    verdict: Verdict
    pruned: float = 0.0


class MarkTable(ABC):
    """The part of a `Store` that keeps marks. A recording outlives its run."""

    format: int
    """The journal's format version. Only a reader leaves an old journal as it is."""

    @abstractmethod
    def _query(self, query: str, *values: object) -> list[Any]:
        """Run a statement that has a `?` for each value, and return its rows."""

    def mark(self, run: str, intervention: int, verdict: Verdict | None) -> None:
        """Give a verdict, or with None take back the mark and its recording."""
        which = "run = ? AND intervention = ?"
        if verdict is None:
            # In this order, a crash between the two leaves no recording for a later mark to take as its own.
            self._query(f"DELETE FROM recordings WHERE {which} AND pruned = 0", run, intervention)
            self._query(f"DELETE FROM marks WHERE {which}", run, intervention)
        else:
            query = """INSERT INTO marks SELECT id, ?, ? FROM runs WHERE id = ?
                ON CONFLICT (run, intervention) DO UPDATE SET verdict = excluded.verdict"""
            self._query(query, intervention, verdict, run)

    def forget_pruned_mark(self, run: str, intervention: int) -> bool:
        """Delete a mark that has outlived its run, and say whether there was one."""
        query = "DELETE FROM recordings WHERE run = ? AND intervention = ? AND pruned > 0 RETURNING 1"
        return bool(self._query(query, run, intervention))

    def marks(self, run: str | None = None) -> list[tuple[str, int, Verdict]]:
        """Return the marks of the runs that the journal still has."""
        if run is None:
            return self._query("SELECT run, intervention, verdict FROM marks ORDER BY 1, 2")
        return self._query("SELECT run, intervention, verdict FROM marks WHERE run = ? ORDER BY 2", run)

    def all_marks(self) -> list[StoredMark]:
        """Return those of pruned runs too."""
        query = "SELECT run, intervention, verdict, pruned FROM recordings WHERE pruned > 0 ORDER BY 4, 1, 2"
        return [StoredMark(*row) for row in (*(self._query(query) if self.format > 1 else ()), *self.marks())]

    def unrecorded_marks(self) -> list[tuple[str, int]]:
        query = """SELECT run, intervention FROM marks
            EXCEPT SELECT run, intervention FROM recordings WHERE pruned = 0"""
        return self._query(query)

    def keep_recording(self, run: str, intervention: int, body: bytes) -> None:
        """Store a mark's recording, unless it has one."""
        query = """INSERT INTO recordings SELECT run, intervention, 0, NULL, ? FROM marks
            WHERE run = ? AND intervention = ? ON CONFLICT DO NOTHING"""
        self._query(query, body, run, intervention)

    def recording(self, mark: StoredMark) -> bytes | None:
        query = "SELECT body FROM recordings WHERE run = ? AND intervention = ? AND pruned = ?"
        rows = self._query(query, mark.run, mark.intervention, mark.pruned) if self.format > 1 else []
        return next((body for (body,) in rows), None)

    def _detach_marks(self, run: str, now: float) -> None:
        """Move a run's verdicts to their recordings, as the run is pruned."""
        query = """UPDATE recordings SET pruned = ?, verdict = marks.verdict FROM marks
            WHERE pruned = 0 AND recordings.run = ? AND marks.run = recordings.run
            AND marks.intervention = recordings.intervention"""
        self._query(query, now, run)
        self._query("DELETE FROM recordings WHERE run = ? AND pruned = 0", run)
        self._query("DELETE FROM marks WHERE run = ?", run)
