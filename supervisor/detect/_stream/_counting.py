"""Follows a template that repeats with only its numbers changed."""

from collections.abc import Callable
from math import ceil, inf

from supervisor.detect._stream._period import Period
from supervisor.detect._stream._shape import SAMPLE, Shape
from supervisor.detect._stream._thresholds import Thresholds
from supervisor.detect._stream._tokens import WORD
from supervisor.detect._stream._variation import variation

_LONGEST = 2000
_SHORTEST_RUN = 96
_INEXACT = 64
_SAMPLED_COPIES = 10
_ROW = 100
_RECOUNT = 768
_UNNUMBERED = (Shape.SERIES, Shape.RECORDS, Shape.GRID)


class Counting:
    """Lengths are of plain text, so escapes do not bring a threshold nearer. `onset` is a raw offset."""

    __slots__ = ("_due", "_thresholds", "copies", "length", "numbered", "onset", "template")

    def __init__(self, thresholds: Thresholds, keep: int) -> None:
        self._thresholds = thresholds
        self._due = self.length = self.onset = self.copies = 0
        self.template = Period(_LONGEST, keep)
        """Follows the masked text."""
        self.numbered = False
        """The copies differ only in their numbering."""

    @property
    def rows(self) -> bool:
        """Whether the text is a short template that is being filled in."""
        template = self.template
        return 0 < template.lag <= _ROW and template.run >= 2 * template.lag

    def add(self, masked: str, size: int) -> None:
        """Take a masked piece, which stands for `size` plain characters."""
        self.template.add(masked)
        self.length += size
        if not self.template.run:
            self.numbered = False

    def search(self, offset: int, raw: float, plain: float) -> None:
        """Look for a new run. A masked character stands for about so many `raw` and `plain` ones."""
        template = self.template
        if template.text.find("0", -_LONGEST) >= 0 and template.search():
            self.onset = max(0, offset - round(template.run * raw))
            self.length, self._due = round(template.run * plain), 0

    def _threshold(self, text: str, unit: int, fields: int, shape: Shape) -> float:
        """The length at which the run is a loop, if `text` ends in copies of `unit` characters."""
        thresholds, length, copy = self._thresholds, self.length, text[-unit:]
        unnumbered = shape in _UNNUMBERED
        if "\n" not in copy and shape is Shape.RECORDS and not WORD.search(copy):
            shape = Shape.CODE  # One row of numbers is an array, and no table.
        if unnumbered and length < (lowest := thresholds.counter(copy, shape, "counter")):
            self.numbered = False
            return lowest
        varies = variation(text[-min(length + unit, max(SAMPLE, _SAMPLED_COPIES * unit)) :], fields)
        self.numbered = varies == "labels" and not unnumbered
        if self.numbered:
            return thresholds.numbered(copy, shape)
        threshold = thresholds.counter(copy, shape, varies)
        # The prompt is read only when nothing else can save the text.
        return threshold if length < threshold else thresholds.requested_items(unit, shape)

    def wait(self, exact: Period, reshape: Callable[[], Shape]) -> float:
        """How many characters may pass before the next call. It is 0 if the run is a loop."""
        template, thresholds, length = self.template, self._thresholds, self.length
        lag = template.lag
        if template.run < max(lag, _SHORTEST_RUN) or template.run <= exact.run + _INEXACT:
            return inf
        if (left := max(self._due, thresholds.least(lag)) - length) > 0:
            return left
        fields = template.text.count("0", -lag)
        if not fields:
            return inf
        # Numbers make a copy longer than its template.
        unit = max(lag, ceil(lag * length / template.run))
        self.copies = length // unit + 1
        threshold = self._threshold(exact.text, unit, fields, reshape())
        if length >= threshold:
            return 0
        left = ceil(min(threshold - length, length // 4, _RECOUNT))
        self._due = length + left
        return left
