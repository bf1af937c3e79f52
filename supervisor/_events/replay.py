"""One run's events from any point, with gaps filled from the journal."""

from collections import deque
from collections.abc import Callable
from typing import Self

from msgspec.structs import replace

from supervisor._events.feed import Subscription
from supervisor._events.reporter import Reporter, event_feed
from supervisor._journal.codec import decode_event
from supervisor._journal.journal import Journal
from supervisor._journal.store import Store
from supervisor.errors import ConfigError
from supervisor.events import Event, EventsMissed

_PAGE = 500


class Replay(Subscription[Event]):
    """`source` is the run's reporter, if the run is in this process."""

    def __init__(
        self,
        run: str,
        source: Reporter | None,
        journal: Journal | None,
        wanted: Callable[[Event], bool],
        after: int,
        buffer: int,
    ) -> None:
        if type(after) is not int or after < 0:
            raise ConfigError(f"after: {after!r} is not valid; use the seq of an event, or 0")
        feed = source.feed if source else event_feed(0)
        feed.ended = feed.ended or source is None
        # With a journal, a gap is seen in the numbers, so every event must come through.
        super().__init__(feed, buffer, None if journal else lambda e: e.seq > after and wanted(e))
        self._run, self._source, self._journal, self._filter = run, source, journal, wanted
        self._last = after
        self._stored: deque[Event] = deque()
        self._ahead: Event | None = None
        self._end_seq: float | None = None
        """Where the reader stops, once the live events have."""

    async def __aenter__(self) -> Self:
        if self._source is None and self._journal and not await self._journal.call(self._exists):
            raise KeyError(self._run)
        return await super().__aenter__()

    async def __anext__(self) -> Event:
        if self._journal is None:
            while isinstance(event := await super().__anext__(), EventsMissed):
                if event.seq > self._last:
                    return replace(event, count=min(event.count, event.seq - self._last))
            return event
        while True:
            event = await self._next_in_order(self._journal)
            self._last = event.seq
            if self._filter(event):
                return event

    def _wants(self, item: Event) -> bool:
        return self._filter(item)

    def _end(self) -> None:
        if self._end_seq is None:
            self._end_seq = self._source.published if self._source else float("inf")
        super()._end()

    def _exists(self, store: Store) -> bool:
        return store.run(self._run) is not None

    def _page(self, store: Store) -> list[Event]:
        return [decode_event(body) for body in store.events(self._run, self._last, _PAGE)]

    async def _next_in_order(self, journal: Journal) -> Event:
        while not self._stored:
            while not self._ahead or self._ahead.seq <= self._last or isinstance(self._ahead, EventsMissed):
                try:
                    self._ahead = await super().__anext__()
                except StopAsyncIteration:
                    self._ahead = None
                    self._end()
                    break
            if self._ahead and self._ahead.seq == self._last + 1:
                return self._ahead
            last = self._ahead.seq if self._ahead else self._end_seq or 0
            if last > self._last:
                self._stored.extend(e for e in await journal.read(self._page) if e.seq <= last)
            if not self._stored:
                if self._ahead:  # pruned meanwhile
                    return self._ahead
                raise StopAsyncIteration
        return self._stored.popleft()
