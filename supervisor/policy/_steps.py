"""Thresholds of the turn, signature and progress monitors."""

from typing import Annotated

from msgspec import Meta

from supervisor.policy._section import Count, Seconds, Section, Share, Size

_Positive = Annotated[float, Meta(gt=0)]
_Repeats = Annotated[int, Meta(ge=2, le=10_000)]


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
