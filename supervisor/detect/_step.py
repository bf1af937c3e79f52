"""A step of a run, and the grades of what it can bring."""

from collections.abc import Hashable, Iterable
from enum import IntEnum, auto

from msgspec import Struct

from supervisor.detect._calls import Action, Change, change
from supervisor.detect._outcome import Outcome, Tone
from supervisor.detect._text import clip
from supervisor.messages import Message

_NARRATION_CHARS = 600
_REMEMBERED = 2048

# The largest change of arguments that is still the same attempt, by the result that it got again. The less
# a result says, the likelier it is that it acknowledges different work.
_SAME_ATTEMPT = {
    Tone.FAILURE: Change.DETAIL,
    Tone.NOTHING: Change.REWORDING,
    Tone.CONTENT: Change.REWORDING,
    Tone.BRIEF: Change.TWEAK,
    Tone.BLANK: Change.OPTION,
}


class Gain(IntEnum):
    """What a call brought, from least to most. A batch of calls brought what its best call did."""

    REPEAT = auto()
    """The same call and result as before, with no progress in between."""
    DRIFT = auto()
    """A variant of an earlier call, with the same result."""
    MISS = auto()
    """Another target, with a familiar failure, nothing, or the content that the last call got. Or the same
    call, with a success that is new only in its ids and times."""
    RECHECK = auto()
    """The same call and result as before, but after some progress."""
    ASKED = auto()
    """The same call and result as before, for the first time since a person wrote."""
    WAIT = auto()
    """A poll whose result has not moved."""
    DONE = auto()
    """A new action that succeeded with a familiar result."""
    NEW = auto()
    """A result not seen before."""
    CHANGED = auto()
    """A file got content that it has not had."""
    ACHIEVED = auto()
    """A failure was put right, more tests pass than ever, or the tool reported progress."""


class Entry(Struct, frozen=True):
    """One call that ran."""

    action: Action
    outcome: Outcome
    call_id: str
    head: str
    """The start of the result, by which it is recognised in a history."""
    stale: bool = False
    """It is a page past the end, or on a second lap."""


class Step(Struct, frozen=True):
    """A reply's calls and their results."""

    number: int
    calls: int
    """Equal for steps with the same set of calls."""
    results: int
    entries: tuple[Entry, ...]
    gain: Gain
    narration: str
    polled: bool

    @property
    def failed(self) -> bool:
        return all(entry.outcome.tone is Tone.FAILURE for entry in self.entries)

    @property
    def progressed(self) -> bool:
        return self.gain >= Gain.DONE


class Use(Struct, frozen=True):
    """The last time that a call was made, or a result was seen."""

    step: int
    time: float
    count: int
    """How often the call has had this result."""
    call_id: str
    head: str
    failed: bool
    most_passing: int | None
    is_error: bool
    gist: bytes
    runs: int
    """How often the call has been made since a person asked for repeats."""


class Recent(dict[Hashable, Use]):
    """A map that forgets its oldest keys."""

    def put(self, key: Hashable, use: Use) -> None:
        self.pop(key, None)
        self[key] = use
        if len(self) > _REMEMBERED:
            del self[next(iter(self))]


def calls_key(actions: Iterable[Action]) -> int:
    return hash(frozenset(act.signature for act in actions))


def drifts(old: Action, new: Action, tone: Tone) -> bool:
    """Whether `new` is a mere variant of a call whose result had this tone."""
    return tone in _SAME_ATTEMPT and change(old, new) <= _SAME_ATTEMPT[tone]


def narration(message: Message) -> str:
    return clip(message.text.strip() or message.reasoning.strip(), _NARRATION_CHARS)
