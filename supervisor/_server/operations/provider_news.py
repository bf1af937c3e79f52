"""What the journal's events say of each provider, whichever process asked it."""

from collections import defaultdict
from contextlib import suppress

from msgspec import Struct

from supervisor._journal.codec import decode
from supervisor._journal.store import Store
from supervisor.errors import JournalError
from supervisor.events import ProviderFailed
from supervisor.messages import Usage

RECENT_EVENTS = 20_000
_EVENTS_PER_READ = 1000
_TYPES = ("provider_failed", "turn_committed", "turn_aborted")
"""A reply that was dropped for a loop was still an answer."""


class News(Struct):
    """`faults` counts the requests that have failed since the last answer, and `failure` is the latest.

    `last_fault` also covers a request that was never sent, because of a spend cap.
    """

    answered_at: float | None = None
    faults: int = 0
    failure: ProviderFailed | None = None
    last_fault: ProviderFailed | None = None

    @property
    def heard_at(self) -> float:
        return max(self.answered_at or 0.0, self.last_fault.time if self.last_fault else 0.0)


class _Mention(Struct):
    """As much of an event as is needed, so that a reply's text is skipped."""

    type: str
    time: float
    provider: str
    usage: Usage | None = None


class NewsReader:
    """Reads each event once, and no more than `RECENT_EVENTS` at a time. One thread uses it."""

    def __init__(self) -> None:
        self._position = 0
        self._news = defaultdict[str, News](News)

    def read(self, store: Store) -> dict[str, News]:
        last = store.position()
        if not 0 <= last - self._position <= RECENT_EVENTS:
            self._position = max(last - RECENT_EVENTS, 0)
            self._news.clear()  # What is skipped may have outdated it.
        while page := store.feed(self._position, last, _EVENTS_PER_READ, None, _TYPES):
            for position, body in page:
                self._position = position
                with suppress(JournalError):
                    self._take(body)
        self._position = last
        for name, news in list(self._news.items()):
            if news.last_fault and not store.run(news.last_fault.run):  # It goes when its run is pruned.
                self._news[name] = News(None if news.failure else news.answered_at)
        return dict(self._news)

    def _take(self, body: bytes) -> None:
        event = decode(body, _Mention)
        if event.usage == Usage():  # A coding CLI's hook reports turns, but asks no provider.
            return
        news = self._news[event.provider]
        if event.type != "provider_failed":
            news.answered_at, news.faults, news.failure = event.time, 0, None
            return
        news.last_fault = fault = decode(body, ProviderFailed)
        if fault.kind != "spend_cap":
            news.faults, news.failure = news.faults + 1, fault
