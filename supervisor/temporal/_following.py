"""Events from the journal, whichever process wrote them."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Self

import anyio

from supervisor._journal.codec import decode_event
from supervisor._journal.journal import Journal
from supervisor._journal.store import UNFINISHED, Store, Unreachable
from supervisor._views.following import POLL_SECONDS, Cursor
from supervisor.errors import UsageError
from supervisor.events import Event

_PAGE = 500


class Following(ABC):
    """An async context manager, and then an async iterator. However slow its reader, it misses nothing."""

    def __init__(self, journal: Journal, wanted: Callable[[Event], bool]) -> None:
        self._journal, self._wanted = journal, wanted
        self._read: deque[Event] = deque()
        self._entered = self._over = False

    async def __aenter__(self) -> Self:
        await self._journal.browse(self._begin)
        self._entered = True
        return self

    async def __aexit__(self, *_: object) -> None:
        self._over = True

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        if not self._entered:
            raise UsageError("enter a subscription with `async with` before reading it")
        while not self._read:
            if self._over or self._journal.closed:
                raise StopAsyncIteration
            page = []
            # A page that was read must not be dropped. The runs outlast an outage, so their reader does too.
            with anyio.CancelScope(shield=True), suppress(Unreachable):
                self._read.extend(filter(self._wanted, page := await self._journal.browse(self._page)))
            if not (self._read or self._over or len(page) >= _PAGE):
                await anyio.sleep(POLL_SECONDS)
        return self._read.popleft()

    @abstractmethod
    def _begin(self, store: Store) -> None: ...

    @abstractmethod
    def _page(self, store: Store) -> list[Event]: ...


class AllRuns(Following):
    def _begin(self, store: Store) -> None:
        self._cursor = Cursor((), None, None)
        self._cursor.start(store, None)

    def _page(self, store: Store) -> list[Event]:
        return [decode_event(body) for _, body in self._cursor.read(store)]


class OneRun(Following):
    def __init__(self, journal: Journal, wanted: Callable[[Event], bool], run: str, after: int) -> None:
        super().__init__(journal, wanted)
        self._run, self._after = run, after

    def _begin(self, store: Store) -> None:
        if store.run(self._run) is None:
            raise KeyError(self._run)

    def _page(self, store: Store) -> list[Event]:
        stored = store.run(self._run)
        behind = stored is not None and stored.seq > self._after
        page = [decode_event(body) for body in store.events(self._run, self._after, _PAGE)] if behind else []
        self._after = page[-1].seq if page else self._after
        self._over = stored is None or (stored.head.status not in UNFINISHED and self._after >= stored.seq)
        return page
