"""Deleting old runs, and keeping what their marks and forks need."""

import math
import time
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import TypeVar

from supervisor._journal import shared_texts
from supervisor._journal.changes import INHERITED
from supervisor._journal.listing import places
from supervisor._journal.marks import MarkTable
from supervisor._journal.outbox import IS_MESSAGE

T = TypeVar("T")

UNFINISHED = ("queued", "running", "waiting", "paused")
IS_UNFINISHED = f"status IN {UNFINISHED}"
FAMILY = """WITH RECURSIVE family (id) AS (
    SELECT id FROM runs WHERE id = ? UNION SELECT runs.id FROM runs JOIN family ON runs.parent = family.id
) SELECT id FROM family"""
LOCK = "UPDATE runs SET version = version WHERE id = ?"

# No one resumes a conversation that was open when its process died.
_OLD = f"(parent IS NULL AND (NOT {IS_UNFINISHED} OR conversation = 1) AND updated < ?)"
_UNUSED = "NOT EXISTS (SELECT 1 FROM text_uses WHERE digest = texts.digest)"
_PAGE = 250
_STEP_SECONDS = 0.01
_SPEND_SECONDS = 48 * 3600
"""Spend caps count the last day, however soon runs are pruned."""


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
    def expire_all_messages(self) -> None: ...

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
        if dry_run:
            roots = [root for page in self._old_roots(before) for root in page]
            families = [self._family_if_over(root, before) for root in roots]
        else:
            families = [family for step in self.prune_in_steps(before) for family in step]
            for _ in self.sweep_in_steps():
                pass
        return [run for family in reversed(families) for run in family]

    def prune_in_steps(self, before: float) -> Iterator[list[list[str]]]:
        """Prune a few milliseconds' worth for each item, which lists the families that were deleted."""
        for roots in self._old_roots(before):
            yield []
            while roots:
                families, digests = self._atomically(partial(self._prune_some, roots, before))
                del roots[: len(families)]
                self._delete_if_unused(digests)
                yield families
        hour = int(min(before, self._now() - _SPEND_SECONDS) // 3600)
        self._query("DELETE FROM spend WHERE hour < ?", hour)
        self.expire_all_messages()

    def sweep_in_steps(self) -> Iterator[None]:
        """Delete the unused texts that a prune left when it was killed."""
        query = f"SELECT digest, {_UNUSED} FROM texts WHERE digest > ? ORDER BY digest LIMIT {_PAGE}"
        last = ""
        while page := self._query(query, last):
            self._delete_if_unused([digest for digest, unused in page if unused])
            last = page[-1][0]
            yield

    def shrink_in_steps(self) -> Iterator[None]:
        """Give a SQLite file's free pages back to the disk."""

        def release(pages: int) -> None:
            for _ in range(pages):  # Python's driver takes this statement for done after one page.
                self._query("PRAGMA incremental_vacuum(1)")

        [(free,)] = self._query("PRAGMA freelist_count")
        for done in range(0, free, _PAGE):
            self._atomically(partial(release, min(_PAGE, free - done)))
            yield

    def forget_writers(self) -> None:
        """Delete what PostgreSQL keeps of each process that has not written for a week."""
        self._query("DELETE FROM writers WHERE updated < clock_timestamp() - interval '7 days'")

    def _old_roots(self, before: float) -> Iterator[list[str]]:
        """Yield pages of them, newest first, so that forks go before their bases."""
        query = f"""SELECT created, id, {_OLD} FROM runs WHERE (created, id) < (?, ?)
            ORDER BY created DESC, id DESC LIMIT {_PAGE}"""
        last = [math.inf, ""]
        while page := self._query(query, before, *last):
            yield [run for _, run, is_old in page if is_old]
            last = page[-1][:2]

    def _family_if_over(self, root: str, before: float) -> list[str]:
        owners = self._query(f"SELECT owner FROM runs WHERE {_OLD} AND id = ?", before, root)
        if not owners or self._alive([owner for (owner,) in owners if owner]):
            return []
        family = [root]
        for run in family:  # For `FAMILY`, PostgreSQL may choose to read every run.
            family += (child for (child,) in self._query("SELECT id FROM runs WHERE parent = ?", run))
        return family

    def _prune_some(self, roots: list[str], before: float) -> tuple[list[list[str]], list[str]]:
        """Delete the first few. Return the family of each that was tried, and the texts that they used."""
        self._lock_forks()
        families, digests = [], set[str]()
        deadline = time.monotonic() + _STEP_SECONDS
        for root in roots:
            self._query(LOCK, root)
            for run in (family := self._family_if_over(root, before)):
                digests.update(self._delete(run))
            families.append(family)
            if time.monotonic() > deadline:
                break
        return families, list(digests)

    def _delete(self, run: str) -> list[str]:
        """Return the digests of the texts that it used."""
        self._hand_down(run)
        self._detach_marks(run, self._now())
        for table in ("records", "events", "orders", "forks"):
            self._query(f"DELETE FROM {table} WHERE run = ?", run)
        self._query(f"DELETE FROM links WHERE run = ? AND NOT {IS_MESSAGE}", run)
        self._query("DELETE FROM runs WHERE id = ?", run)
        return [each for (each,) in self._query("DELETE FROM text_uses WHERE run = ? RETURNING digest", run)]

    def _delete_if_unused(self, digests: list[str]) -> None:
        """It has its own transaction, since holding runs while waiting for the texts' lock could deadlock."""

        def delete(page: list[str]) -> None:
            self._lock_texts()
            self._query(f"DELETE FROM texts WHERE digest IN {places(page)} AND {_UNUSED}", *page)

        for at in range(0, len(digests), _PAGE):
            self._atomically(partial(delete, digests[at : at + _PAGE]))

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
