"""Where a run waits while it is paused, or about to be stopped."""

from collections.abc import Iterator
from contextlib import contextmanager

from supervisor._events.feed import Signal


class Gate:
    """Comes before each request and each tool call. A child's is closed while its parent's is."""

    def __init__(self, parent: "Gate | None") -> None:
        self._parent = parent
        self.paused: str | None = None
        self.shut = False
        self._busy = 0
        self._changed = Signal()

    @property
    def closed(self) -> "Gate | None":
        """The nearest gate that holds this run up."""
        if self.paused or self.shut:
            return self
        return self._parent.closed if self._parent else None

    def open(self) -> None:
        self.paused = None
        self._changed.notify()

    async def wait(self) -> None:
        while gate := self.closed:
            await gate._changed.wait()

    @contextmanager
    def busy(self) -> Iterator[None]:
        """Mark a tool call in flight."""
        self._busy += 1
        try:
            yield
        finally:
            self._busy -= 1
            self._changed.notify()

    async def idle(self) -> None:
        while self._busy:
            await self._changed.wait()
