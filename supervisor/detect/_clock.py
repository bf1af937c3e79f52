"""A run's clock, which tells a pause from the time that a slow model takes anyway."""

from msgspec import Struct

_PACES = 3
_LEAST_PACES = 2


class Clock(Struct):
    """Its times include the sleeps that calls declared and that a recording's times do not show."""

    unclocked: float = 0.0
    last_event: float = 0.0
    last_result: float = 0.0
    started: float | None = None
    """When the last reply was committed, until it is answered."""
    paces: list[float] = []
    """How long the model took over its last few new calls."""
    last_sleep: int = 0
    """The last step that slept."""
    last_poll: int = -1
    """The last step that called one of `poll_tools`."""
    blocked_at: float = 0.0
    waiting_since: float | None = None

    def now(self, time: float) -> float:
        return time + self.unclocked

    def waited(self, now: float) -> float:
        return 0.0 if self.waiting_since is None else now - self.waiting_since

    def finish_step(self, time: float, declared: float) -> tuple[float, float]:
        """Return how long the model took over a step, and how long its calls ran."""
        now = self.now(time)
        started = now if self.started is None else self.started
        thinking, running = started - self.last_result, now - started
        if declared:
            self.unclocked += max(0.0, declared - max(0.0, thinking + running))
        self.started, self.last_result = None, self.now(time)
        return thinking, running

    def learn_pace(self, seconds: float) -> None:
        self.paces.append(seconds)
        del self.paces[:-_PACES]

    @property
    def knows_pace(self) -> bool:
        return len(self.paces) >= _LEAST_PACES

    def is_pause(self, gap: float) -> bool:
        """Whether a gap between turns is more than this model takes anyway, as far as that is known."""
        return gap >= 2 * min(self.paces, default=0.0)
