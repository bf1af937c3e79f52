"""Spares an unnamed first request its look into the journal.

It needs one only if the same request was lately halted or given an order. Those are few, so each has a link
under the current period of time, and a gateway remembers them all for a moment. No one is told of such a halt
or order until that moment has passed, so every gateway knows of it by then.
"""

import math
import time
from collections.abc import Iterable

import anyio

from supervisor._events.recorder import Recorder
from supervisor._gateway.holds import OPENING_SECONDS
from supervisor._journal.lookup import Lookup
from supervisor._journal.records import LastRequest

_FRESH_SECONDS = 0.1


class RecentOpenings:
    def __init__(self) -> None:
        self._known = -math.inf, frozenset[str]()
        """When they were read, and their keys. It is one value, since the journal's thread sets it."""

    def may_have(self, keys: Iterable[str]) -> bool:
        return self._is_stale() or not self._known[1].isdisjoint(keys)

    def refresh(self, lookup: Lookup) -> None:
        if self._is_stale():
            began, prefixes = time.monotonic(), (_prefix(), _prefix(periods_ago=1))
            keys = (key.removeprefix(each) for each in prefixes for key in lookup.links_under(each))
            self._known = began, frozenset(keys)

    def _is_stale(self) -> bool:
        return time.monotonic() >= self._known[0] + _FRESH_SECONDS


def add(recorder: Recorder, request: LastRequest) -> None:
    if _is_one(request):
        recorder.link(_prefix() + request.unanswered, None)


async def wait_until_known(request: LastRequest) -> None:
    """Call it between the commit of `add` and any answer that tells of it."""
    if _is_one(request):
        await anyio.sleep(_FRESH_SECONDS)


def _is_one(request: LastRequest) -> bool:
    return bool(request.is_opening and request.unanswered and not request.name)


def _prefix(periods_ago: int = 0) -> str:
    return f"opening{int(time.time() // OPENING_SECONDS) - periods_ago}x"
