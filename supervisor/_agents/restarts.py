"""Whether an agent that has ended starts again, and when."""

from typing import Literal

from msgspec import Struct

from supervisor._agents.outcome import RunResult
from supervisor.errors import ConfigError

Restart = Literal["temporary", "transient", "permanent"]
_AFTER = {"temporary": (), "transient": ("failed",), "permanent": ("failed", "completed")}
FIRST_BACKOFF = 0.5
MAX_BACKOFF = 30.0


class Restarts(Struct, frozen=True):
    """An agent's restart policy. A halt or a cancellation is a decision, so no restart undoes it."""

    kind: Restart
    limit: int
    seconds: float

    def __post_init__(self) -> None:
        if not isinstance(self.kind, str) or self.kind not in _AFTER:
            raise ConfigError(f"restart: {self.kind!r} is unknown; use one of {', '.join(_AFTER)}")
        if type(self.limit) is not int or self.limit < 0:
            raise ConfigError(f"max_restarts: {self.limit!r} is not valid; use a whole number from 0")
        if type(self.seconds) not in (int, float) or not self.seconds > 0:
            raise ConfigError(f"restart_seconds: {self.seconds!r} is not valid; use a number above 0")

    def follow(self, status: str) -> bool:
        return status in _AFTER[self.kind]

    def admit(self, earlier: tuple[float, ...], now: float) -> tuple[tuple[float, ...], float] | None:
        """Return the new list of restart times and the backoff, or None once the limit is reached.

        Backoffs are kept out of the window, or long ones would let a crashing agent go on for ever.
        """
        recent = [time for time in earlier if now - time < self.seconds]
        if len(recent) >= self.limit:
            return None
        backoff = min(FIRST_BACKOFF * 2 ** min(len(recent), 16), MAX_BACKOFF)
        return tuple(time + backoff for time in (*recent, now)), backoff

    def limit_reached(self, last: RunResult) -> RunResult:
        why = f"it reached its limit of {self.limit} on restarts in {self.seconds:g} seconds"
        detail = f"{why}, and then {f'failed: {last.detail}' if last.detail else 'ended again'}"
        return RunResult("failed", None, reason="restart_limit", detail=detail, error=last.error)
