"""One attempt at a run on one worker: from the look into the journal until the run ends or is let go."""

import logging
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any

import anyio
import msgspec
from temporalio import activity

from supervisor._agents import queued, resume, shutdown
from supervisor._agents.agent import Agent, stand_in
from supervisor._agents.delegation import specialists
from supervisor._agents.outcome import RunResult
from supervisor._agents.runner import Runner
from supervisor._agents.supervisor import Supervisor
from supervisor._journal.codec import decode, encode
from supervisor._journal.journal import Journal
from supervisor._journal.records import Order
from supervisor._journal.store import UNFINISHED, Store, StoredRun
from supervisor.errors import ConfigError, JournalError, UsageError
from supervisor.temporal import _crashes
from supervisor.temporal._crashes import Heartbeat, Record, stays_in
from supervisor.temporal._trials import Seat, Trials

ATTEMPTS_TO_START = 5
"""For a new run that workers cannot start. In a rolling deployment, the next worker may be able to."""
ATTEMPTS_TO_FIND = 30
"""For a run that is not in the journal: about five minutes."""
WORKER_CRASHED = "worker_crashed"
_CANCEL_KEPT_SECONDS = 30 * 86400.0
_LOOK_SECONDS = 5.0
_MISSING = "its journal has no such run; unless it was pruned, give every worker and submitter the same one"
_log = logging.getLogger("supervisor.worker")


class _Action(msgspec.Struct):
    """Enough of an `Order`. One from a later release is refused when it is carried out, and not before."""

    action: str


class Hosting:
    """The activity sets `leaving` to have the run let go, or with `cancelled`, to have it cancelled."""

    def __init__(
        self,
        supervisor: Supervisor,
        journal: Journal,
        agents: dict[str, Agent],
        run: str,
        info: activity.Info,
    ) -> None:
        self.run, self.cancelled = run, False
        self.leaving, self.over = anyio.Event(), anyio.Event()
        self.takeover_seconds = info.heartbeat_timeout.total_seconds() if info.heartbeat_timeout else 30.0
        self._runtime, self._commands = supervisor._runtime, supervisor._commands
        self._journal, self._agents, self._attempt = journal, agents, info.attempt
        self._ticket = info.current_attempt_scheduled_time.timestamp()
        self._key = int(self._ticket * 10**6)
        self._last = msgspec.convert(next(iter(info.heartbeat_details), {}), Heartbeat)
        self._since: float | None = None
        """When the present stay began."""

    @property
    def heartbeat(self) -> Heartbeat:
        return self._last if self._since is None else Heartbeat(self._key, anyio.current_time() - self._since)

    async def host(self) -> str:
        """Return the run's status, which is `suspended` if it needs another attempt."""
        while True:  # A command may find the run ending, and its sender may have stopped waiting.
            cancelled = self.cancelled
            stored, actions = await self._journal.call(self._order_cancel if cancelled else self._look_up)
            if stored is None:
                if self._attempt >= ATTEMPTS_TO_FIND:
                    return "missing"
                raise UsageError(_MISSING)
            if stored.head.status not in UNFINISHED and (cancelled or not actions):
                return stored.status
            if self.leaving.is_set() and not self.cancelled:
                return "suspended"
            try:
                if await self._take_up(stored, actions) == "suspended":
                    return "suspended"
            except ConfigError as error:
                fail = partial(queued.end, run=self.run, status="failed", detail=str(error))
                if self._attempt >= ATTEMPTS_TO_START and await self._journal.call(fail):
                    return "failed"
                raise

    def _look_up(self, store: Store) -> tuple[StoredRun | None, list[str]]:
        return store.run(self.run), [decode(body, _Action).action for body in store.unanswered(self.run)]

    def _order_cancel(self, store: Store) -> tuple[StoredRun | None, list[str]]:
        """Temporal's cancel becomes a command, behind those that wait, so that none of them undoes it."""
        stored, actions = self._look_up(store)
        if stored and (stored.head.status in UNFINISHED or actions):
            if actions[-1:] != ["cancel"]:
                store.order(self.run, encode(Order("cancel")), _CANCEL_KEPT_SECONDS)
            queued.end(store, self.run, "cancelled")
        return self._look_up(store)

    async def _take_up(self, stored: StoredRun, actions: list[str]) -> str | None:
        """Return the status that it came to, or None if the journal needs another look first."""
        self._runtime.task_group()  # One that is closing answers no command.
        agent = self._agents.get(stored.head.agent)
        if "cancel" in actions:  # None of its code will run, so it needs neither its agent nor a trial.
            runner = await self._commands.take_up(
                self.run, agent or stand_in(stored.head.agent), self._ticket
            )
            if not runner.run.life.result:  # The command may have been withdrawn just now.
                self.leaving.set()
            return await self._wait_for_end(runner)
        if agent is None:
            raise ConfigError(f"the worker has no agent {stored.head.agent!r}")
        custom = any(each.main for each in (agent, *specialists(agent)))
        review = partial(_crashes.review, run=stored, key=self._key, last=self._last, custom=custom)
        record = await self._journal.call(review)
        if record.crashes >= _crashes.CRASHES_TO_FAIL:
            return await self._fail(agent, record)
        with Trials.shared().seat(record, self.leaving.set) as seat:
            while not seat.admitted.is_set():
                await self._wait_a_while(seat)
                if self.leaving.is_set() or "cancel" in (await self._journal.call(self._look_up))[1]:
                    return None
                if not (seat.is_suspect or seat.admitted.is_set()):  # Another worker may have room.
                    return "suspended"
            return None if self.leaving.is_set() else await self._stay(agent, record, seat)

    async def _wait_a_while(self, seat: Seat) -> None:
        async def end_on(event: anyio.Event) -> None:
            await event.wait()
            scope.cancel()

        with anyio.move_on_after(min(self.takeover_seconds / 4, _LOOK_SECONDS)) as scope:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(end_on, seat.admitted)
                tasks.start_soon(end_on, self.leaving)

    async def _stay(self, agent: Agent, record: Record, seat: Seat) -> str:
        if seat.is_suspect:
            trial = "alone on this one" if seat.alone else "apart from others that did"
            _log.warning(
                "run %s lost %d workers in a row, and is tried %s", self.run, len(record.losses), trial
            )
        self._since, ended = anyio.current_time(), False
        try:
            await self._journal.call(
                lambda store: stays_in(store).begin_stay(
                    self.run, self._key, turns=record.turns, group=seat.group, alone=seat.alone
                )
            )
            runner = await self._commands.take_up(self.run, agent, self._ticket)
            status = await self._wait_for_end(runner, partial(self._clear_in_time, record, seat))
            ended = status != "suspended"
            return status
        finally:
            self._since, self._last = None, Heartbeat(self._key, left=True)
            await self._forget_stay(and_earlier=ended)

    async def _clear_in_time(self, record: Record, seat: Seat) -> None:
        await anyio.sleep(record.watch_seconds(self.takeover_seconds))
        while not await self._forget_stay(and_earlier=True):
            await anyio.sleep(_LOOK_SECONDS)
        Trials.shared().end_trial(seat)

    async def _forget_stay(self, *, and_earlier: bool) -> bool:
        with suppress(JournalError):
            await self._journal.call(
                lambda store: stays_in(store).forget_stay(self.run, self._key, and_earlier=and_earlier)
            )
            return True
        return False

    async def _fail(self, agent: Agent, record: Record) -> str:
        """End the run and its family before any of its code runs. If it is continued, it starts clean."""
        _log.warning("run %s has failed: %s", self.run, record.verdict)
        async with resume.claimed(self._runtime, self.run, agent, self._ticket) as runner:
            if runner.run.life.result:  # It never got as far as to store that a command had reopened it.
                await self._journal.call(partial(self._refuse_commands, why=record.verdict))
            else:
                runner.resume()
                failure = RunResult("failed", None, reason=WORKER_CRASHED, detail=record.verdict)
                runner.run.control.interrupt(failure)
        status = await self._wait_for_end(runner)
        await self._forget_stay(and_earlier=status != "suspended")
        return status

    def _refuse_commands(self, store: Store, why: str) -> None:
        for number, _ in store.take_orders(self.run):
            store.answer(number, encode(f"run {self.run} was not continued: {why}"))

    async def _wait_for_end(self, runner: Runner, *meanwhile: Callable[[], Coroutine[Any, Any, None]]) -> str:
        async def leave() -> None:
            await self.leaving.wait()
            if self.cancelled:
                runner.handle.cancel()
            else:
                await shutdown.shut_down(self._runtime, [runner.run])

        async with anyio.create_task_group() as tasks:
            for work in (leave, *meanwhile):
                tasks.start_soon(work)
            result = await runner.handle.result()
            tasks.cancel_scope.cancel()
        if result.reason == "journal_failed":
            raise JournalError(result.detail)
        if result.status == "suspended":  # or it would be shown as running
            await self._runtime.release(self.run)
        return result.status
