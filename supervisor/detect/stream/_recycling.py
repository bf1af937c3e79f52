"""A cumulative sum (CUSUM) that rises on text written twice before, and falls on new text."""

from supervisor.detect.stream._shape import Shape

# Tables and grids are built from a few stock strings, so reusing those says nothing.
_WEIGHTS = {Shape.PROSE: 1.0, Shape.CODE: 0.6, Shape.SERIES: 0.5, Shape.RECORDS: 0.0, Shape.GRID: 0.0}
_NEW_TEXT = 3.0
_PER_NUMBER = 1.5
_WINDOW = 256
_SHINGLE = 12
_FEWEST_SHINGLES = 64


def _shingles(text: str) -> set[str]:
    return {text[start : start + _SHINGLE] for start in range(len(text) - _SHINGLE + 1)}


class Recycling:
    """`score` is in characters, and has been above zero since `onset`."""

    __slots__ = ("_similarity", "_unchecked", "onset", "score", "strong")

    def __init__(self, similarity: float) -> None:
        self._similarity = similarity
        self._unchecked = 0
        self.score = 0.0
        self.onset = 0
        self.strong = 0
        """Windows in a row that were near-exact copies of the window before."""

    def add(self, size: int, once: float, twice: float, shape: Shape, numbers: int) -> None:
        """Take a piece, with the shares of it that were written before and how many numbers it has."""
        # Figures are masked in the index, so the more a piece has, the less its familiarity means.
        weight = _WEIGHTS[shape] / (1 + _PER_NUMBER * max(0, numbers - 1))
        # A second copy counts for nothing, however long: it may be a draft and its revision.
        step = weight * twice - _NEW_TEXT * (1 - once)
        self.score = max(0.0, self.score + size * step)
        if weight == 1 and once > 0.5:
            self._unchecked += size
        else:
            self._unchecked = self.strong = 0

    def compare(self, text: str) -> None:
        """Once a window of plain prose has gone by, measure its Jaccard similarity to the one before."""
        if self._unchecked < _WINDOW:
            return
        self._unchecked = 0
        last, before = _shingles(text[-_WINDOW:]), _shingles(text[-2 * _WINDOW : -_WINDOW])
        alike = len(last) >= _FEWEST_SHINGLES and len(last & before) >= self._similarity * len(last | before)
        self.strong = self.strong + 1 if alike else 0
