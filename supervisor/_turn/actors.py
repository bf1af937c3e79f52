"""The actors that run the turn, signature and progress monitors, and the user's own detectors.

This shell carries queries and answers. What they mean is for the `GuardCore` to decide.
"""

import asyncio
import functools
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing

import anyio
from anyio.abc import TaskGroup
from msgspec import Struct
from msgspec.structs import replace

from supervisor._guard.core import Answers
from supervisor._guard.health import Health
from supervisor._guard.monitors import Monitors, Query
from supervisor._turn.channel import Channel
from supervisor.detect._types import Draft, Finding, Reading
from supervisor.tools._running import run_within

Detector = Callable[[Draft], Finding | Awaitable[Finding | None] | None]

_INBOX = 8


class _Envelope(Struct):
    """A query, with a place for each actor's answer. The last actor to answer sets `answered`."""

    monitors: Monitors
    query: Query
    answers: list[Sequence[Reading]]
    waiting_for: int
    answered: asyncio.Future[None]

    def put(self, index: int, answer: Sequence[Reading]) -> None:
        self.answers[index] = answer
        self.waiting_for -= 1
        if not self.waiting_for and not self.answered.done():
            self.answered.set_result(None)


class Actors:
    """Each monitor has a task and a bounded inbox. They start with the first query after a `stop`."""

    def __init__(self, tasks: TaskGroup) -> None:
        self._tasks = tasks
        self._loop = asyncio.get_running_loop()
        self._inboxes: tuple[Channel[_Envelope], ...] = ()
        self._asking = 0

    async def ask(self, monitors: Monitors, query: Query) -> Answers:
        """This cannot be cancelled, so that a commit is never half observed."""
        count = len(monitors.each)
        if not self._inboxes:
            self._inboxes = tuple(Channel(_INBOX) for _ in range(count))
            for index, inbox in enumerate(self._inboxes):
                self._tasks.start_soon(_serve, index, inbox, name=f"{monitors.each[index].name} monitor")
        envelope = _Envelope(monitors, query, [()] * count, count, self._loop.create_future())
        self._asking += 1
        try:
            with anyio.CancelScope(shield=True):
                for index, inbox in enumerate(self._inboxes):
                    if not await inbox.send(envelope):
                        envelope.put(index, ())
                await envelope.answered
        finally:
            self._asking -= 1
        return envelope.answers

    def rest(self) -> None:
        """Stop them unless they are at work, so that a waiting agent holds no tasks for them."""
        if not self._asking:
            self.stop()

    def stop(self) -> None:
        for inbox in self._inboxes:
            inbox.close()
        self._inboxes = ()


async def _serve(index: int, inbox: Channel[_Envelope]) -> None:
    """It is shielded, and ends when its inbox is closed."""
    with anyio.CancelScope(shield=True), closing(inbox):
        async for envelope in inbox:
            envelope.put(index, envelope.monitors.each[index].answer(envelope.query))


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
