"""Reading every run's events in the journal's order, from a position that a reader can come back to."""

from collections.abc import Iterable
from typing import Any

import msgspec

from supervisor import events
from supervisor._events.reporter import event_class
from supervisor._journal.codec import decode
from supervisor._journal.store import Store
from supervisor.errors import JournalError, UsageError

POLL_SECONDS = 0.2
_PAGE = 500


class _Source(msgspec.Struct):
    agent: str


class Cursor:
    """Reads the events that match a filter, after `position`. An unknown type raises `ConfigError`."""

    def __init__(self, types: Iterable[str], run: str | None, agent: str | None) -> None:
        self._types = sorted({name.strip() for given in types for name in given.split(",")} - {""})
        for name in self._types:
            event_class(name)
        self._run, self._agent = run, agent
        self.position = 0
        self.behind = False

    def start(self, store: Store, after: int | None) -> None:
        """Move to the position `after`, or to the end of the journal if it is None."""
        last = store.position()
        if after is not None and after > last:
            raise UsageError(f"this journal's events end at id {last}, so id {after} is from another journal")
        self.position = last if after is None else after

    def read(self, store: Store) -> list[tuple[int, bytes]]:
        """The next events, with their positions. `behind` then says whether more are waiting."""
        last = store.position(seconds=POLL_SECONDS / 2)  # so that many readers share one look
        page = store.feed(self.position, last, _PAGE, self._run, self._types) if last > self.position else []
        self.behind = len(page) == _PAGE
        self.position = page[-1][0] if self.behind else max(last, self.position)
        return [row for row in page if self._wants(row[1])]

    def _wants(self, body: bytes) -> bool:
        try:
            return self._agent is None or decode(body, _Source).agent == self._agent
        except JournalError:
            return True  # It may have been this agent's, so the reader must learn of it.


def schema() -> dict[str, Any]:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "A loop-supervisor event"}
    return dialect | msgspec.json.schema(events._ANY)
