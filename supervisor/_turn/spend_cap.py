"""What a provider or a user has cost lately, across runs, restarts and the processes that share a journal."""

import time

from supervisor._events.recorder import Recorder
from supervisor._journal.journal import Journal
from supervisor.errors import ProviderError

CAP_HOURS = 24
USER_PREFIX = "gateway key "
"""In the journal, a user's spend stands beside the providers', under this and the name of the key."""


class Spend:
    """One provider's or user's costs. They count at once in this process, and in others once stored."""

    def __init__(self, name: str, cap: float | None, journal: Journal | None) -> None:
        self._name, self.cap, self._journal = name, cap, journal
        self._by_hour: dict[int, float] = {}
        self.unsettled: dict[str, float] = {}
        """What has been charged so far for each response that goes on in the background, by its id."""

    def add(self, cost: float, recorder: Recorder) -> None:
        """Count a run's cost, which is stored with the run's next write."""
        if cost:
            recorder.spend(self._name, self._count(cost), cost)

    async def add_without_run(self, cost: float) -> None:
        """Count a cost and store it, even if cancelled. After a `JournalError` it counts only here."""
        if cost:
            hour = self._count(cost)
            if self._journal:
                await self._journal.add_spend(self._name, hour, cost)

    async def over_cap(self) -> ProviderError | None:
        if (cap := self.cap) is None:
            return None
        since = _hour() - CAP_HOURS
        if self._journal:
            for name, hour, cost in await self._journal.look(lambda lookup: lookup.spend(since)):
                if name == self._name:
                    self._by_hour[hour] = max(cost, self._by_hour.get(hour, 0.0))
        self._by_hour = {hour: cost for hour, cost in self._by_hour.items() if hour >= since}
        if (spent := sum(self._by_hour.values())) < cap:
            return None
        return ProviderError(
            "spend_cap", f"it has cost {spent:.4g} in 24 hours, and its spend_cap is {cap:g}"
        )

    def _count(self, cost: float) -> int:
        """Add a cost to the present hour, and return that hour."""
        hour = _hour()
        self._by_hour[hour] = self._by_hour.get(hour, 0.0) + cost
        return hour


def _hour() -> int:
    return int(time.time() // 3600)
