"""An index of recent n-grams, which says how much of each piece was written before."""

import re
from collections import Counter
from collections.abc import Callable
from functools import cache
from itertools import islice

from supervisor.detect._stream._tokens import UNSPACED

GRAM = 24
_KEPT = 4096


@cache
def _cutter() -> Callable[[str], list[str]]:
    """Cuts an n-gram wherever a token starts. In scripts without spaces, one letter in five ends a token."""
    letters = "".join(chr(code) for first, last in UNSPACED for code in range(first, last, 5))
    return re.compile(rf"[ \n\t,.(/\\_\-，。、{letters}](?=([^ \n].{{{GRAM - 1}}}))", re.DOTALL).findall


class Novelty:
    """Remembers between `_KEPT` and twice as many different n-grams.

    The text itself decides where n-grams start, so a copy gives the same ones however it is aligned.
    """

    __slots__ = ("_counts", "_cut", "_shares")

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._cut = _cutter()
        self._shares = 0.0, 0.0, False

    def add(self, text: str, size: int) -> tuple[float, float, bool]:
        """Take the last `size` characters of `text`.

        Returns the shares of them that were written at least once and at least twice before, and whether
        their end was.
        """
        text = text[-size - GRAM :]
        grams = self._cut(text)
        if len(grams) < size // GRAM:
            # With no tokens to go by, n-grams start at the lowest characters.
            starts = sorted(range(1, len(text) - GRAM + 1), key=text.__getitem__)[: size // 4]
            grams = [text[start : start + GRAM] for start in sorted(starts)]
        if not grams:
            return self._shares
        counts, total = self._counts, len(grams)
        known = len(counts)
        counts.update(grams)
        if len(counts) == known + total:
            self._shares = 0.0, 0.0, False
        else:
            seen = [*map(counts.__getitem__, grams)]
            again = total - seen.count(1)
            self._shares = again / total, (again - seen.count(2)) / total, seen[-1] > 1
        if known > 2 * _KEPT:
            self._counts = Counter(dict(islice(counts.items(), known - _KEPT, None)))
        return self._shares
