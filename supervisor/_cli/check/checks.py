"""One part of a config to try, and the result of trying it."""

import signal
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

from supervisor._secrets import Secrets
from supervisor.errors import ConfigError

T = TypeVar("T")

Status = Literal["ok", "warn", "FAIL", "skip"]

_SHORTEST_LOAD_SECONDS = 10.0
"""A time limit that suits a server would interrupt the import of an ordinary large package."""


class Result(NamedTuple):
    status: Status
    text: str


Probe = Callable[[], Awaitable[Result]]
"""Tries something. It may raise `SupervisorError` in place of returning a failure."""


@dataclass(eq=False)
class Check:
    """`subject` is a key of the config. The probe runs only if each check that it `needs` has passed."""

    subject: str
    outcome: Result | Probe
    needs: Sequence["Check"] = ()
    if_late: str = "see that its host is up, and can be reached from here"
    """What to do if the probe takes too long."""


@dataclass
class Plan:
    """The checks of one config, in the order of their lines. `closers` end whatever the probes start."""

    folder: Path
    seconds: float
    checks: list[Check] = field(default_factory=list)
    closers: list[Callable[[], Coroutine[Any, Any, None]]] = field(default_factory=list)
    secrets: Secrets = field(default_factory=Secrets)

    @property
    def failures(self) -> int:
        """How many parts could not be loaded."""
        return sum(isinstance(each.outcome, Result) and each.outcome.status == "FAIL" for each in self.checks)

    def add(self, check: Check) -> Check:
        self.checks.append(check)
        return check

    def load(self, subject: str, read: Callable[[], T]) -> T | None:
        """Return what `read` returns. If it raises `ConfigError`, add that failure and return None."""
        try:
            with _interrupted_after(max(self.seconds, _SHORTEST_LOAD_SECONDS)):
                return read()
        except (ConfigError, TimeoutError) as error:
            self.add(Check(subject, failed(str(error))))
            return None


def passed(text: str) -> Result:
    return Result("ok", text)


def failed(text: str) -> Result:
    return Result("FAIL", text)


def some_of(names: Sequence[str], most: int = 12) -> str:
    shown = ", ".join(name[:200] for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


@contextmanager
def _interrupted_after(seconds: float) -> Iterator[None]:
    """Raise `TimeoutError` in the block. A user's module may expect the main thread, so it takes a signal."""
    if not hasattr(signal, "setitimer") or threading.current_thread() is not threading.main_thread():
        yield
        return

    def interrupt(*_: object) -> None:
        raise TimeoutError(f"it was still loading after {seconds:g} s")

    handler = signal.signal(signal.SIGALRM, interrupt)
    timer = signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, *timer)
        signal.signal(signal.SIGALRM, handler)
