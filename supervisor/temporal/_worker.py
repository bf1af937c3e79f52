"""The activity: one worker's time with one run. Temporal is told ids and statuses, and never any text."""

import asyncio
import logging
from datetime import timedelta
from functools import partial

import anyio
from temporalio import activity
from temporalio.exceptions import ApplicationError

from supervisor._agents import queued, shutdown
from supervisor._agents.agent import Agent
from supervisor._agents.runner import Runner
from supervisor._agents.runtime import stand_in
from supervisor._agents.supervisor import Supervisor
from supervisor._journal.codec import decode
from supervisor._journal.journal import Journal
from supervisor._journal.records import Order
from supervisor._journal.store import UNFINISHED, Store, StoredRun
from supervisor.errors import ConfigError, JournalError, SupervisorError, UsageError
from supervisor.temporal._workflow import ACTIVITY

_ATTEMPTS_TO_START = 5
"""For a new run that workers cannot start. In a rolling deployment, the next worker may be able to."""
_ATTEMPTS_TO_FIND = 30
"""For a run that is not in the journal: about five minutes."""
_MISSING = "its journal has no such run; unless it was pruned, give every worker and submitter the same one"
_log = logging.getLogger("supervisor.worker")


class _Stay:
    """A task of its own does the work, since Temporal cancels as asyncio does, through any shield."""

    def __init__(self) -> None:
        self.leaving, self.cancelled, self.over = anyio.Event(), False, anyio.Event()


class Activities:
    def __init__(self, supervisor: Supervisor, journal: Journal, agents: dict[str, Agent]) -> None:
        self._supervisor, self._journal, self._agents = supervisor, journal, agents
        self._stays: dict[str, _Stay] = {}

    @activity.defn(name=ACTIVITY)
    async def run(self, run: str) -> str:
        info, stay = activity.info(), _Stay()
        ticket = info.current_attempt_scheduled_time.timestamp()
        work = asyncio.create_task(self._host(run, stay, ticket, info.attempt), name=f"run {run}")
        beat = (info.heartbeat_timeout or timedelta(seconds=30)).total_seconds() / 4
        while not work.done():
            try:
                await asyncio.wait([work], timeout=beat)
                activity.heartbeat()
            except asyncio.CancelledError:
                why = activity.cancellation_details()
                stay.cancelled = bool(why and why.cancel_requested)
                stay.leaving.set()
        try:
            status = work.result()
        except SupervisorError as error:
            _log.warning("this worker could not go on with run %s: %s", run, error)
            raise ApplicationError("see this worker's log", type=type(error).__name__) from None
        if status == "suspended":
            soon = timedelta(seconds=0.1)
            raise ApplicationError("its worker has let it go", type="Suspended", next_retry_delay=soon)
        return status

    async def _host(self, run: str, stay: _Stay, ticket: float, attempt: int) -> str:
        while earlier := self._stays.get(run):  # Temporal took this worker for dead, and then chose it again.
            earlier.leaving.set()
            await earlier.over.wait()
        self._stays[run] = stay
        try:
            while True:  # An order may find the run ending, and its sender may have stopped waiting.
                stored, orders = await self._journal.call(partial(_look_up, run))
                if stored is None:
                    if attempt >= _ATTEMPTS_TO_FIND:
                        return "missing"
                    raise UsageError(_MISSING)
                if stored.head.status not in UNFINISHED and (stay.cancelled or not orders):
                    return stored.status
                if stay.leaving.is_set() and not stay.cancelled:
                    return "suspended"
                try:
                    runner = await self._take_up(stored, orders, stay, ticket)
                except ConfigError as error:
                    fail = partial(queued.end, run=run, status="failed", detail=str(error))
                    if attempt >= _ATTEMPTS_TO_START and await self._journal.call(fail):
                        return "failed"
                    raise
                if await _outlast(runner, stay) == "suspended":
                    return "suspended"
        finally:
            del self._stays[run]
            stay.over.set()

    async def _take_up(self, run: StoredRun, orders: list[bytes], stay: _Stay, ticket: float) -> Runner:
        self._supervisor._runtime.task_group()  # One that is closing answers no order.
        take_up = partial(self._supervisor._orders.take_up, run.id, ticket=ticket)
        if agent := self._agents.get(run.head.agent):
            return await take_up(agent)
        if not any(decode(body, Order).action == "cancel" for body in orders):
            raise ConfigError(f"the worker has no agent {run.head.agent!r}")
        runner = await take_up(stand_in(run.head.agent))
        if not runner.result:  # The order was withdrawn just now.
            stay.leaving.set()
        return runner


def _look_up(run: str, store: Store) -> tuple[StoredRun | None, list[bytes]]:
    return store.run(run), store.unanswered(run)


async def _outlast(runner: Runner, stay: _Stay) -> str:
    async def leave() -> None:
        await stay.leaving.wait()
        if stay.cancelled:
            runner.handle.cancel()
        else:
            await shutdown.suspend(runner)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(leave)
        result = await runner.handle.result()
        tasks.cancel_scope.cancel()
    if result.reason == "journal_failed":
        raise JournalError(result.detail)
    if result.status == "suspended":  # or it would be shown as running
        await runner.runtime.release(runner.id)
    return result.status
