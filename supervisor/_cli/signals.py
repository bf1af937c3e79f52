"""Ctrl-C and SIGTERM."""

import asyncio
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress

from supervisor._cli.output import Output

# A wrapper may pass on a signal that we also got directly. That is not a second request.
_ECHO_SECONDS = 0.5
_SHOW_CURSOR = "\x1b[?25h\n"


def stop_on_signals(stop: Callable[[int], None], terminal: Output | None) -> None:
    """The first signal calls `stop` with its number, on the loop. A second ends the process at once.

    These are not the loop's own handlers, so the second works even while a tool blocks the loop.
    """
    loop = asyncio.get_running_loop()
    first: float | None = None

    def handle(number: int, _: object) -> None:
        nonlocal first
        if first is None:
            first = time.monotonic()
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(stop, number)
        elif time.monotonic() - first > _ECHO_SECONDS:
            if terminal:
                terminal.write(_SHOW_CURSOR)
                time.sleep(0.1)  # For the writing thread, which cannot be waited for: it may be blocked.
            os._exit(1)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, handle)
