"""The thresholds of the four monitors."""

from typing import Annotated

from msgspec import Meta

from supervisor.policy._section import Count, Seconds, Section, Share, Size

_Chars = Annotated[int, Meta(ge=128)]
_Factor = Annotated[float, Meta(ge=1, le=100)]

_Positive = Annotated[float, Meta(gt=0)]
_Repeats = Annotated[int, Meta(ge=2, le=10_000)]


class StreamPolicy(Section, frozen=True, kw_only=True):
    """Thresholds of the stream monitor. Lengths are for prose, under the `agent` preset.

    `counter_chars` and `recycled_chars` are reached sooner by text that costs more tokens for each character.
    """

    repeat_chars: _Chars = 288
    """The least text, after the first copy, that makes an exact or a numbered repeat a loop."""
    max_period: Annotated[int, Meta(ge=1, le=16_000)] = 8000
    """The longest unit that is followed as an exact repeat."""
    counter_chars: _Chars = 1400
    """How long a template may run while its numbers count in fixed steps. A search gets longer."""
    recycled_chars: _Chars = 1650
    """How far text that was already written twice may outweigh new text."""
    similarity: Share = 0.95
    """The n-gram Jaccard similarity at which two windows are near-exact."""
    window_matches: Count = 4
    """How many near-exact windows make a loop. A very strong match counts as two."""
    sentence_matches: Count = 6
    """How many sentences, close together, must restate earlier ones to earn a hint."""
    structured_factor: _Factor = 1.5
    """How far the threshold rises for code. Tables, data and grids get powers of it."""
    requested_factor: _Factor = 3.0
    """How far the threshold rises when the prompt invites repetition without giving a count."""


class TurnPolicy(Section, frozen=True, kw_only=True):
    """Thresholds of the turn monitor."""

    window: Count = 8
    """How many replies without a tool call are kept."""
    similarity: Share = 0.7
    """The Jaccard similarity at which a short reply is a duplicate."""
    short_chars: Count = 500
    """The longest reply that counts as short."""
    narrations: Annotated[int, Meta(ge=2)] = 5
    """Which turn in a row with the same narration, and nothing new from its calls, is a strike."""
    bulky_chars: Count = 20_000
    """The size from which a result that says little earns a hint."""
    clip_bulky: bool = False
    """Keep only the head and tail of such a result in the history."""


class ToolPolicy(Section, frozen=True, kw_only=True):
    """One tool's own thresholds. Each replaces the `signature` setting of its name, or `progress.budget`."""

    repeats: _Repeats | None = None
    patience: _Positive | None = None
    poll_seconds: Seconds | None = None
    wait_seconds: _Positive | None = None
    budget: Count | None = None


class SignaturePolicy(Section, frozen=True, kw_only=True):
    """Thresholds of the signature monitor."""

    window: Annotated[int, Meta(ge=10)] = 32
    """How many steps are kept."""
    repeats: _Repeats = 3
    """Which identical call in a row is blocked, when those before it had equal results."""
    patience: _Positive = 2.5
    """The score at which more of the same is blocked, and the repeated steps that block an exact cycle."""
    poll_tools: tuple[str, ...] = ()
    """Names of tools that wait on something, and so are bounded by time and not by a count."""
    poll_seconds: Seconds = 3600.0
    """How long a poll may go on returning the same result."""
    wait_seconds: _Positive = 60.0
    """How far apart two equal results of any other tool must be to count as a poll."""
    tools: dict[str, ToolPolicy] = {}
    """Thresholds by the name of a tool. A batch gets the most lenient of its tools'."""


class ProgressPolicy(Section, frozen=True, kw_only=True):
    """Thresholds of the progress monitor."""

    hint_at: Share = 0.7
    """The `loopy_value` at which the model gets a hint."""
    budget: Count = 12
    """How many turns in a row may bring nothing new."""
    earned_budget: Size = 12
    """The most that a productive run adds to its budget, at about one turn for every ten with progress."""
