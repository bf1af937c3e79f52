"""Which runs a worker hosts together, so that a crash tells suspects apart. `_crashes.py` has the idea.

A worker tries a quarter of its suspects at a time, while the rest wait. A run and its children count as one.
Before a suspect is tried alone, the worker hands its other runs on, as it does for SIGTERM.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import anyio
from anyio.lowlevel import RunVar

from supervisor.temporal._crashes import Record

_GROUPS = 4
"""How many groups the suspects of one crash are split into."""
_shared: RunVar["Trials"] = RunVar("trials")


class Seat:
    """A run's place on this worker. `evict` asks it to leave, as for a shutdown."""

    def __init__(self, record: Record, evict: Callable[[], None]) -> None:
        self.is_suspect, self.evict = record.is_suspect, evict
        self.group = record.group if record.is_suspect else 0
        """The size of its last trial's group, and of this one's once it is admitted."""
        self.alone = self.group == 1
        self.admitted = anyio.Event()


class Trials:
    """One group of suspects is on trial at a time. Other runs go on beside it, unless it is to be alone."""

    def __init__(self) -> None:
        self._waiting: dict[Seat, None] = {}
        self._hosted: set[Seat] = set()
        self._on_trial: set[Seat] = set()
        self._crowd = 0
        """The most suspects that have waited at once, since none did."""

    @classmethod
    def shared(cls) -> "Trials":
        """The workers of several queues in one process die together."""
        if (trials := _shared.get(None)) is None:
            _shared.set(trials := cls())
        return trials

    @contextmanager
    def seat(self, record: Record, evict: Callable[[], None]) -> Iterator[Seat]:
        """Join the queue. The run may start once its seat is `admitted`."""
        self._waiting[seat := Seat(record, evict)] = None
        self._arrange()
        try:
            yield seat
        finally:
            self._waiting.pop(seat, None)
            self._hosted.discard(seat)
            self.end_trial(seat)

    def end_trial(self, seat: Seat) -> None:
        self._on_trial.discard(seat)
        self._arrange()

    def _arrange(self) -> None:
        if lone := next((seat for seat in (*self._on_trial, *self._waiting) if seat.alone), None):
            for other in (others := self._hosted - {lone}):
                other.evict()
            if not others and lone in self._waiting:
                self._try([lone])
            return
        for seat in [seat for seat in self._waiting if not seat.is_suspect]:
            self._admit(seat)
        self._crowd = max(self._crowd, len(self._waiting)) if self._waiting else 0
        if self._waiting and not self._on_trial:
            smallest = min(seat.group or self._crowd for seat in self._waiting)
            alike = [seat for seat in self._waiting if (seat.group or self._crowd) == smallest]
            self._try(alike[: math.ceil(smallest / _GROUPS)])

    def _try(self, group: list[Seat]) -> None:
        self._on_trial = set(group)
        for seat in group:
            seat.group = len(group)
            self._admit(seat)

    def _admit(self, seat: Seat) -> None:
        del self._waiting[seat]
        self._hosted.add(seat)
        seat.admitted.set()
