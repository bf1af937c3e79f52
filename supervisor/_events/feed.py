"""Broadcast that never waits for a reader."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from typing import Any, Generic, Protocol, Self, TypeVar

import anyio.lowlevel

from supervisor.errors import ConfigError, UsageError

T = TypeVar("T")
T_contra = TypeVar("T_contra", contravariant=True)

_log = logging.getLogger("supervisor")


class Listener(Protocol[T_contra]):
    """Is called as each item is published, so it misses none. It must be quick, and do no I/O."""

    def take(self, item: T_contra, /) -> None: ...

    def end(self) -> None: ...


class Signal:
    """Wakes every task that is waiting now."""

    # Bare futures take a fraction of the memory and CPU of an `anyio.Event`.
    __slots__ = ("_waiters",)

    def __init__(self) -> None:
        self._waiters: list[asyncio.Future[None]] = []

    def notify(self) -> None:
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)
        self._waiters.clear()

    async def wait(self, other: "Signal | None" = None) -> None:
        """Return when this signal is notified, or the `other` is."""
        waiter = asyncio.get_running_loop().create_future()
        self._waiters.append(waiter)
        if other:
            other._waiters.append(waiter)
        try:
            await waiter
        finally:
            if waiter in self._waiters:
                self._waiters.remove(waiter)
            if other and waiter in other._waiters:
                other._waiters.remove(waiter)


class Buffer(Generic[T]):
    """Keeps the newest `size` items, and counts those that it drops.

    `merge` may join two neighbours into one, so that small pieces of text do not use up the room.
    """

    __slots__ = ("_merge", "_size", "items", "last_missed", "missed")

    def __init__(self, size: int, merge: Callable[[T, T], T | None] | None = None) -> None:
        self._size = size
        self._merge = merge
        self.items: deque[T] = deque()
        self.missed = 0
        self.last_missed: T | None = None

    def put(self, item: T) -> None:
        if self._merge and self.items and (merged := self._merge(self.items[-1], item)) is not None:
            self.items[-1] = merged
            return
        self.items.append(item)
        if len(self.items) > self._size:
            self.last_missed = self.items.popleft()
            self.missed += 1


class Feed(Generic[T]):
    """Gives each subscriber its own buffer, filled first from the last `backlog` items.

    `gap` makes the item that tells a reader how many it missed, from the count and the last of them.
    """

    def __init__(
        self, backlog: int, gap: Callable[[int, T], T], merge: Callable[[T, T], T | None] | None = None
    ) -> None:
        self.gap = gap
        self.merge = merge
        self.backlog = Buffer(backlog, merge) if backlog else None
        self.subscribers: list[Subscription[T]] = []
        self.listeners: tuple[Listener[T], ...] = ()
        self.on_record: Callable[[T, Any], None] | None = None
        """Gets each event with its run's recorder, in time to add to the write that will hold the event."""
        self.ended = False

    def publish(self, item: T) -> None:
        if self.backlog is not None:
            self.backlog.put(item)
        for subscriber in self.subscribers:
            subscriber._put(item)
        for listener in self.listeners:
            _guarded(listener.take, item)

    def has_reader_of(self, item: T) -> bool:
        return bool(self.listeners) or any(each._wants(item) for each in self.subscribers)

    def recorded(self, item: T, recorder: object) -> None:
        if self.on_record:
            _guarded(self.on_record, item, recorder)

    def forget(self) -> None:
        """Start the backlog afresh."""
        if self.backlog is not None:
            self.backlog.items.clear()
            self.backlog.missed = 0

    def end(self) -> None:
        """Let each present subscriber finish once it has read what it has."""
        self.ended = True
        for subscriber in tuple(self.subscribers):
            subscriber._end()
        for listener in self.listeners:
            _guarded(listener.end)


def _guarded(call: Callable[..., None], *arguments: object) -> None:
    try:
        call(*arguments)
    except Exception:  # a listener's fault must not end a run
        _log.exception("a listener failed")


class Subscription(Generic[T]):
    """An async context manager, and then an async iterator. Falling behind slows no one."""

    def __init__(self, feed: Feed[T], size: int, wanted: Callable[[T], bool] | None = None) -> None:
        if size < 1:
            raise ConfigError(f"buffer: expected 1 or more, got {size!r}")
        self._feed = feed
        self._wanted = wanted
        self._buffer = Buffer(size, feed.merge)
        self._changed = Signal()
        self._entered = False
        self._ended = False

    async def __aenter__(self) -> Self:
        if self._entered:
            raise UsageError("a subscription is entered once; subscribe again for another")
        self._entered = True
        if (backlog := self._feed.backlog) is not None:
            self._buffer.missed, self._buffer.last_missed = backlog.missed, backlog.last_missed
            for item in backlog.items:
                self._put(item)
        self._ended = self._feed.ended
        if not self._ended:
            self._feed.subscribers.append(self)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._end()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        if not self._entered:
            raise UsageError("enter a subscription with `async with` before reading it")
        await anyio.lowlevel.checkpoint_if_cancelled()
        buffer = self._buffer
        while not buffer.items and not buffer.missed:
            if self._ended:
                raise StopAsyncIteration
            await self._changed.wait()
        if buffer.missed and buffer.last_missed is not None:
            count, buffer.missed = buffer.missed, 0
            return self._feed.gap(count, buffer.last_missed)
        return buffer.items.popleft()

    def _wants(self, item: T) -> bool:
        return self._wanted is None or self._wanted(item)

    def _put(self, item: T) -> None:
        if self._wanted is None or self._wanted(item):
            self._buffer.put(item)
            self._changed.notify()

    def _end(self) -> None:
        if not self._ended:
            self._ended = True
            self._feed.subscribers.remove(self)
            self._changed.notify()
