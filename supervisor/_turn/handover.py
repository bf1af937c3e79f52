"""Leaving a provider in mid-turn, because a person has asked for the next one."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

import anyio

from supervisor._turn.session import Session
from supervisor.errors import ProviderError

SILENT_SECONDS = 2.0
"""A reply that has brought nothing for this long is not waited for, once the run has been escalated."""
_LOOK_SECONDS = 0.25


class Handover:
    """Watches one attempt, which starts from `rung`. A reply that keeps coming is left to finish.

    It reads the ladder, so that a front end need only escalate its session. It looks only during a silence.
    """

    _timer: asyncio.TimerHandle

    def __init__(self, session: Session) -> None:
        self._session = session
        self.rung = session.guard.rung
        self.gave_up = False

    @property
    def is_due(self) -> bool:
        guard = self._session.guard
        return guard.state.ladder.owed and guard.rung > self.rung

    @property
    def error(self) -> ProviderError:
        said = f"no content for {SILENT_SECONDS:g} seconds, and a person has asked for the next provider"
        return ProviderError("stall", said)

    @contextmanager
    def unless_silent(self) -> Iterator[None]:
        """Cancel the block, and set `gave_up`, if the handover is due and nothing comes from the provider."""
        if self.rung + 1 >= len(self._session.settings.chain):
            yield
            return
        loop = asyncio.get_running_loop()
        with anyio.CancelScope() as scope:
            self._timer = loop.call_later(SILENT_SECONDS, self._look, loop, scope)
            try:
                yield
            finally:
                self._timer.cancel()
        self.gave_up = scope.cancelled_caught

    def _look(self, loop: asyncio.AbstractEventLoop, scope: anyio.CancelScope) -> None:
        attempt = self._session.attempt
        left = attempt._last_content + SILENT_SECONDS - loop.time() if attempt else 0.0
        if left <= 0 and self.is_due:
            scope.cancel()
        else:
            self._timer = loop.call_later(max(left, _LOOK_SECONDS), self._look, loop, scope)
