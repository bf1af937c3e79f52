"""Ctrl-C, SIGTERM and SIGHUP."""

import asyncio
import errno
import math
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress

import anyio

from supervisor._cli.output import Output

# A wrapper may pass on a signal that we also got directly. That is not a second request.
_ECHO_SECONDS = 0.5
_TERMINAL_SECONDS = 1.0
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


class Hangups:
    """SIGHUP asks for a reload, unless it means that the process's terminal has closed.

    The two are told apart by whether the terminal goes away at about the same time. One that has gone with
    no signal, as after `disown`, counts no more, and nor does any under `nohup`.
    """

    def __init__(self, reload: Callable[[], None]) -> None:
        """Call `stop_on_signals` first."""
        self._reload, self._loop = reload, asyncio.get_running_loop()
        self._last = -math.inf
        self._attached = False
        if os.name == "posix":
            under_nohup = signal.signal(signal.SIGHUP, self._handle) == signal.SIG_IGN
            self._attached = not under_nohup and _has_terminal()

    async def watch_terminal(self, stop: Callable[[], None]) -> None:
        """Call `stop` if the terminal closes."""
        if not self._attached:
            return
        seen = time.monotonic()
        while _has_terminal():
            seen = time.monotonic()
            await anyio.sleep(_TERMINAL_SECONDS)
        await anyio.sleep(_TERMINAL_SECONDS)  # A shell passes the signal on a little later.
        self._attached = False
        if self._last > seen - _TERMINAL_SECONDS:
            stop()

    def _handle(self, number: int, _: object) -> None:
        self._last = time.monotonic()
        if not self._attached or _has_terminal():
            with suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(self._reload)


def _has_terminal() -> bool:
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY | os.O_NONBLOCK))
    except OSError as error:
        return error.errno in (errno.EMFILE, errno.ENFILE)  # A busy server must not take that for a hang-up.
    return True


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
