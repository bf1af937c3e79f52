"""The life of a launched agent, as one state machine.

    NEW ─▶ STARTING ─▶ RUNNING ─▶ ENDING ─▶ SAVING ─▶ ENDED
            ▲   ▲         │                             │
            │   └─ RESTARTING                           │
            └───────────────── reopened ────────────────┘

The agent's code runs only in RUNNING. An interruption cancels that code, and decides the result once the
code has exited; one that comes in STARTING exits from there. A run whose task will not exit is abandoned,
which takes it straight to SAVING. Pausing, waiting for a message and draining can overlap with each other
and outlast a phase, so they are fields of the state and not phases.
"""

from enum import Enum, auto
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from supervisor._agents.outcome import RunResult
from supervisor._validation import at_least, positive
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
        at_least(0, "max_restarts", self.limit)
        positive("restart_seconds", self.seconds)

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


class Phase(Enum):
    NEW = "was made or loaded, and has no task yet"
    STARTING = "has a task, which waits out any backoff"
    RUNNING = "runs the agent's code"
    RESTARTING = "stops its children before it starts again"
    ENDING = "stops its children before it ends"
    SAVING = "writes its end to the journal"
    ENDED = "has a result"


_AT_WORK = (Phase.STARTING, Phase.RUNNING)
_ENDING = (Phase.ENDING, Phase.SAVING)
_STOPPED = (Phase.SAVING, Phase.ENDED)
_OVER = (*_ENDING, Phase.ENDED)


class Life(Struct, frozen=True, kw_only=True):
    """Where a launched run stands."""

    phase: Phase = Phase.NEW
    started: bool = False
    """Whether any process has ever started it."""
    outcome: RunResult | None = None
    """What the last start came to, from its exit until the next start."""
    interruption: RunResult | None = None
    """The result that the agent is being cancelled with."""
    paused: str | None = None
    """The reason for a pause."""
    waiting: bool = False
    finishing: bool = False
    """The caller has said that no more messages will come."""
    draining: bool = False
    """It is about to be stopped, so calls in flight may finish but nothing new begins."""
    restarts: tuple[float, ...] = ()
    """The times of the restarts that still count toward the limit."""
    backoff: float = 0.0

    @property
    def result(self) -> RunResult | None:
        return self.outcome if self.phase is Phase.ENDED else None

    @property
    def ending(self) -> bool:
        return self.phase in _ENDING

    @property
    def over(self) -> bool:
        """Whether it is ending or has ended."""
        return self.phase in _OVER

    @property
    def stopped(self) -> bool:
        """Whether the agent and its children have stopped, although the end may not be durable yet."""
        return self.phase in _STOPPED

    @property
    def stopping(self) -> bool:
        """Whether something other than a pause keeps it from beginning a request or a tool call."""
        return self.draining or self.interruption is not None or self.phase not in _AT_WORK

    @property
    def takes_messages(self) -> bool:
        return not (self.finishing or self.over)

    @property
    def resumable(self) -> bool:
        """Whether it is being stopped in order to go on later, so that its open calls must stay open."""
        return self.interruption is not None and self.interruption.status == "suspended"


class Trigger(Enum):
    """The inputs that carry no data."""

    START = auto()
    REOPEN = auto()
    ENTER = auto()
    CHILDREN_STOPPED = auto()
    UNPAUSE = auto()
    WAIT = auto()
    WAKE = auto()
    FINISH = auto()
    DRAIN = auto()


class Paused(Struct, frozen=True):
    reason: str


class Interrupted(Struct, frozen=True):
    """The run is to end with `result`. Only a failure gives way to a later interruption."""

    result: RunResult


class Exited(Struct, frozen=True, kw_only=True):
    """The agent's code has returned, raised or been cancelled."""

    result: RunResult
    now: float
    custom: bool = False
    """Whether the agent has a `main` of its own."""
    halt: RunResult | None = None
    shutdown: RunResult | None = None
    """While the supervisor is closing, the result that this gives a run."""


class Abandoned(Struct, frozen=True):
    """The run is to end without waiting for its task, with `result` unless it was interrupted before."""

    result: RunResult


class Committed(Struct, frozen=True):
    """The end is in the journal, or `result` says why it is not."""

    result: RunResult


Input = Trigger | Paused | Interrupted | Exited | Abandoned | Committed


def advance(life: Life, happened: Input, policy: Restarts) -> Life:
    """Return the next state. An input that does not apply returns `life` itself."""
    match happened, life.phase:
        case Trigger.START, Phase.NEW | Phase.ENDED:
            kept = Life(paused=life.paused, finishing=life.finishing, restarts=life.restarts)
            return replace(kept, phase=Phase.STARTING, started=True)
        case Trigger.REOPEN, Phase.ENDED:
            return Life(phase=Phase.STARTING, started=True)
        case Trigger.ENTER, Phase.STARTING:
            return replace(life, phase=Phase.RUNNING)
        case Exited() as exited, Phase.STARTING | Phase.RUNNING:
            return _exited(life, exited, policy)
        case Trigger.CHILDREN_STOPPED, Phase.RESTARTING:
            return replace(life, phase=Phase.STARTING, outcome=None)
        case Trigger.CHILDREN_STOPPED, Phase.ENDING:
            return replace(life, phase=Phase.SAVING)
        case Abandoned(result), Phase.STARTING | Phase.RUNNING | Phase.RESTARTING | Phase.ENDING:
            life = advance(life, Interrupted(result), policy)
            return replace(life, phase=Phase.SAVING, outcome=life.interruption or result)
        case Committed(result), Phase.SAVING:
            return replace(life, phase=Phase.ENDED, outcome=result)
        case Interrupted(result), _ if not life.over:
            final = life.interruption is not None and life.interruption.status != "failed"
            return life if final else replace(life, interruption=result)
        case Paused(reason), _ if not life.over and life.paused != reason:
            return replace(life, paused=reason)
        case Trigger.UNPAUSE, _ if not life.over and life.paused:
            return replace(life, paused=None)
        case Trigger.WAIT, _ if not life.waiting:
            return replace(life, waiting=True)
        case Trigger.WAKE, _ if life.waiting:
            return replace(life, waiting=False)
        case Trigger.FINISH, _ if not (life.finishing or life.result):
            return replace(life, finishing=True)
        case Trigger.DRAIN, _ if not life.draining:
            return replace(life, draining=True)
    return life


def _exited(life: Life, exited: Exited, policy: Restarts) -> Life:
    """Decide what the start came to, and whether another follows."""
    suspending = exited.shutdown is not None and exited.shutdown.status == "suspended"
    # A custom agent may have returned only because the shutdown stopped another run.
    suspension = exited.shutdown if suspending and exited.custom else None
    result = life.interruption or exited.halt or suspension or exited.result
    # A shutdown that suspends runs lets this one restart, and finds it in its backoff.
    cancelling = exited.shutdown is not None and not suspending
    finished = life.finishing and result.status == "completed"
    if cancelling or finished or not policy.follow(result.status):
        return replace(life, phase=Phase.ENDING, outcome=result)
    if (admitted := policy.admit(life.restarts, exited.now)) is None:
        return replace(life, phase=Phase.ENDING, outcome=policy.limit_reached(result))
    restarts, backoff = admitted
    return replace(
        life, phase=Phase.RESTARTING, outcome=result, interruption=None, restarts=restarts, backoff=backoff
    )
