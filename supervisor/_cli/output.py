"""The process's standard streams."""

import math
import os
import select
import sys
import textwrap
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from queue import SimpleQueue

import anyio

from supervisor._cli.text import json_line, one_line, safe
from supervisor._views.wording import Labels, describe
from supervisor.events import Event, RunFinished

_POLL_SECONDS = 0.01
_UNWRITTEN_BYTES = 2**20
_STRAY_LINES = 2000
_STRAY_LINE_BYTES = 8192


class Writer:
    """Writes to a descriptor from a thread.

    A reader that stalls holds up only the thread. After a write has failed, the rest is dropped.
    """

    def __init__(self, descriptor: int, encoding: str) -> None:
        self.descriptor, self.encoding = descriptor, encoding
        self.error: OSError | None = None
        self.is_mid_line = False
        """Set it when another writer has left a line of the same terminal open. The next write ends that."""
        self.last_write = -math.inf
        """By the monotonic clock."""
        self._queue: SimpleQueue[bytes] = SimpleQueue()
        self._queued = self._written = 0  # Each has one writer, so neither needs a lock.
        threading.Thread(target=self._pump, name=f"descriptor {descriptor}", daemon=True).start()

    def isatty(self) -> bool:
        return os.isatty(self.descriptor)

    def write(self, text: str) -> int:
        data = b"\n" * self.is_mid_line + text.encode(self.encoding, "backslashreplace")
        self.is_mid_line, self.last_write = False, time.monotonic()
        self._queued += len(data)
        self._queue.put(data)
        return len(text)

    def flush(self) -> None:
        """For Rich, which expects a file. `drain` is what waits."""

    async def drain(self, *, leaving: int = 0, until: Callable[[], bool] = lambda: False) -> None:
        """Wait until at most `leaving` bytes are unwritten, or `until` holds."""
        while self._queued - self._written > leaving and not until():
            await anyio.sleep(_POLL_SECONDS)

    async def keep_up(self, until: Callable[[], bool] = lambda: False) -> None:
        """Wait while the reader is far behind, so that what is unwritten stays bounded."""
        await self.drain(leaving=_UNWRITTEN_BYTES, until=until)

    def _pump(self) -> None:
        while True:
            pieces = [self._queue.get()]
            pieces += (self._queue.get() for _ in range(self._queue.qsize()))
            data = b"".join(pieces)
            rest = memoryview(data)
            while rest and self.error is None:
                try:
                    rest = rest[os.write(self.descriptor, rest) :]
                except BlockingIOError:
                    select.select([], [self.descriptor], [])
                except OSError as error:
                    self.error = error
            self._written += len(data)


class Output(Writer):
    """Takes standard output for the rest of the process.

    Whatever else is written to descriptor 1, by `print` or by a subprocess, goes to standard error.
    """

    def __init__(self, json: bool) -> None:
        while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:  # Fills any standard stream that is closed.
            os.set_inheritable(spare, True)
        os.close(spare)
        super().__init__(os.dup(1), "utf-8" if json else getattr(sys.stdout, "encoding", None) or "utf-8")
        os.dup2(2, 1)
        sys.stdout = sys.stderr
        self.json, self.labels = json, Labels()

    def show(self, event: Event) -> None:
        """Write an event as one line. An answer is indented under it, so that it cannot pass for an event."""
        if self.json:
            self.write(json_line(event))
            return
        self.write(one_line(f"[{self.labels.of(event)}] {': '.join(describe(event))}") + "\n")
        if isinstance(event, RunFinished) and event.output:
            self.write(textwrap.indent(safe(event.output).rstrip("\n"), "    ") + "\n")


def error_writer() -> Writer:
    """For what is too long to wait for. It keeps to the present standard error, even if that is captured."""
    return Writer(os.dup(2), getattr(sys.stderr, "encoding", None) or "utf-8")


class StrayOutput:
    """What tools and libraries print while the live view owns the terminal."""

    def __init__(self) -> None:
        self._lines: deque[bytes] = deque(maxlen=_STRAY_LINES)
        self._partial = b""

    @property
    def partial(self) -> str:
        """The unfinished line, such as a progress bar."""
        return _shown(self._partial)

    def take_lines(self) -> list[str]:
        return [_shown(self._lines.popleft()) for _ in range(len(self._lines))]

    @contextmanager
    def captured(self) -> Iterator[None]:
        """Catch standard error, if it is a terminal. One that goes elsewhere cannot spoil the view."""
        if not os.isatty(2):
            yield
            return
        terminal = os.dup(2)
        source, sink = os.pipe()
        os.dup2(sink, 1)
        os.dup2(sink, 2)
        os.close(sink)
        reader = threading.Thread(target=self._read, args=(source,), name="stderr", daemon=True)
        reader.start()
        try:
            yield
        finally:
            os.dup2(terminal, 1)
            os.dup2(terminal, 2)
            os.close(terminal)
            reader.join(0.2)  # A subprocess may hold the pipe open for ever.

    def _read(self, source: int) -> None:
        while data := os.read(source, 65536):
            *lines, rest = (self._partial + data).split(b"\n")
            self._lines.extend(line[-_STRAY_LINE_BYTES:] for line in lines)
            self._partial = rest[-_STRAY_LINE_BYTES:]
        os.close(source)


def _shown(line: bytes) -> str:
    """What a terminal would be left showing after carriage returns."""
    return line.rstrip(b"\r").rpartition(b"\r")[2].decode(errors="replace")
