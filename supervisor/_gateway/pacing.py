"""Long work on the event loop, in slices.

A thread would not do: while it computes, each system call of the loop's waits for the interpreter's lock.
"""

import asyncio
import time

SLICE_SECONDS = 0.002
_SLICE_BYTES = 2 * 2**20


class Pace:
    """Await it between the steps of some work. It lets other tasks run whenever a slice is used up."""

    def __init__(self) -> None:
        self._until = time.monotonic() + SLICE_SECONDS

    async def __call__(self) -> None:
        if time.monotonic() > self._until:
            await asyncio.sleep(0)
            self._until = time.monotonic() + SLICE_SECONDS

    @staticmethod
    async def after(size: int) -> None:
        """Let other tasks run, if one pass over that many bytes takes about a slice or more."""
        if size > _SLICE_BYTES:
            await asyncio.sleep(0)
