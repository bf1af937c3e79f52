"""Finds windows of text that are near-exact copies of the window before."""

from itertools import pairwise

from supervisor.detect._stream._novelty import GRAM
from supervisor.detect._stream._tokens import shingles

_WINDOW = 256
_LONGEST_UNIT = 1000
# Comparing is costly, so it rests after windows that are nothing alike.
_UNLIKE = 0.75
_REST = 768
_JITTER = 1.25
_FEWEST_SHINGLES = 12


def _spacing(text: str) -> int:
    """The regular distance at which the end of `text` came before, or 0."""
    probe, starts = text[-GRAM:], [len(text) - GRAM]
    for _ in range(2):
        starts.append(text.rfind(probe, max(0, starts[-1] - _LONGEST_UNIT), starts[-1]))
        if starts[-1] < 0:
            return 0
    gaps = [later - earlier for later, earlier in pairwise(starts)]
    return gaps[0] if max(gaps) <= _JITTER * min(gaps) else 0


class Windows:
    """`matches` rises by one for a near-exact window and by two for a very strong one. A miss takes one."""

    __slots__ = ("_similarity", "_unchecked", "_window", "matches")

    def __init__(self, similarity: float) -> None:
        self._similarity = similarity
        self._unchecked = 0
        self._window = _WINDOW
        self.matches = 0

    def add(self, text: str, size: int) -> None:
        """Take the last `size` characters of `text`. No character is counted in two matches."""
        self._unchecked += size
        if self._unchecked < self._window:
            return
        # Where units are regularly spaced, a window is a whole number of them, so that like meets like.
        unit = _spacing(text) or _WINDOW
        self._window = window = -(-_WINDOW // unit) * unit
        if self._unchecked < window:
            return
        self._unchecked = 0
        last, before = shingles(text[-window:]), shingles(text[-2 * window : -window])
        shared = len(last & before)
        jaccard = shared / (len(last) + len(before) - shared) if shared >= _FEWEST_SHINGLES else 0.0
        # A very strong match is three quarters of the way from the threshold to identity.
        if jaccard >= (3 + self._similarity) / 4:
            self.matches += 2
        elif jaccard >= self._similarity:
            self.matches += 1
        else:
            self.matches = max(0, self.matches - 1)
            if jaccard < _UNLIKE * self._similarity:
                self._unchecked = -_REST
