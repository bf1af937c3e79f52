"""The holders of the gateway's keys, and the limits on each."""

import math
from collections import deque
from collections.abc import Mapping

from supervisor._config.tokens import KeyTable, Mode
from supervisor._journal.journal import Journal
from supervisor._turn.spend_cap import USER_PREFIX, Spend
from supervisor._wire.types import ApiError

_MINUTE = 60.0


class Refusal(ApiError):
    """An error whose response has headers of its own."""

    def __init__(self, status: int, code: str, message: str, headers: Mapping[str, str]) -> None:
        super().__init__(status, code, message)
        self.headers = headers


class User:
    """It outlasts a reload, so that what it has used still counts under new limits."""

    def __init__(self, name: str, journal: Journal) -> None:
        self.name = name
        self.spend = Spend(USER_PREFIX + name, None, journal)
        self.mode: Mode | None = None
        self._per_minute: int | None = None
        self._admitted: deque[float] = deque()

    def configure(self, table: KeyTable) -> None:
        self.mode, self.spend.cap, self._per_minute = table.mode, table.spend_cap, table.requests_per_minute

    def admit(self, now: float) -> None:
        """Count a request, or raise a 429 if the last minute has had all that it may."""
        if (limit := self._per_minute) is None:
            return
        times = self._admitted
        while times and times[0] <= now - _MINUTE:
            times.popleft()
        if len(times) >= limit:
            seconds = math.ceil(times[-limit] + _MINUTE - now)
            said = f"key {self.name!r} may make {limit} requests a minute; try again in {seconds} s"
            raise Refusal(429, "rate_limit", said, {"retry-after": str(seconds)})
        times.append(now)


async def check_cap(user: str | None, spend: Spend | None) -> None:
    """Raise a 402 if a user is over their cap. It says nothing of any provider's health."""
    if spend and (error := await spend.over_cap()):
        said = f"key {user!r} may spend no more for now: {error}"
        raise Refusal(402, error.kind, said, {"x-should-retry": "false"})
