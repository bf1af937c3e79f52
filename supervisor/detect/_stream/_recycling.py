"""A cumulative sum (CUSUM) that rises on text written twice before, and falls on new text."""

from supervisor.detect._stream._novelty import Novelty
from supervisor.detect._stream._shape import Shape
from supervisor.detect._stream._tokens import NUMBER

# Tables and grids have no weight: they are built from a few stock strings, so reusing those says nothing.
_WEIGHTS = {
    Shape.PROSE: 1.0,
    Shape.LIST: 1.0,
    Shape.FORMULA: 0.6,
    Shape.FENCED: 0.6,
    Shape.SERIES: 0.5,
    Shape.CODE: 0.3,
}
_NEW_TEXT = 3.0
# The items of a list may share nearly all their words, so long as each adds something.
_NEW_ITEM = 6.0
_CHARS_PER_FREE_NUMBER = 40
_PER_NUMBER = 1.5
_FAR = 60_000
# A calculation that keeps reaching new values is getting somewhere, however stock its sentences.
_WORKING = 0.25
_FRESH = 0.4
_FEWEST_FRESH = 3
_KEPT_NUMBERS = 512


class Recycling:
    """`score` is in characters, and has been above zero since `onset`."""

    __slots__ = ("_figures", "_numbers", "onset", "score")

    def __init__(self) -> None:
        self._figures = Novelty()
        self._numbers: set[str] = set()
        self.score = 0.0
        self.onset = 0

    def recycled(self, text: str, size: int, twice: float, numbers: int, *, rows: bool) -> float:
        """The recycled share of the last `size` characters of `text`, which hold so many `numbers`.

        `twice` is the share that was written twice before, numbers aside. Familiar wording around new
        figures is working, so it counts in full only if the figures recur too. In `rows` of a template it
        does not count at all, since a few values in a new order can be a solution.
        """
        surplus = numbers * _CHARS_PER_FREE_NUMBER / max(size, _CHARS_PER_FREE_NUMBER) - 1
        if surplus <= 0:
            return twice
        if rows:
            return 0.0
        share = max(twice / (1 + _PER_NUMBER * surplus), self._figures.add(text, size)[1])
        if len(self._numbers) > _KEPT_NUMBERS:
            self._numbers.clear()
        present = set(NUMBER.findall(text, max(0, len(text) - size)))
        fresh = len(present - self._numbers)
        self._numbers |= present
        return share * _WORKING if fresh >= max(_FEWEST_FRESH, _FRESH * len(present)) else share

    def add(self, size: int, recycled: float, new: float, shape: Shape, offset: int, density: float) -> None:
        """Take a piece that ends at `offset`, with the shares of it that are recycled and new.

        A second copy is neither, however long: it may be a draft and its revision. `density` is the piece's
        cost in tokens, over that of prose.
        """
        weight = _WEIGHTS.get(shape, 0.0)
        # The longer prose has gone on, the likelier it is to be lost. A long file is just a long file.
        if shape is Shape.PROSE:
            weight *= min(2, 1 + offset / _FAR)
        step = weight * recycled - (_NEW_ITEM if shape is Shape.LIST else _NEW_TEXT) * new
        self.score = max(0.0, self.score + size * density * step)
