"""From a supervisor's events to each webhook's queue in memory, which is bounded, keeps order and retries."""

import asyncio
import math
import random
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from secrets import token_hex

import anyio

from supervisor._agents.supervisor import Supervisor
from supervisor._events.feed import Signal
from supervisor._telemetry.interventions import Gatherer
from supervisor._telemetry.payloads import render
from supervisor._telemetry.posting import Poster
from supervisor._telemetry.webhook import Webhook
from supervisor._views.wording import count
from supervisor.events import Event

QUEUE_MESSAGES = 1000
QUEUE_BYTES = 16 * 2**20
BACKOFF = (0.5, 1.0, 2.0, 8.0, 30.0)
"""The seconds before each retry."""
_MAX_RETRY_AFTER = 60.0


class Receiver:
    """`outcomes` counts messages that were `delivered`, `failed` their tries, or were `dropped` unsent."""

    def __init__(self, webhook: Webhook, warn: Callable[[str], None]) -> None:
        self.webhook = webhook
        self.outcomes = {"delivered": 0, "failed": 0, "dropped": 0}
        self.served_at: str | None = None
        """The address of this process's dashboard, if it has one."""
        self._warn = warn
        self._poster = Poster(webhook)
        self._queue: deque[bytes] = deque()
        self._bytes = 0
        self._task: asyncio.Task[None] | None = None
        self._deadline = math.inf
        self._flushing = Signal()
        self._cause: str | None = None
        """Why the latest message was lost."""
        self._fault: str | None = None
        """Why the latest try failed, if it did."""
        self._warned = False

    @property
    def waiting(self) -> int:
        return len(self._queue)

    def put(self, body: bytes) -> None:
        """Never waits. A full queue loses its oldest, since how a run ended matters most."""
        self._queue.append(body)
        self._bytes += len(body)
        while len(self._queue) > QUEUE_MESSAGES or (self._bytes > QUEUE_BYTES and len(self._queue) > 1):
            self._bytes -= len(self._queue.popleft())
            self._lose("dropped", "its queue is full")
        if self._task is None:
            self._task = asyncio.create_task(self._work(), name=self.webhook.name)

    async def flush(self, seconds: float) -> None:
        """Send what can be sent in this time, close, and report all that was lost."""
        left = self._begin_flush(seconds)
        if (task := self._task) and (await asyncio.wait([task], timeout=left))[1]:
            task.cancel()
            await asyncio.wait([task])
            self.outcomes["dropped"] += 1 + len(self._queue)
            self._queue.clear()
            self._cause = self._fault or f"the {seconds:g} seconds allowed at exit ran out"
        await self._poster.aclose()
        if lost := self.outcomes["failed"] + self.outcomes["dropped"]:
            total = count(lost + self.outcomes["delivered"], "message")
            self._warn(f"{self.webhook.name}: {lost:,} of {total} not delivered: {self._cause}")

    def _begin_flush(self, seconds: float) -> float:
        """Set the deadline, unless there is one, and return the seconds until it."""
        if self._deadline == math.inf:
            self._deadline = anyio.current_time() + seconds
            self._flushing.notify()
        return max(self._deadline - anyio.current_time(), 0)

    async def _work(self) -> None:
        while self._queue:
            body = self._queue.popleft()
            self._bytes -= len(body)
            await self._deliver(body)
        self._task = None

    async def _deliver(self, body: bytes) -> None:
        message_id, waits = f"msg_{token_hex(16)}", iter(BACKOFF)
        while fault := await self._poster.post(message_id, body):
            self._fault = fault.cause
            wait = next(waits, None) if fault.retryable else None
            if wait is None or not await self._back_off(wait, fault.retry_after):
                self._lose("failed", fault.cause)
                return
        self._fault = None
        self.outcomes["delivered"] += 1

    async def _back_off(self, usual: float, asked: float) -> bool:
        """Wait for the next try, or return False if time is up. A flush cuts the wait down to `asked`."""
        now, asked = anyio.current_time(), min(asked, _MAX_RETRY_AFTER)
        earliest, due = now + asked, now + max(asked, usual * random.uniform(0.75, 1))
        if self._deadline == math.inf:
            with anyio.CancelScope(deadline=due):
                await self._flushing.wait()
            due = earliest
        if due >= self._deadline:
            return False
        await anyio.sleep_until(due)
        return True

    def _lose(self, outcome: str, cause: str, number: int = 1) -> None:
        self.outcomes[outcome] += number
        self._cause = cause
        if not self._warned and self._deadline == math.inf:
            self._warned = True
            self._warn(
                f"{self.webhook.name}: a message was not delivered: {cause}; the total is given at exit"
            )


def notify(supervisor: Supervisor, receivers: Sequence[Receiver]) -> None:
    """Queue messages until the supervisor closes."""
    supervisor._runtime.events.listeners += (gatherer(receivers),)


def gatherer(receivers: Sequence[Receiver]) -> Gatherer:
    """Make messages of the events that it takes, and queue each for the receivers that want it."""
    return Gatherer(partial(put_in_queues, receivers))


def put_in_queues(receivers: Sequence[Receiver], events: Sequence[Event]) -> None:
    for receiver in receivers:
        if message := receiver.webhook.select(events):
            receiver.put(render(receiver.webhook, message, receiver.served_at, has_journal=False))
