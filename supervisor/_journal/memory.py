"""A store that lasts only as long as its process, and forgets its oldest runs to stay small."""

import math
import sqlite3
from collections.abc import Collection, Sequence
from pathlib import Path

from msgspec.structs import replace

from supervisor._journal.changes import Batch
from supervisor._journal.codec import encode
from supervisor._journal.sqlite import SqliteStore
from supervisor._journal.sqlite_file import MIGRATIONS
from supervisor._journal.store import StoredRun

KEPT_BYTES = 64 * 2**20
_USED_BYTES = """SELECT (page_count - freelist_count) * page_size
    FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""
_OLDEST_TENTH = (
    """SELECT updated FROM runs ORDER BY updated LIMIT 1 OFFSET (SELECT count(*) / 10 FROM runs)"""
)


class MemoryStore(SqliteStore):
    def __init__(self) -> None:
        self.path, self.format = Path("memory"), len(MIGRATIONS)
        self._owner, self._token, self._patience = None, "memory", 0.0
        self._db = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
        for statements in MIGRATIONS:
            for statement in statements:
                self._query(statement)

    def write(self, batches: Sequence[Batch]) -> set[str]:
        fenced = super().write(batches)
        if self._query(_USED_BYTES)[0][0] > KEPT_BYTES:
            for (updated,) in self._query(_OLDEST_TENTH):
                self.prune(math.nextafter(updated, math.inf))
        return fenced

    def add_summary(self, run: StoredRun) -> None:
        """Copy as much of another journal's run as is needed to count it."""
        self._write_head(Batch(run.id, 0, encode(replace(run.head, parent=None)), b""))
        self._query("UPDATE runs SET created = ?, updated = ? WHERE id = ?", run.created, run.updated, run.id)

    def _alive(self, tokens: Collection[str]) -> set[str]:
        return set(tokens)
