"""Thresholds of the turn, signature and progress monitors."""

from typing import Annotated

from msgspec import Meta

from supervisor.policy._section import Count, Seconds, Section, Share


class TurnPolicy(Section, frozen=True, kw_only=True):
    """Thresholds of the turn monitor."""

    window: Count = 8
    """How many replies without a tool call are kept."""
    similarity: Share = 0.7
    """The Jaccard similarity at which a short reply is a duplicate."""
    short_chars: Count = 500
    """The longest reply that counts as short."""


class SignaturePolicy(Section, frozen=True, kw_only=True):
    """Thresholds of the signature monitor."""

    window: Annotated[int, Meta(ge=10)] = 32
    """How many steps are kept."""
    repeats: Annotated[int, Meta(ge=2)] = 3
    """Which identical call in a row is blocked, when those before it had equal results."""
    poll_tools: tuple[str, ...] = ()
    """Names of tools that wait on something, and so are bounded by time and not by a count."""
    poll_seconds: Seconds = 3600.0
    """How long a poll may go on returning the same result."""


class ProgressPolicy(Section, frozen=True, kw_only=True):
    """Thresholds of the progress monitor."""
