"""Compares sentences, which is costly, only for a while after a cheap sign of repetition."""

from itertools import pairwise

from supervisor.detect._stream._sentences import Sentences
from supervisor.detect._stream._tokens import spaced

_EVERY = 512
_AWAKE = 768
_SAMPLE = 640
_PAIR_SAMPLE = 192
_MOST_FIGURES = 12
_VARIED_WORDS = 0.5
_VARIED_PAIRS = 0.7


def _narrow(text: str) -> bool:
    """Whether `text` uses few different words or, if it has no spaces, few different pairs of characters."""
    words = text.split()
    if spaced(text, words):
        return len(set(words)) < _VARIED_WORDS * len(words)
    text = text[-_PAIR_SAMPLE:]
    return len(set(pairwise(text))) < _VARIED_PAIRS * len(text)


class Circling:
    """Counts the sentences, close together, that restate earlier ones."""

    __slots__ = ("_due", "_needed", "_sentences", "_until")

    def __init__(self, needed: int) -> None:
        self._needed = needed
        self._sentences: Sentences | None = None
        self._due, self._until = _EVERY, 0

    def add(self, piece: str, offset: int, plain: str, masked: str, *, familiar: bool) -> int:
        """Take the `piece` in which `plain` ends. Returns the span of the matches once they suffice, or 0."""
        sentences = self._sentences
        if offset >= self._due:
            self._due = offset + _EVERY
            if masked.count("0", -_SAMPLE) < _MOST_FIGURES and (
                familiar or (sentences and sentences.matches > 1) or _narrow(masked[-_SAMPLE:])
            ):
                if not sentences or offset > self._until:
                    sentences = self._sentences = Sentences()
                    piece = plain[-_SAMPLE:]
                self._until = offset + _AWAKE
            else:
                sentences = self._sentences = None
        if not sentences:
            return 0
        sentences.add(piece)
        if sentences.matches < self._needed:
            return 0
        sentences.matches = 0
        return sentences.span
