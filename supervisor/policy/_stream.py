"""Thresholds of the stream monitor."""

from typing import Annotated

from msgspec import Meta

from supervisor.policy._section import Count, Section, Share

_Chars = Annotated[int, Meta(ge=128)]
_Factor = Annotated[float, Meta(ge=1, le=100)]


class StreamPolicy(Section, frozen=True, kw_only=True):
    """Thresholds of the stream monitor, which watches a reply as it is written.

    Lengths are for prose, under the `agent` preset. Text that costs more tokens for each character reaches
    `counter_chars` and `recycled_chars` sooner.
    """

    repeat_chars: _Chars = 288
    """The least text, after the first copy, that makes an exact or a numbered repeat a loop."""
    max_period: Annotated[int, Meta(ge=1, le=16_000)] = 8000
    """The longest piece of text, in characters, whose exact repeats are detected."""
    counter_chars: _Chars = 1400
    """How many characters may repeat one template while only its numbers count up or down in fixed steps."""
    recycled_chars: _Chars = 1650
    """By how many characters text that was already written twice may outweigh new text."""
    similarity: Share = 0.95
    """The n-gram Jaccard similarity at which two windows of text count as near copies."""
    window_matches: Count = 4
    """How many near copies make a loop. A very close one counts as two."""
    sentence_matches: Count = 6
    """How many sentences, close together, must restate earlier ones to earn a hint."""
    structured_factor: _Factor = 1.5
    """Multiplies the thresholds for code. Tables, data and grids get powers of it."""
    requested_factor: _Factor = 3.0
    """Multiplies the thresholds when the prompt asks for repetition without giving a count."""
