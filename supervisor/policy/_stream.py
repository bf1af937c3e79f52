"""Thresholds of the stream monitor."""

from typing import Annotated

from msgspec import Meta

from supervisor.policy._section import Count, Section, Share

_Chars = Annotated[int, Meta(ge=128)]
_Factor = Annotated[float, Meta(ge=1, le=100)]


class StreamPolicy(Section, frozen=True, kw_only=True):
    """Thresholds of the stream monitor. Lengths are for prose, under the `agent` preset."""

    repeat_chars: _Chars = 320
    """The least text, after the first copy, that makes an exact or a numbered repeat a loop."""
    max_period: Annotated[int, Meta(ge=1, le=16_000)] = 8000
    """The longest unit that is followed as an exact repeat."""
    counter_chars: _Chars = 3300
    """How long a template may run with only its numbers changing."""
    recycled_chars: _Chars = 1500
    """How far text that was already written twice may outweigh new text."""
    similarity: Share = 0.95
    """The n-gram Jaccard similarity at which two windows are near-exact."""
    sentence_matches: Count = 6
    """How many sentences, close together, must restate earlier ones to earn a hint."""
    structured_factor: _Factor = 1.5
    """How far the bar rises for code. Tables and data get its fourth power, and grids its fifth."""
    requested_factor: _Factor = 3.0
    """How far the bar rises when the prompt invites repetition without giving a count."""
