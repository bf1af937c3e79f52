"""Running a command so that it can neither hang the caller nor outlive the call."""

import asyncio
import os
import selectors
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, cast

import anyio

from supervisor.tools._running import in_thread

_TERM_SECONDS = 2.0  # From TERM to KILL. Less than the time that a cancelled tool has to clean up.
_REAP_SECONDS = 1.0
_LINGER_SECONDS = 0.25  # For output that a child such as `tee` passes on after the command has exited.
_POLL_SECONDS = 0.02
_READ_BYTES = 1 << 16
_BYTES_PER_CHAR = 4
# Nothing is ever written to its input, which the system closes however this process ends.
_WATCH = 'read _; sleep "$1"; kill -TERM "-$0" && sleep 2 && kill -KILL "-$0"'


class Finished(NamedTuple):
    """How a command ended. `code` is None if time ran out, and negative if a signal ended it."""

    code: int | None
    output: str

    @property
    def ending(self) -> str:
        """The ending in words, to follow the command's name."""
        if self.code is None:
            return "timed out"
        return f"was ended by signal {-self.code}" if self.code < 0 else f"exited with code {self.code}"

    def report(self, name: str, timeout_seconds: float) -> str:
        """A sentence on how the command called `name` ended, and then its output."""
        after = f" after {timeout_seconds:g} s" if self.code is None else ""
        return f"{name} {self.ending}{after}.\n{self.output}".rstrip()


async def run_process(
    command: str | Sequence[str],
    *,
    folder: Path,
    timeout_seconds: float,
    max_output_chars: int,
    shell: bool = False,
    env: Mapping[str, str] | None = None,
) -> Finished:
    """Run an argument list, or with `shell` a string, in a process group of its own and with no input.

    Standard output and error are captured together. Beyond `max_output_chars`, a notice replaces the
    middle. However the call ends, even by cancellation or a crash, what is left of the group gets TERM and
    then KILL. Raises `OSError` if the command cannot start.
    """
    if isinstance(command, str) != shell:
        raise ValueError("give a string with shell=True, or a list of arguments without it")
    if os.name != "posix":
        raise OSError("commands need process groups; use Linux, macOS or WSL")
    await anyio.lowlevel.checkpoint_if_cancelled()
    stop = threading.Event()

    def work() -> Finished:
        process = subprocess.Popen(
            command,
            shell=shell,
            cwd=folder,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        with killed_if_orphaned(process.pid):
            return _wait_for_exit(process, timeout_seconds, _Capture(max_output_chars), stop)

    # A thread owns the process, so neither a second cancellation nor a closing loop cuts the clean-up short.
    done = in_thread(work, "command", daemon=False)
    try:
        await asyncio.wait([done])
    finally:
        if not done.done():
            stop.set()
            with anyio.move_on_after(_TERM_SECONDS + 2 * _REAP_SECONDS, shield=True):
                await asyncio.wait([done])
    return cast(Finished, done.result().unwrap())


@contextmanager
def killed_if_orphaned(group: int, grace_seconds: int = 0) -> Iterator[None]:
    """If this process dies in the block, as by `kill -9`, the group gets TERM after the grace, then KILL."""
    with ExitStack() as stack:
        with suppress(OSError):  # Where there is no shell, the command still runs.
            watcher = subprocess.Popen(
                ["/bin/sh", "-c", _WATCH, str(group), str(grace_seconds)],
                cwd="/",
                env={"PATH": os.environ.get("PATH", os.defpath)},
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            stack.enter_context(watcher)
            stack.callback(watcher.kill)
        yield


class _Capture:
    """Keeps the start and the end of a command's output, and drops the middle."""

    def __init__(self, chars: int) -> None:
        self._chars = chars
        self._end_bytes = chars * _BYTES_PER_CHAR
        self._kept = bytearray()
        self._total = 0

    def add(self, data: bytes) -> None:
        self._total += len(data)
        self._kept += data
        del self._kept[self._end_bytes : -self._end_bytes]

    def text(self) -> str:
        text = self._kept.decode(errors="replace")
        if len(text) <= self._chars:
            return text
        notice = f"\n[... clipped: the middle of {self._total:,} bytes is left out ...]\n"
        half = max(1, (self._chars - len(notice)) // 2)
        return text[:half] + notice + text[-half:]


def _wait_for_exit(
    process: subprocess.Popen[bytes], seconds: float, capture: _Capture, stop: threading.Event
) -> Finished:
    pipe = process.stdout
    assert pipe is not None
    with pipe, selectors.PollSelector() as selector:
        selector.register(pipe, selectors.EVENT_READ)

        def read_until(condition: Callable[[], bool], limit: float) -> None:
            deadline = time.monotonic() + limit
            while not condition() and time.monotonic() < deadline:
                if selector.select(_POLL_SECONDS):
                    capture.add(data := os.read(pipe.fileno(), _READ_BYTES))
                    if not data:
                        selector.unregister(pipe)

        def over() -> bool:
            return process.poll() is not None or stop.is_set() or not threading.main_thread().is_alive()

        def drained() -> bool:
            return not selector.get_map()

        try:
            read_until(over, seconds)
            if (code := process.poll()) is not None:
                read_until(drained, _LINGER_SECONDS)
            if _signal_group(process, signal.SIGTERM):
                read_until(lambda: not _signal_group(process, 0), _TERM_SECONDS)
        finally:
            _signal_group(process, signal.SIGKILL)
            with suppress(subprocess.TimeoutExpired):
                process.wait(_REAP_SECONDS)
        read_until(drained, _LINGER_SECONDS)
    return Finished(code, capture.text())


def _signal_group(process: subprocess.Popen[bytes], number: int) -> bool:
    """Send a signal, and say whether anything was there to get it."""
    process.poll()  # A leader that has not been reaped still counts as a member.
    try:
        os.killpg(process.pid, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True
