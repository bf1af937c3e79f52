"""Tells whether a call's failure is one that it has had before, with other numbers in it."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

from msgspec import Struct

_MOST_FIGURES = 64
# Dates, times and addresses in any script are runs of numbers. An id is long, and counts nothing.
_LABEL = re.compile(
    r"(?<![\d.])(?:\d{1,9}(?:[^\s\d,]\d{1,9}){2,12}|(?<![\w:])\d\d?:\d\d(?!\d)"
    r"|(?<![/,])(?<!offset )(?<!line )(?<!row )\d{4,20}(?![\d/%]|[.,]\d| [a-z]))"
)
_FIGURE = re.compile(r"\d{1,20}(?:[.,]\d{1,9})?")


class Figures(Struct, frozen=True):
    """A failure's words, and the numbers in it that may measure something."""

    wording: int
    values: tuple[float, ...]


@lru_cache(maxsize=8)
def figures(text: str) -> Figures:
    text = _LABEL.sub("#", text)
    found = _FIGURE.findall(text)
    if len(found) > _MOST_FIGURES:
        return Figures(hash(text), ())
    return Figures(hash(_FIGURE.sub("#", text)), tuple(float(n.replace(",", ".")) for n in found))


def jitters(series: Sequence[Figures]) -> bool:
    """Whether each number that has just moved goes up and down, as a duration does and a gauge does not."""
    if len({(each.wording, len(each.values)) for each in series}) > 1:
        return False
    for values in zip(*(each.values for each in series), strict=True):
        directions = {new > old for old, new in pairwise(values) if new != old}
        if values[-1] != values[-2] and len(directions) == 1:
            return False
    return True
