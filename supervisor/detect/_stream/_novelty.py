"""An index of recent n-grams, which says how much of each piece was written before."""

import re
from collections.abc import Callable
from functools import cache
from itertools import islice

# The code points of Thai and Lao, Burmese, Khmer, kana and Han, which are written without spaces.
UNSPACED = ((0x0E00, 0x0EFF), (0x1000, 0x109F), (0x1780, 0x17FF), (0x3040, 0x30FF), (0x3400, 0x9FFF))
GRAM = 24
# About as many tokens as `GRAM` characters of a script with spaces.
UNSPACED_GRAM = 12
_UNSPACED_SKIP = 5
_KEPT = 4096

Shares = tuple[float, float, bool]
"""The shares of a piece that were written before and often before, and whether its end was."""
NEW: Shares = 0.0, 0.0, False


@cache
def _cutter() -> Callable[[str], list[str]]:
    """Cuts an n-gram wherever a word starts. In scripts without spaces, one letter in five ends a word."""
    unspaced = "".join(f"{chr(first)}-{chr(last)}" for first, last in UNSPACED)
    letters = "".join(chr(code) for first, last in UNSPACED for code in range(first, last, _UNSPACED_SKIP))
    gram = rf"[^ \n{unspaced}].{{{GRAM - 1}}}|[{unspaced}].{{{UNSPACED_GRAM - 1}}}"
    return re.compile(rf"[ \n\t,.(/\\_\-，。、{letters}](?=({gram}))", re.DOTALL).findall


class Novelty:
    """Remembers between `_KEPT` and twice as many different n-grams.

    The text itself decides where n-grams start, so a copy gives the same ones however it is aligned.
    """

    __slots__ = ("_counts", "_shares")

    def __init__(self) -> None:
        self._counts: dict[str, int] = {}
        self._shares = NEW

    def add(self, text: str, size: int, often: int = 2) -> Shares:
        """Take the last `size` characters of `text`. Those written `often` times before are recycled."""
        text = text[-size - GRAM :]
        grams = _cutter()(text)
        if len(grams) < size // GRAM:
            # With no words to go by, n-grams start at the lowest characters.
            starts = sorted(range(1, len(text) - GRAM + 1), key=text.__getitem__)[: size // 4]
            grams = [text[start : start + GRAM] for start in sorted(starts)]
        if not grams:
            return self._shares
        counts = self._counts
        once = recycled = 0
        for gram in grams:
            if gram in counts:
                seen = counts[gram]
                counts[gram] = seen + 1
                once += 1
                recycled += seen >= often
            else:
                counts[gram] = 1
        self._shares = (once / len(grams), recycled / len(grams), counts[gram] > 1) if once else NEW
        if len(counts) > 2 * _KEPT:
            self._counts = dict(islice(counts.items(), len(counts) - _KEPT, None))
        return self._shares
