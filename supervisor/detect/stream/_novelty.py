"""An index of recent n-grams, which says how much of each piece was written before."""

from collections.abc import Callable
from functools import cache
from itertools import compress, repeat
from operator import itemgetter

GRAM = 24
_STRIDE = 8
_GENERATION = 16_384
_ONCE, _TWICE = 0b01, 0b11


@cache
def _cutter(count: int) -> tuple[Callable[[str], tuple[str, ...]], int]:
    """A function that cuts `count` n-grams in one call, and a mask with the low bit of `count` bytes."""
    cut = itemgetter(*(slice(start, start + GRAM) for start in range(count)))
    return (cut if count > 1 else lambda text: (text,)), int.from_bytes(b"\1" * count)


class Novelty:
    """Remembers between one and two generations of text.

    Only one n-gram in `_STRIDE` is stored but every one is looked up, so a copied passage gets a hit at least
    every `_STRIDE` characters, however it is aligned.
    """

    __slots__ = ("_age", "_known", "_newer", "_spill", "_tail")

    def __init__(self) -> None:
        self._known: dict[str, int] = {}
        self._newer: dict[str, int] = {}
        self._tail = "\0" * (GRAM - 1)
        self._age = self._spill = 0

    def add(self, piece: str) -> tuple[float, float]:
        """Returns the shares of `piece` that had been written at least once, and at least twice."""
        count = len(piece)
        if not count:
            return 1.0, 1.0
        text = self._tail + piece
        self._tail = text[count:]
        cut, low_bits = _cutter(count)
        grams = cut(text)
        known = self._known
        entries = dict.fromkeys(grams[::-_STRIDE], _ONCE)
        covered = self._spill
        if not known.keys().isdisjoint(grams):
            hits = bytes(map(known.get, grams, repeat(0)))
            entries.update(zip(compress(grams, hits), repeat(_TWICE)))
            # One byte a character. Three shifts spread each hit over the stride that follows it.
            spread = int.from_bytes(hits, "little")
            spread |= spread << 8
            spread |= spread << 16
            covered |= spread | spread << 32
        self._spill = covered >> 8 * count
        known.update(entries)
        self._newer.update(entries)
        self._age += count
        if self._age >= _GENERATION:
            self._known, self._newer, self._age = self._newer, {}, 0
        if not covered:
            return 0.0, 0.0
        return (covered & low_bits).bit_count() / count, (covered >> 1 & low_bits).bit_count() / count
