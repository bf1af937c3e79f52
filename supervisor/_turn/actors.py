"""The actors that run the turn, signature and progress monitors, and the user's own detectors.

This shell carries queries and answers. What they mean is for the `GuardCore` to decide.
"""

import asyncio
import functools
from collections.abc import Awaitable, Callable, Sequence

import anyio
from anyio.abc import TaskGroup
from msgspec import Struct
from msgspec.structs import replace

from supervisor._guard.core import Answers
from supervisor._guard.health import Health
from supervisor._guard.monitors import Monitors, Query
from supervisor.detect._types import Draft, Finding, Reading
from supervisor.tools._running import run_within

Detector = Callable[[Draft], Finding | Awaitable[Finding | None] | None]


class _Envelope(Struct):
    """A query, with a place for each actor's answer. The last actor to answer sets `answered`."""

    monitors: Monitors
    query: Query
    answers: list[Sequence[Reading]]
    waiting_for: int
    answered: asyncio.Future[None]

    def answer(self, index: int) -> None:
        self.answers[index] = self.monitors.each[index].answer(self.query)
        self.waiting_for -= 1
        if not self.waiting_for and not self.answered.done():
            self.answered.set_result(None)


Inbox = asyncio.Queue[_Envelope | None]
"""None closes it. Each sender waits for its answers, so it holds at most one query for each task."""


class Actors:
    """Each monitor has a task and an inbox. They start with the first query after a `stop`."""

    def __init__(self, tasks: TaskGroup) -> None:
        self._tasks = tasks
        self._loop = asyncio.get_running_loop()
        self._inboxes: tuple[Inbox, ...] = ()

    async def ask(self, monitors: Monitors, query: Query) -> Answers:
        """This cannot be cancelled, so that a commit is never half observed."""
        count = len(monitors.each)
        if not self._inboxes:
            self._inboxes = tuple(Inbox() for _ in range(count))
            for index, monitor in enumerate(monitors.each):
                self._tasks.start_soon(
                    self._serve, index, self._inboxes[index], name=f"{monitor.name} monitor"
                )
        envelope = _Envelope(monitors, query, [()] * count, count, self._loop.create_future())
        for inbox in self._inboxes:
            inbox.put_nowait(envelope)
        with anyio.CancelScope(shield=True):
            await envelope.answered
        return envelope.answers

    def stop(self) -> None:
        """Let the actors end once they have answered what they were sent."""
        for inbox in self._inboxes:
            inbox.put_nowait(None)
        self._inboxes = ()

    async def _serve(self, index: int, inbox: Inbox) -> None:
        try:
            with anyio.CancelScope(shield=True):
                while envelope := await inbox.get():
                    envelope.answer(index)
        finally:  # asyncio's own cancellation passes through a shield, and no sender may be left waiting.
            if inbox in self._inboxes:
                self.stop()
            while not inbox.empty() and (envelope := inbox.get_nowait()):
                envelope.answer(index)


async def consult(
    detectors: Sequence[Detector], draft: Draft, seconds: float, health: Health
) -> list[Finding]:
    """Ask the user's detectors. A plain function runs in a thread, so that a hang can be abandoned."""
    findings = []
    names: list[str] = ["stream", "turn", "signature", "progress"]
    for detector in detectors:
        name = getattr(detector, "__name__", type(detector).__name__)
        names.append(name := f"{name}#{len(names) - 3}" if name in names else name)
        while name not in health.bypassed:
            outcome = await run_within(seconds, functools.partial(detector, draft), name)
            if outcome is None:
                health.crashed(name, TimeoutError(f"no answer within detector_seconds ({seconds:g})"))
            elif outcome.error is not None:
                health.crashed(name, outcome.error)
            elif isinstance(found := outcome.value, Finding):
                findings.append(replace(found, monitor=found.monitor or name))
                break
            elif found is None:
                break
            else:
                health.crashed(name, TypeError(f"expected a Finding or None, got {type(found).__name__}"))
    return findings
