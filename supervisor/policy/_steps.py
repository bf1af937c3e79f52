"""Thresholds of the turn, signature and progress monitors."""

from typing import Annotated

from msgspec import Meta

from supervisor.policy._section import Count, Seconds, Section, Share, Size

_Positive = Annotated[float, Meta(gt=0)]
_Repeats = Annotated[int, Meta(ge=2, le=10_000)]


class TurnPolicy(Section, frozen=True, kw_only=True):
    """Thresholds of the turn monitor, which compares finished replies."""

    window: Count = 8
    """How many replies without a tool call are kept for comparison."""
    similarity: Share = 0.7
    """The Jaccard similarity of words at which a short reply is a duplicate."""
    short_chars: Count = 500
    """The longest reply that counts as short."""
    narrations: Annotated[int, Meta(ge=2)] = 5
    """How many turns in a row with the same words, and nothing new from their calls, make a strike."""
    bulky_chars: Count = 20_000
    """The size from which a tool's result that says little earns a hint."""
    clip_bulky: bool = False
    """Keep only the first and last 2,000 characters of such a result in the history."""


class ToolPolicy(Section, frozen=True, kw_only=True):
    """One tool's own thresholds."""

    repeats: _Repeats | None = None
    """Replaces `signature.repeats` for this tool."""
    patience: _Positive | None = None
    """Replaces `signature.patience` for this tool."""
    poll_seconds: Seconds | None = None
    """Replaces `signature.poll_seconds` for this tool."""
    wait_seconds: _Positive | None = None
    """Replaces `signature.wait_seconds` for this tool."""
    budget: Count | None = None
    """Replaces `progress.budget` for this tool."""


class SignaturePolicy(Section, frozen=True, kw_only=True):
    """Thresholds of the signature monitor, which watches tool calls and their results."""

    window: Annotated[int, Meta(ge=10)] = 32
    """How many recent steps are kept in detail. More are kept if `repeats` needs them."""
    repeats: _Repeats = 3
    """Which identical call in a row is blocked, if the earlier ones had equal results: 3 is the third."""
    patience: _Positive = 2.5
    """How much repetition is allowed. Steps that repeat earlier ones add to a score, 1 for each step of an
    exact cycle, and at this score more of the same is blocked.
    """
    poll_tools: tuple[str, ...] = ()
    """Names of tools that wait on something, and so are bounded by time and not by a count."""
    poll_seconds: Seconds = 3600.0
    """How long a poll may go on returning the same result."""
    wait_seconds: _Positive = 60.0
    """How far apart two equal results of any other tool must be to count as a poll."""
    tools: dict[str, ToolPolicy] = {}
    """Thresholds for single tools, by name. Parallel calls get the most lenient of their tools'."""


class ProgressPolicy(Section, frozen=True, kw_only=True):
    """Thresholds of the progress monitor, which watches for turns that bring nothing new."""

    hint_at: Share = 0.7
    """The `loopy_value` at which the model gets a hint."""
    budget: Count = 12
    """How many turns in a row may bring nothing new."""
    earned_budget: Size = 12
    """The most that a productive run adds to its budget, at about one turn for every ten with progress."""
