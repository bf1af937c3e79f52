"""Reading a run's messages as a tree.

A gateway's client edits its history, so its run holds every message that it ever sent or was sent, in the
order in which each first came. A message follows the one before it, unless its `Segment` says otherwise. A
*line* is a message with all that it follows, and is what the monitors saw. Other runs are a single line.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby, islice

from supervisor._journal.codec import decode
from supervisor._journal.records import Segment
from supervisor._journal.store import Store
from supervisor.messages import Message

SEGMENT_MESSAGES = 256
"""The most that one segment holds."""


class Tree:
    """The shape of the part of a run from position `start` to `stop`."""

    def __init__(self, store: Store, run: str, start: int = 0, stop: int = 2**62) -> None:
        self._store, self._run = store, run
        self._parents: dict[int, int | None] = {}
        self.asides: set[int] = set()
        """The positions of messages that are on no line."""
        self.detached: set[int] = set()
        """The positions at which a detached segment starts."""
        for first, body in store.records(run, "segment", max(start - SEGMENT_MESSAGES, 0), stop):
            segment = decode(body, Segment)
            self._parents[first] = segment.parent
            if segment.detached:
                self.detached.add(first)
            if segment.aside:
                self.asides.update(positions := range(first, first + len(segment.keys)))
                self._parents |= dict.fromkeys(positions)

    def parent(self, position: int) -> int | None:
        return self._parents.get(position, position - 1 if position else None)

    def place(self, position: int) -> dict[str, int | None]:
        """Describe where a message stands."""
        aside, detached = position in self.asides, position in self.detached
        return {"follows": self.parent(position), "aside": aside, "detached": detached}

    def line(self, last: int | None, limit: int | None = None) -> list[int]:
        """Return the positions of up to `limit` messages that end with `last`, oldest first."""
        return list(islice(self._back_from(last), limit))[::-1]

    def lines(self, length: int) -> Iterator[list[int]]:
        """Yield the parts of a tree of `length` messages: its longest line, and then what branches off.

        Each position is in one part, and a part goes on from the parent of its first.
        """
        depths: dict[int | None, int] = {None: 0}
        for position in range(length):
            if position not in self.asides:
                depths[position] = depths.get(self.parent(position), 0) + 1
        left = {position for position in depths if position is not None}
        for last in sorted(left, key=lambda position: (depths[position], position), reverse=True):
            part = []
            for position in self._back_from(last):
                if position not in left:
                    break
                left.remove(position)
                part.append(position)
            if part:
                yield part[::-1]

    def messages(self, positions: Sequence[int]) -> list[Message]:
        """Read the messages at these positions, which ascend."""
        bodies = []
        for _, pairs in groupby(enumerate(positions), lambda pair: pair[1] - pair[0]):
            stretch = [position for _, position in pairs]
            bodies += self._store.records(self._run, "message", stretch[0], stretch[-1] + 1)
        return [decode(body, Message) for _, body in bodies]

    def _back_from(self, position: int | None) -> Iterator[int]:
        while position is not None:
            yield position
            position = self.parent(position)
