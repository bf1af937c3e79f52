"""Links in memory, for a gateway that goes on while its journal cannot be used."""

from collections import OrderedDict
from collections.abc import Iterable

from supervisor._journal.changes import Link

_BYTES_PER_LINK = 250


class LinkCache:
    """The `bodies` of the latest links by key, up to about `limit` bytes."""

    def __init__(self, limit: int) -> None:
        self.bodies: OrderedDict[str, bytes] = OrderedDict()
        self._room = limit

    def add(self, links: Iterable[Link]) -> None:
        for link in links:
            self._remove(link.replaces or "")
            self._remove(link.key)
            self.bodies[link.key] = link.body
            self._room -= _BYTES_PER_LINK + len(link.body)
        while self._room < 0:
            self._remove(next(iter(self.bodies)))

    def _remove(self, key: str) -> None:
        if (body := self.bodies.pop(key, None)) is not None:
            self._room += _BYTES_PER_LINK + len(body)
