"""Deleting old runs, and keeping what their marks and forks need."""

from abc import abstractmethod
from collections.abc import Callable, Collection
from functools import partial
from typing import TypeVar

from supervisor._journal import shared_texts
from supervisor._journal.changes import INHERITED
from supervisor._journal.marks import MarkTable

T = TypeVar("T")

UNFINISHED = ("queued", "running", "waiting", "paused")
IS_UNFINISHED = f"status IN {UNFINISHED}"
FAMILY = """WITH RECURSIVE family (id) AS (
    SELECT id FROM runs WHERE id = ? UNION SELECT runs.id FROM runs JOIN family ON runs.parent = family.id
) SELECT id FROM family"""
LOCK = "UPDATE runs SET version = version WHERE id = ?"


class Pruning(MarkTable):
    """The part of a `Store` that deletes runs."""

    @abstractmethod
    def _now(self) -> float: ...

    @abstractmethod
    def _atomically(self, work: Callable[[], T]) -> T:
        """Call `work` in a transaction, which may be tried again."""

    @abstractmethod
    def _alive(self, tokens: Collection[str]) -> set[str]: ...

    @abstractmethod
    def _lock_texts(self) -> None:
        """Wait for the writes that use shared texts, and hold off others until this transaction ends."""

    @abstractmethod
    def _lock_forks(self) -> None:
        """Hold off other prunes until this transaction ends, since each rearranges the chains of forks."""

    def prune(self, before: float, *, dry_run: bool = False) -> list[str]:
        """Delete each run that had ended by then, with its children. Return their ids.

        A dry run writes nothing, so a store that was opened only to read can do it.
        """
        # No one resumes a conversation that was open when its process died.
        over = f"NOT {IS_UNFINISHED} OR conversation = 1"
        old = f"parent IS NULL AND ({over}) AND updated < ?"

        def family_if_over(root: str) -> list[str]:
            owners = self._query(f"SELECT owner FROM runs WHERE {old} AND id = ?", before, root)
            if not owners or self._alive([owner for (owner,) in owners if owner]):
                return []
            return [run for (run,) in self._query(FAMILY, root)]

        def prune_family(root: str) -> list[str]:
            self._lock_forks()
            self._query(LOCK, root)
            for run in (family := family_if_over(root)):
                self._hand_down(run)
                self._detach_marks(run, self._now())
                for table in ("records", "links", "events", "orders", "forks", "text_uses", "summaries"):
                    self._query(f"DELETE FROM {table} WHERE run = ?", run)
                self._query("DELETE FROM runs WHERE id = ?", run)
            return family

        def delete_unused_texts() -> None:
            self._lock_texts()
            self._query(
                "DELETE FROM texts WHERE NOT EXISTS (SELECT 1 FROM text_uses WHERE digest = texts.digest)"
            )

        # A transaction for each, so that live runs never wait long. Forks go before their bases.
        roots = self._query(f"SELECT id FROM runs WHERE {old} ORDER BY created DESC", before)
        if dry_run:
            families = [family_if_over(root) for (root,) in roots]
        else:
            families = [self._atomically(partial(prune_family, root)) for (root,) in roots]
            self._atomically(delete_unused_texts)
        return [run for family in reversed(families) for run in family]

    def _hand_down(self, run: str) -> None:
        """Give a run's longest fork what that has of it, and make that the base of its other forks."""
        query = "SELECT run, length FROM forks WHERE base = ? ORDER BY length DESC, run LIMIT 1"
        if not (longest := self._query(query, run)):
            return
        [(heir, length)] = longest
        self._query("DELETE FROM forks WHERE run = ?", heir)
        self._query("UPDATE forks SET base = ? WHERE base = ?", heir, run)
        for base, inherited in self._query("SELECT base, length FROM forks WHERE run = ?", run):
            self._query("INSERT INTO forks VALUES (?, ?, ?)", heir, base, min(length, inherited))

        digests: set[str] = set()
        for table, which in (("records", f"kind IN {INHERITED} AND key < ?"), ("links", "position < ?")):
            query = f"UPDATE {table} SET run = ? WHERE run = ? AND {which} RETURNING body"
            for (body,) in self._query(query, heir, run, length):
                digests.update(shared_texts.digests(body))
        for digest in digests:
            self._query("INSERT INTO text_uses VALUES (?, ?) ON CONFLICT DO NOTHING", heir, digest)
