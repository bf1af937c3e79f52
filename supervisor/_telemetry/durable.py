"""A webhook whose messages wait in the journal, so that they outlast the process that made them.

Any process that has the webhook may send them, but one at a time, which holds the queue until it is empty.
A message is deleted once it has been answered. So a crash can repeat one, with the same id, but lose none.
"""

import asyncio
import hashlib
import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import chain, repeat
from secrets import token_hex
from typing import NamedTuple, TypeVar

import anyio
from msgspec import Struct

from supervisor._events.recorder import Recorder
from supervisor._journal import outbox
from supervisor._journal.codec import decode
from supervisor._journal.location import Location, open_store
from supervisor._journal.store import Store
from supervisor._journal.thread import StoreThread
from supervisor._telemetry import delivery
from supervisor._telemetry.delivery import Receiver
from supervisor._telemetry.payloads import render
from supervisor._telemetry.posting import Fault
from supervisor._telemetry.webhook import Webhook
from supervisor._views.wording import count
from supervisor.errors import JournalError, describe
from supervisor.events import _ANY, Event

T = TypeVar("T")

KEPT_MESSAGES = 10_000
KEPT_BYTES = 64 * 2**20
POLL_SECONDS = 1.0
"""How often it looks for messages that another process has left."""
_PAGE = 50
_TRIM_SECONDS = 1.0
_HOLD_SECONDS = 90.0
"""Beyond a try's timeout. It covers the longest wait between tries, and then a frozen sender is replaced."""
_CLOSE_SECONDS = 1.0


class _Stored(Struct, frozen=True):
    """Until `due`, the `writer` may add the rest of an intervention to it."""

    events: Sequence[_ANY]
    due: float
    writer: str


class _Message(NamedTuple):
    key: str
    events: Sequence[Event]


class _Interrupted(Exception):
    """Another process has the queue, or this one's time is up."""


class DurableReceiver(Receiver):
    """It has a connection of its own, since it goes on after the supervisor has closed its journal.

    What is `put` while the journal cannot be written waits in memory, as any receiver's messages do.
    """

    def __init__(self, webhook: Webhook, warn: Callable[[str], None], location: Location) -> None:
        super().__init__(webhook, warn)
        self._location, self._writer = location, token_hex(8)
        self._store: Store | None = None
        self._sender: asyncio.Task[None] | None = None
        self._woken = asyncio.Event()
        self._stored = 0
        self._held_until = self._trimmed_at = -math.inf
        self._trouble: str | None = None
        """Why the queue cannot be read, if it cannot."""

    @property
    def waiting(self) -> int:
        return super().waiting + self._stored

    def start(self) -> None:
        self._thread = StoreThread(lambda: None)
        self._sender = asyncio.create_task(self._keep_sending(), name=self.webhook.name)

    def keep(self, message: Sequence[Event], recorder: Recorder, due: float) -> None:
        """Have a message written with its run's next write, in the place of an earlier draft."""
        first, queue = message[0], self.webhook.queue
        digest = hashlib.sha256(repr((queue, first.run, first.seq, first.time)).encode()).hexdigest()
        key = outbox.message_key(queue, first.time, f"msg_{digest[:32]}")
        recorder.post(key, _Stored(message, due, self._writer))

    def wake(self) -> None:
        self._woken.set()

    async def flush(self, seconds: float) -> None:
        """As for any receiver, but what is left in the journal is not lost."""
        if sender := self._sender:
            self._begin_flush(seconds)
            self.wake()
            await asyncio.wait([sender], timeout=seconds)
            sender.cancel()
            await asyncio.wait([sender])
            if self._store:
                self._store.stop_waiting()
            await asyncio.wait([self._thread.run(self._close)], timeout=_CLOSE_SECONDS)
            self._thread.stop()
            if self._stored:
                cause = self._trouble or self._fault or f"the {seconds:g} seconds allowed at exit ran out"
                self._warn(
                    f"{self.webhook.name}: {count(self._stored, 'message')} not delivered yet, "
                    f"and kept in the journal for the next start: {cause}"
                )
        await super().flush(seconds)

    async def _keep_sending(self) -> None:
        while True:
            self._woken.clear()
            is_last = self._deadline < math.inf
            try:
                if await self._send_some():
                    continue
                self._trouble = None
            except _Interrupted:
                is_last = self._deadline < math.inf
            except Exception as error:
                cause = str(error) if isinstance(error, JournalError) else describe(error)
                if self._trouble is None:
                    self._warn(f"{self.webhook.name}: its messages wait for the journal: {cause}")
                self._trouble = cause
            if is_last:
                return
            with anyio.move_on_after(POLL_SECONDS):
                await self._woken.wait()

    async def _send_some(self) -> bool:
        """Return whether to look again at once."""
        queue, is_held = self.webhook.queue, self._held_until > -math.inf
        self._stored = await self._use(lambda store: store.count_messages(queue))
        if messages := self._stored and await self._due():
            if not await self._hold():
                self._fault = "another process is sending them"
                await anyio.sleep(0.1 if self._deadline < math.inf else 0)
                return self._deadline < math.inf
            if await self._trim() or not is_held:  # The last sender may have delivered those meanwhile.
                return True
            for message in messages:
                if not await self._deliver_stored(message):
                    break
            return True
        if is_held:
            self._held_until = -math.inf
            await self._use(lambda store: store.release_queue(queue))
        return False

    async def _due(self) -> list[_Message]:
        """Return the oldest messages that are whole, or that no more will be added to."""
        found = []
        for key, body in await self._use(lambda store: store.messages(self.webhook.queue, _PAGE)):
            try:
                stored = decode(body, _Stored)
            except JournalError as error:
                await self._settle(key, str(error))
                continue
            if stored.due <= time.time() or (stored.writer == self._writer and self._deadline < math.inf):
                found.append(_Message(key, stored.events))
        return found

    async def _deliver_stored(self, message: _Message) -> bool:
        """Try until it is settled. Return False if the queue has to be read again."""
        waits = chain(delivery.BACKOFF, repeat(delivery.BACKOFF[-1]))
        tries, is_current = 0, True
        while (fault := await self._try(message)) and fault.retryable:
            tries += 1
            if tries == len(delivery.BACKOFF) + 1:
                self._warn(f"{self.webhook.name}: its messages wait in the journal: {fault.cause}")
            if tries > len(delivery.BACKOFF) and not fault.retry_after and await self._takes_another(message):
                fault, is_current = await self._try(message), False
                break
            if not await self._back_off(next(waits), fault.retry_after):
                raise _Interrupted
            if await self._trim():
                return False
        await self._settle(message.key, fault.cause if fault else None)
        return is_current and not await self._trim()

    async def _takes_another(self, refused: _Message) -> bool:
        """Tell a receiver that is down from one that fails on one message, which must not block the rest."""
        others = [each for each in await self._due() if each.key != refused.key]
        if not others or await self._try(others[-1]):
            return False
        await self._settle(others[-1].key, None)
        return True

    async def _try(self, message: _Message) -> Fault | None:
        if not await self._hold():
            raise _Interrupted
        body = render(self.webhook, message.events, self.served_at, has_journal=True)
        fault = await self._poster.post(outbox.id_in(message.key), body)
        self._fault = fault.cause if fault else None
        return fault

    async def _settle(self, key: str, cause: str | None) -> None:
        """Delete a message that was delivered, or that failed for good with `cause`."""
        await self._use(lambda store: store.delete_messages([key]))
        self._stored = max(self._stored - 1, 0)
        if cause:
            self._lose("failed", cause)
        else:
            self.outcomes["delivered"] += 1

    async def _hold(self) -> bool:
        """Become the queue's sender, or stay it, for long enough to make a try and wait for the next."""
        if (now := time.monotonic()) >= self._held_until:
            seconds = self.webhook.timeout_seconds + _HOLD_SECONDS
            if not await self._use(lambda store: store.take_queue(self.webhook.queue, seconds)):
                self._held_until = -math.inf
                return False
            self._held_until = now + POLL_SECONDS
        return True

    async def _trim(self) -> bool:
        """Keep the queue within its limits, and say whether that took any message."""
        if (now := time.monotonic()) < self._trimmed_at + _TRIM_SECONDS:
            return False
        self._trimmed_at, queue = now, self.webhook.queue
        old = await self._use(lambda store: store.expire_messages(queue))
        surplus = await self._use(lambda store: store.trim_messages(queue, KEPT_MESSAGES, KEPT_BYTES))
        self._stored = await self._use(lambda store: store.count_messages(queue))
        if old:
            self._lose("dropped", f"it waited for {outbox.KEPT_SECONDS // 86400} days", old)
        if surplus:
            self._lose("dropped", "its queue is full", surplus)
        return bool(old or surplus)

    async def _use(self, use: Callable[[Store], T]) -> T:
        def work() -> T:
            self._store = self._store or open_store(self._location)
            return use(self._store)

        return await self._thread.run(work)

    def _close(self) -> None:
        """Closing ends this store's hold on the queue."""
        if self._store:
            with suppress(JournalError):
                self._stored = self._store.count_messages(self.webhook.queue)
            self._store.close()
