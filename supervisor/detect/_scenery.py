"""Numbers that an environment changes by itself: those of a page's elements, and a count of turns."""

import re
from collections import deque
from collections.abc import Sequence
from functools import lru_cache

from msgspec import Struct

_ELEMENT = re.compile(r"(^[ \t*|-]{0,80}\[[a-z]?|\[ref=\w{0,8}?)(\d{1,9})(?=\])", re.MULTILINE)
_FEWEST_ELEMENTS = 5
_MOST_ELEMENTS = 2_000
_EDGE_CHARS = 200
_FIGURE = re.compile(r"(?<![\d.A-Za-z])\d{1,6}(?!\.?\d|[A-Za-z])")
_WORD = re.compile(r"[^\W\d]+")
_DIGITS = re.compile(r"\d+")
_WITNESSES = 3
_TURN_LABELS = frozenset(["turn", "turns", "moves"])


def unnumbered(text: str) -> tuple[str, tuple[str, ...]]:
    """A page without the numbers of its elements, as in `[12] link` or `[ref=e12]`, and those numbers."""
    if "[" not in text:
        return text, ()
    numbers = tuple(match[2] for match in _ELEMENT.finditer(text))
    if len(numbers) < _FEWEST_ELEMENTS and "[ref=" not in text:
        return text, ()
    bare = _ELEMENT.sub(r"\1", text)
    # In a log of equal lines, the numbers are the news.
    if 2 * len(set(bare.splitlines())) <= len(numbers):
        return text, ()
    return bare, numbers[:_MOST_ELEMENTS]


def renumbering(first: Sequence[str], now: Sequence[str]) -> dict[str, str]:
    """What each new number on a page was when the page was first seen."""
    old = set(first)
    return {new: was for new, was in zip(now, first, strict=False) if new not in old}


def renumbered(text: str, numbers: dict[str, str]) -> str:
    return _DIGITS.sub(lambda match: numbers.get(match[0], match[0]), text) if numbers else text


class _Count(Struct, frozen=True):
    """A figure that would rise or fall by one with each turn."""

    label: str
    direction: int
    origin: int


class _Turn(Struct, frozen=True):
    counts: frozenset[_Count]
    action: int
    scene: int


class TurnCounter:
    """Learns which figure merely counts turns: it moves by one, whatever was done and whatever was seen.

    A figure that has only moved under one action, such as a page number, may be what that action achieves,
    unless it is labelled as a count of turns.
    """

    def __init__(self) -> None:
        self._turn = 0
        self._recent: deque[_Turn] = deque(maxlen=8)
        self._known: frozenset[_Count] = frozenset()

    def without_count(self, action: str, text: str) -> str:
        """Take in the next turn, and return its result with the count of turns masked."""
        self._turn += 1
        found = self._counts(text)
        # A turn with no figure is no witness, so its shapes are never looked at.
        turn = _Turn(frozenset(found), *((_shape(action), _shape(text)) if found else (0, 0)))
        self._recent.append(turn)
        self._known = frozenset(count for count in found if count in self._known or self._proven(count))
        for start, end in sorted({found[count] for count in self._known}, reverse=True):
            text = f"{text[:start]}#{text[end:]}"
        return text

    def _counts(self, text: str) -> dict[_Count, tuple[int, int]]:
        return {
            _Count(label, direction, value - direction * self._turn): span
            for label, value, span in _labelled_figures(text)
            for direction in (1, -1)
        }

    def _proven(self, count: _Count) -> bool:
        turns = [turn for turn in self._recent if count in turn.counts]
        if count.label in _TURN_LABELS:
            return len(turns) >= _WITNESSES
        return min(len({turn.action for turn in turns}), len({turn.scene for turn in turns})) >= _WITNESSES


def _shape(text: str) -> int:
    return _hash_without_digits(text[: 10 * _EDGE_CHARS])


@lru_cache(maxsize=8)
def _hash_without_digits(text: str) -> int:
    return hash(_DIGITS.sub("", text))


@lru_cache(maxsize=2)  # Each of the three detectors asks in turn.
def _labelled_figures(text: str) -> list[tuple[str, int, tuple[int, int]]]:
    tail = max(_EDGE_CHARS, len(text) - _EDGE_CHARS)
    found = []
    for match in (*_FIGURE.finditer(text, 0, _EDGE_CHARS), *_FIGURE.finditer(text, tail)):
        line = text[max(0, match.start() - 24) : match.start()].rpartition("\n")[2]
        label = "".join(_WORD.findall(line)[-1:]).lower()
        found.append((label if label in _TURN_LABELS else f"-{label[-4:]}", int(match[0]), match.span()))
    return found
