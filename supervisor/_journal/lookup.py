"""What a gateway reads from the journal in order to answer a request."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from supervisor._journal.changes import Kind
from supervisor._journal.store import Store, StoredRun


class Lookup:
    """A store's records, with the links that still wait to be written. Without a store it has only those."""

    def __init__(self, store: Store | None, unwritten: Mapping[str, bytes] = {}) -> None:
        self._store, self._unwritten = store, unwritten

    def links(self, keys: Sequence[str]) -> dict[str, bytes]:
        stored = self._store.links(keys) if self._store else {}
        return stored | self._in_memory(keys)

    def link(self, key: str) -> bytes | None:
        return self.links([key]).get(key)

    def linked(self, keys: Sequence[str]) -> set[str]:
        return (self._store.linked(keys) if self._store else set()) | self._in_memory(keys).keys()

    def links_under(self, prefix: str, limit: int = 2**31) -> dict[str, bytes]:
        stored = self._store.links_under(prefix, limit) if self._store else {}
        return stored | self._in_memory([key for key in tuple(self._unwritten) if key.startswith(prefix)])

    def state(self, run: str) -> tuple[StoredRun, bytes] | None:
        return self._store.state(run) if self._store else None

    def records(self, run: str, kind: Kind, start: int, stop: int) -> list[tuple[int, bytes]]:
        return self._store.records(run, kind, start, stop) if self._store else []

    def extent(self, run: str, kind: Kind) -> int:
        return self._store.extent(run, kind) if self._store else 0

    def spend(self, since_hour: int) -> list[tuple[str, int, float]]:
        return self._store.spend(since_hour) if self._store else []

    def _in_memory(self, keys: Sequence[str]) -> dict[str, bytes]:
        """The event loop may remove a link at any moment, so each is looked up just once."""
        found = {}
        for key in keys if self._unwritten else ():
            with suppress(KeyError):
                found[key] = self._unwritten[key]
        return found
