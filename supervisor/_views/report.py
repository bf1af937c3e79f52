"""How many conversations there were in a period, and what became of them."""

import time
from collections import defaultdict
from collections.abc import Iterable
from datetime import date, timedelta
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace

from supervisor._journal.listing import DIMENSIONS, Group, Selection
from supervisor._journal.store import STATUSES, Store
from supervisor._journal.tally import OUTCOMES

Json = dict[str, Any]

MOST_NAMES = 100
"""Of each dimension. Those with the most stops come first."""
_MOST_DAYS = 3660
_DAY = 86400


class _Figures(Struct):
    """All but tokens and costs count conversations. What was marked wrong is not counted as a loop's cost."""

    conversations: int = 0
    stopped: int = 0
    would_stop: int = 0
    steered: int = 0
    would_steer: int = 0
    recovered: int = 0
    wrong: int = 0
    tokens: int = 0
    cost: float = 0.0
    loop_tokens: int = 0
    loop_cost: float = 0.0

    def add(self, group: Group) -> None:
        self.conversations += group.runs
        self.tokens += int(group.tokens)
        self.cost += group.cost
        if group.outcome == "clean":
            return
        setattr(self, group.outcome, getattr(self, group.outcome) + group.runs)
        self.recovered += group.runs * group.recovered
        self.wrong += group.wrong
        self.loop_tokens += int(group.loop_tokens)
        self.loop_cost += group.loop_cost


def report(store: Store, since: float | None, until: float | None, utc_offset: int) -> Json:
    """A conversation counts once, at its last activity. Days are `utc_offset` minutes east of UTC."""
    midnight = -60 * utc_offset
    period = Selection(since=since, until=until)
    total, days = _Figures(), defaultdict[int, _Figures](_Figures)
    for group in store.by_day(period, midnight):
        total.add(group)
        days[group.key[0]].add(group)
    groups = store.by_names(period)
    by = {dimension: _by(dimension, groups) for dimension in DIMENSIONS}

    def day(number: int) -> Json:
        start, end = midnight + number * _DAY, midnight + (number + 1) * _DAY
        bounds = {"since": max(start, since or 0), "until": end if until is None else min(end, until)}
        return {"day": str(date(1970, 1, 1) + timedelta(number)), **bounds, **asdict(days[number])}

    now = time.time()
    last = max([int((min(now, now if until is None else until - 0.001) - midnight) // _DAY), *days])
    first = min(days, default=last) if since is None else int((since - midnight) // _DAY)
    return {
        "since": since,
        "until": until,
        **asdict(total),
        "days": [day(number) for number in range(max(first, last + 1 - _MOST_DAYS), last + 1)],
        "by": {dimension: rows[:MOST_NAMES] for dimension, rows in by.items()},
        "more": {dimension: len(rows[MOST_NAMES:]) for dimension, rows in by.items()},
    }


def counts(store: Store, among: Selection) -> Json:
    """Count all runs by status, and then those that a list's search finds, whichever tab it shows."""
    searched = replace(among, statuses=(), outcomes=(), attention=False, approval=False, before=None)
    found = store.by_state(searched)
    statuses = {name: sum(each.runs for each in found if each.status == name) for name in STATUSES}
    return {
        "counts": statuses if searched == Selection() else dict.fromkeys(STATUSES, 0) | store.counts(),
        "statuses": statuses,
        "outcomes": {name: sum(each.runs for each in found if each.outcome == name) for name in OUTCOMES},
        "attention": sum(each.runs for each in found if each.needs_attention),
        "approval": sum(each.runs for each in found if each.needs_approval),
    }


def _by(dimension: str, groups: Iterable[Group]) -> list[Json]:
    at, of_interventions = list(DIMENSIONS).index(dimension), dimension in ("tool", "kind")
    named = defaultdict[str, _Figures](_Figures)
    for group in groups:
        if not (of_interventions and group.outcome == "clean"):
            named[group.key[at]].add(group)
    ranked = sorted(
        named.items(), key=lambda row: (-row[1].stopped - row[1].would_stop, -row[1].conversations, row[0])
    )
    return [{"name": name or None, **asdict(figures)} for name, figures in ranked]
