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

    _wake_on_signals(loop)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, handle)


def _wake_on_signals(loop: asyncio.AbstractEventLoop) -> None:
    """Make every signal end the loop's wait for input, for the rest of the process.

    Python runs a handler only while the main thread is awake. Otherwise an idle loop would sleep through a
    signal that another thread received, or that came just before the wait began.
    """
    if os.name == "posix":  # The loop on Windows does this itself.
        reader, writer = os.pipe()
        os.set_blocking(writer, False)
        loop.add_reader(reader, os.read, reader, 4096)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
