"""The reply that is streaming, for a person who watches its run.

Nothing is done for each chunk. A server asks its own attempts for a draft when a page wants one. It cannot
ask those of another process, so a launched run's slow attempt also stores one now and then.
"""

import asyncio
import time
from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from supervisor._events.reporter import Reporter
from supervisor._journal.codec import decode
from supervisor._journal.store import Store
from supervisor._secrets import Secrets
from supervisor._wire.text import mend
from supervisor.messages import Channel

SHOWN_CHARS = 600
STORE_SECONDS = 2.0
_STORES_PER_SECOND = 20
"""For all of a process's runs together. With many attempts, each stores its draft less often."""
_LATE_SECONDS = 5.0


class Draft(Struct, frozen=True, kw_only=True):
    """`provider` was asked `seconds` ago, and has written `chars` characters.

    Its last piece came `quiet_seconds` ago, and the last bytes of any kind, such as a keep-alive, came
    `silent_seconds` ago. The end of `channel` is `text` and then `held`, which has not been released.
    """

    provider: str | None
    seconds: float
    chars: int
    quiet_seconds: float | None
    silent_seconds: float | None
    channel: Channel | None
    text: str
    held: str


class _Stored(Struct, frozen=True):
    """One that has not been replaced by the time that it `expires` was left by a process that died."""

    draft: Draft
    time: float
    expires: float


def presentable(draft: Draft, reporter: Reporter) -> Draft:
    """Keep only the end of the text. Secrets are hidden first, since either cut may fall inside one."""
    own = Secrets()
    own.add(reporter.recorder.secrets)

    def hidden(text: str) -> str:
        return own.hide_unfinished(reporter.secrets.hide_unfinished(mend(text)))

    whole = hidden(draft.text + draft.held)
    start = max(len(whole) - SHOWN_CHARS, 0)
    released = hidden(draft.text)[start:]
    while not whole.startswith(released, start):
        released = released[:-1]
    return replace(draft, text=released, held=whole[start + len(released) :])


def stored_draft(store: Store, run: str) -> tuple[Draft, float] | None:
    """Return the draft that a run's process has stored lately, and its age in seconds."""
    for _, body in store.records(run, "draft"):
        if (stored := decode(body, _Stored)).expires > (now := time.time()):
            return stored.draft, max(now - stored.time, 0.0)
    return None


class DraftKeeper:
    """Stores an attempt's draft every few seconds, until `close` drops it. A quick attempt stores nothing."""

    def __init__(self, reporter: Reporter, read: Callable[[], Draft]) -> None:
        self._reporter, self._read = reporter, read
        self._has_stored = False
        self._store_later()

    def close(self) -> None:
        self._timer.cancel()
        if self._has_stored:
            self._reporter.recorder.drop("draft")

    def _store_later(self) -> float:
        journal = self._reporter.recorder.journal
        seconds = max(STORE_SECONDS, len(journal.attempts if journal else ()) / _STORES_PER_SECOND)
        self._timer = asyncio.get_running_loop().call_later(seconds, self._store)
        return seconds

    def _store(self) -> None:
        draft, now = presentable(self._read(), self._reporter), time.time()
        self._reporter.recorder.put(
            "draft", 0, _Stored(draft, now, now + self._store_later() + _LATE_SECONDS)
        )
        self._has_stored = True
