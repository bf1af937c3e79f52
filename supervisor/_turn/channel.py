"""A bounded, typed channel with one reader.

anyio's memory streams yield to the loop on every receive. With nine hops to the monitors in each turn,
that would be a tenth of the turn's CPU.
"""

import asyncio
from collections import deque
from typing import Generic, Self, TypeVar

from supervisor._events.feed import Signal

T = TypeVar("T")


class Channel(Generic[T]):
    """The reader iterates, and gets all that was sent before `close`."""

    __slots__ = ("_closed", "_items", "_reader", "_room", "_size")

    def __init__(self, size: int) -> None:
        self._size = size
        self._items: deque[T] = deque()
        self._reader: asyncio.Future[None] | None = None
        self._room = Signal()
        self._closed = False

    async def send(self, item: T) -> bool:
        """Wait while it is full. Return False if it is closed."""
        while len(self._items) >= self._size and not self._closed:
            await self._room.wait()
        if not self._closed:
            self._items.append(item)
            self._wake()
        return not self._closed

    def close(self) -> None:
        self._closed = True
        self._wake()
        self._room.notify()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        while not self._items:
            if self._closed:
                raise StopAsyncIteration
            self._reader = asyncio.get_running_loop().create_future()
            await self._reader
        self._room.notify()
        return self._items.popleft()

    def _wake(self) -> None:
        if self._reader and not self._reader.done():
            self._reader.set_result(None)
