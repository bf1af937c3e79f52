"""Paging that goes on although the pages have run out, or have begun again."""

import re

from msgspec import Struct

from supervisor.detect._calls import CURSOR, POSITION, Action
from supervisor.detect._outcome import Tone

_REMEMBERED = 2048
_PAGE_CHARS = 64_000
_SUBSTANCE_CHARS = 40
_LEAST_TOTAL = 10
_INTEGER = re.compile(r"(?<![\w.])\d{1,12}(?!\.?\w)", re.ASCII)
_CURSOR_FIELD = re.compile(rf"(?:{CURSOR.pattern})[\"']?\s?[:=]\s?[\"']?[\w=+/:.-]{{1,200}}", re.IGNORECASE)


class _Page(Struct, frozen=True):
    position: int
    """Where it was first seen."""
    before: int
    """The page that came before it last time."""


class Pager:
    """Compares the results of calls that differ only in where they read, apart from echoes of that place."""

    def __init__(self) -> None:
        self._pages: dict[int, _Page] = {}
        self._last = 0
        self._position = 0

    def stale(self, act: Action, text: str, tone: Tone) -> bool:
        """Take in the next result, and say whether it is one more page past the end, or on a second lap."""
        places = {k: v for k, v in act.fields.items() if POSITION.search(k) or CURSOR.search(k)}
        if not places or len(text) > _PAGE_CHARS:
            return False
        numbers = [int(value) for value in places.values() if _INTEGER.fullmatch(value)]
        position = max(numbers, default=0)
        echoes = {n + off for n in (*numbers, sum(numbers)) for off in (-1, 0, 1)}
        bare = _INTEGER.sub(lambda match: "#" if int(match[0]) in echoes else match[0], text)
        # A filtered scan may have many empty pages, and its cursor says that it is moving.
        if tone is not Tone.NOTHING:
            bare = _CURSOR_FIELD.sub("#", bare)
        key = hash((act.name, *(item for item in act.fields.items() if item[0] not in places), bare))
        last, stride = self._last, position - self._position
        self._last, self._position = key, position
        page = self._pages.pop(key, None)
        self._pages[key] = _Page(page.position if page else position, last)
        if len(self._pages) > _REMEMBERED:
            del self._pages[next(iter(self._pages))]
        if page is None or tone is Tone.FAILURE:
            return False
        if key != last:
            return page.before == last and len(bare) > _SUBSTANCE_CHARS
        if tone is Tone.NOTHING:
            return not any(map(CURSOR.search, places))
        # A short reply that names a total, and was never given for a place within that total.
        total = max(map(int, _INTEGER.findall(bare)), default=0) if tone is Tone.BRIEF else 0
        return _LEAST_TOTAL <= total < page.position and stride > 1 and total != stride
