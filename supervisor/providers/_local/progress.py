"""Says on standard error how a model's download and load are going.

It writes whole lines and no control codes, so a terminal, a log and the live view all show the same.
"""

import os
import time
from collections.abc import Callable
from contextlib import suppress

_SHORTEST_GAP_SECONDS = 1.0
_LONGEST_GAP_SECONDS = 10.0


def report(message: str) -> None:
    if os.environ.get("HF_HUB_DISABLE_PROGRESS_BARS", "").upper() in ("1", "ON", "YES", "TRUE"):
        return
    # A model's index names its files, so they may hold anything.
    line = "".join(char if char.isprintable() else "?" for char in message)
    # `sys.stderr` has a lock, and a daemon thread that holds it at exit aborts the process.
    with suppress(OSError):
        os.write(2, f"{line}\n".encode())


class DownloadProgress:
    """Reports a file's start, its end, and each tenth between, with gaps of one to ten seconds."""

    def __init__(self, file: str, clock: Callable[[], float] = time.monotonic) -> None:
        self._file, self._clock = file, clock
        self._done = 0
        self._reported: int | None = None
        self._reported_at = 0.0

    def advance(self, done: int, total: int | None) -> None:
        """Note that `done` bytes have come. Of several counts of the same file, the highest is shown."""
        self._done = min(max(self._done, done), total) if total else max(self._done, done)
        if self._is_due(total):
            self._reported, self._reported_at = self._done, self._clock()
            of_total = f" of {total / 1e6:,.0f}" if total else ""
            report(f"Downloading {self._file}: {self._done / 1e6:,.0f}{of_total} MB")

    def _is_due(self, total: int | None) -> bool:
        if self._reported is None:
            return True
        if self._done == total:
            return self._reported != total
        is_a_tenth_further = total and self._done - self._reported >= total / 10
        gap = _SHORTEST_GAP_SECONDS if is_a_tenth_further else _LONGEST_GAP_SECONDS
        return self._clock() - self._reported_at >= gap
