"""Thresholds of the stream monitor."""

from typing import Annotated

from msgspec import Meta

from supervisor.policy._section import Count, Section, Share

_Chars = Annotated[int, Meta(ge=128)]
_Factor = Annotated[float, Meta(ge=1, le=100)]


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
