"""The event loop's time."""

import asyncio
import time


def loop_time() -> float:
    """Unlike `anyio.current_time`, this works in a timer's callback even where sniffio is installed.

    It also works where a supervised client's own thread judges a chunk. That loop's clock is the system's.
    """
    try:
        return asyncio.get_running_loop().time()
    except RuntimeError:
        return time.monotonic()


class RunClock:
    """Call it for the time that a run's monitors are told, which goes on across processes."""

    __slots__ = ("_offset",)

    def __init__(self) -> None:
        self._offset = 0.0

    def __call__(self) -> float:
        return loop_time() + self._offset

    def set(self, now: float) -> None:
        self._offset = now - loop_time()
