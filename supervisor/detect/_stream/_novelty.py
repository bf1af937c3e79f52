"""Says how much of each piece was written before: a cheap screen, and behind it an index of n-grams."""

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

_FIRST_UNSPACED = "\u0e00"
_NEAR = 2048
_FAR_EVERY = 3
_BACKLOG = 4096
_WAKE_WITHIN = 2
_QUIET = 0.25
_SLEEP_AFTER = 2
_ECHO = 0.0, 0.0, True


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


class Screen:
    """Searches the text for the end of each piece. When two such probes close together are found, it wakes.

    It then indexes the text that it skipped, and every piece until the text is new again.
    """

    __slots__ = ("_last_found", "_novelty", "_pieces", "_skipped", "awake")

    def __init__(self) -> None:
        self._novelty = Novelty()
        self.awake = 0
        """How many more new pieces it would index before it sleeps."""
        self._pieces = self._skipped = 0
        self._last_found = -_WAKE_WITHIN - 1

    def add(self, text: str, size: int, often: int) -> Shares:
        """As `Novelty.add`, but a piece that was not indexed counts as new."""
        if not self.awake:
            self._pieces = pieces = self._pieces + 1
            probe = text[-GRAM:] if text[-1:] < _FIRST_UNSPACED else text[-UNSPACED_GRAM:]
            alert = pieces - self._last_found <= _WAKE_WITHIN
            # A long period lasts for many pieces, so most probes need not look far back.
            start = -_NEAR if pieces % _FAR_EVERY and not alert else 0
            if text.rfind(probe, start, -1) < 0:
                self._skipped += size
                return NEW
            self._last_found = pieces
            if not alert:
                self._skipped += size
                return _ECHO
            self._novelty.add(text[: len(text) - size], min(self._skipped, _BACKLOG))
            self.awake, self._skipped = _SLEEP_AFTER, 0
        shares = self._novelty.add(text, size, often)
        self.awake = _SLEEP_AFTER if shares[0] > _QUIET else self.awake - 1
        return shares
