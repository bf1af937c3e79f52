"""What detectors are given, and what they give back."""

from collections.abc import Sequence
from typing import Literal, Protocol

from msgspec import Struct

from supervisor.errors import ConfigError
from supervisor.events import Loopy
from supervisor.messages import Channel, Message, ToolResult

Severity = Literal["hint", "warn", "stop", "escalate"]
SEVERITIES: tuple[Severity, ...] = ("hint", "warn", "stop", "escalate")


class Finding(Struct, frozen=True):
    """Something that a detector saw. The protocol decides what is done about it.

    `evidence` is a clause such as "the same call was made 3 times with the same result". It goes to the
    model and into logs, so it never quotes the conversation. `severity` is one of:

    - `hint`: only ever steers, and is no strike.
    - `warn`: a strike. The first steers, and later ones stop.
    - `stop`: a strike. Blocks the calls in `call_ids`, or aborts the attempt if there are none.
    - `escalate`: a stop that goes straight to the next fallback, if there is one.
    """

    kind: str
    evidence: str
    severity: Severity = "stop"
    monitor: str = ""
    call_ids: tuple[str, ...] = ()
    channel: Channel | None = None
    offset: int | None = None
    """How many characters of the channel had arrived."""
    onset: int | None = None
    """Where in the channel the redundant text began."""
    structured: bool = False
    """The text is a table, data or code, where repetition may be meant."""

    def __post_init__(self) -> None:
        if self.severity not in SEVERITIES:
            raise ConfigError(f"severity {self.severity!r} is not one of {', '.join(SEVERITIES)}")


class Draft(Struct, frozen=True):
    """A finished reply that is not yet committed, and whose calls have not run."""

    message: Message
    """The reply."""
    history: Sequence[Message] = ()
    time: float = 0.0
    loopy_value: float = 0.0
    """How stuck the run already looks, from 0 to 1."""
    retry: bool = False
    """An earlier attempt at this turn was aborted."""


class Prompt(Struct, frozen=True, tag="prompt"):
    """A message in the user role. Background ticks and automatic nudges are not from a `person`."""

    text: str
    person: bool = True
    time: float = 0.0


class Committed(Struct, frozen=True, tag="committed"):
    """A reply that entered the history."""

    message: Message
    time: float = 0.0


class Results(Struct, frozen=True, tag="results"):
    """The results of all the last reply's calls, in the order of the calls."""

    results: tuple[ToolResult, ...]
    time: float = 0.0


class Reported(Struct, frozen=True, tag="reported"):
    """The agent's own code says that it made progress."""

    text: str = ""
    time: float = 0.0


class Looped(Struct, frozen=True):
    """An attempt was found to loop within itself. It only raises `loopy_value`, and is not stored."""


Observation = Prompt | Committed | Results | Reported


class Reading(Struct, frozen=True):
    """What a detector makes of committed evidence. Each detector fills in its own fields."""

    finding: Finding | None = None
    """Can only steer, since what it describes has already happened."""
    progressed: bool = False
    loopy: Loopy | None = None
    re_ask: bool = False
    """The person has asked again for something that was answered."""
    replies: tuple[str, ...] | None = None
    """The recent replies that the next one must not duplicate."""


class StepDetector(Protocol):
    """The turn, signature and progress detectors. Their state is a function of what they observed."""

    def check(self, draft: Draft) -> Finding | None:
        """Judge a reply, and keep nothing of it."""

    def observe(self, seen: Observation | Looped) -> Reading:
        """Take in committed evidence."""
