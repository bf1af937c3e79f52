"""The activity, which hosts one run on one worker. Temporal is told ids and statuses, and never any text."""

import asyncio
import logging
from datetime import timedelta
from functools import partial

import anyio
from temporalio import activity
from temporalio.exceptions import ApplicationError

from supervisor._agents import queued, shutdown
from supervisor._agents.agent import Agent, stand_in
from supervisor._agents.runner import Runner
from supervisor._agents.runtime import Runtime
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


class _Hosting:
    """Signals between an activity and the task that hosts its run, which Temporal must not cancel."""

    def __init__(self) -> None:
        self.leaving, self.cancelled, self.over = anyio.Event(), False, anyio.Event()


class Activities:
    def __init__(self, supervisor: Supervisor, journal: Journal, agents: dict[str, Agent]) -> None:
        self._runtime, self._commands = supervisor._runtime, supervisor._commands
        self._journal, self._agents = journal, agents
        self._hostings: dict[str, _Hosting] = {}

    @activity.defn(name=ACTIVITY)
    async def run(self, run: str) -> str:
        info, hosting = activity.info(), _Hosting()
        ticket = info.current_attempt_scheduled_time.timestamp()
        # Temporal cancels as asyncio does, through any shield, so a task of its own does the work.
        work = asyncio.create_task(self._host(run, hosting, ticket, info.attempt), name=f"run {run}")
        beat = (info.heartbeat_timeout or timedelta(seconds=30)).total_seconds() / 4
        while not work.done():
            try:
                await asyncio.wait([work], timeout=beat)
                activity.heartbeat()
            except asyncio.CancelledError:
                why = activity.cancellation_details()
                hosting.cancelled = bool(why and why.cancel_requested)
                hosting.leaving.set()
        try:
            status = work.result()
        except SupervisorError as error:
            _log.warning("this worker could not go on with run %s: %s", run, error)
            raise ApplicationError("see this worker's log", type=type(error).__name__) from None
        if status == "suspended":
            soon = timedelta(seconds=0.1)
            raise ApplicationError("its worker has let it go", type="Suspended", next_retry_delay=soon)
        return status

    async def _host(self, run: str, hosting: _Hosting, ticket: float, attempt: int) -> str:
        # Temporal may have taken this worker for dead, and then chosen it again.
        while earlier := self._hostings.get(run):
            earlier.leaving.set()
            await earlier.over.wait()
        self._hostings[run] = hosting
        try:
            while True:  # A command may find the run ending, and its sender may have stopped waiting.
                stored, commands = await self._journal.call(partial(_look_up, run))
                if stored is None:
                    if attempt >= _ATTEMPTS_TO_FIND:
                        return "missing"
                    raise UsageError(_MISSING)
                if stored.head.status not in UNFINISHED and (hosting.cancelled or not commands):
                    return stored.status
                if hosting.leaving.is_set() and not hosting.cancelled:
                    return "suspended"
                try:
                    runner = await self._take_up(stored, commands, hosting, ticket)
                except ConfigError as error:
                    fail = partial(queued.end, run=run, status="failed", detail=str(error))
                    if attempt >= _ATTEMPTS_TO_START and await self._journal.call(fail):
                        return "failed"
                    raise
                if await _wait_for_end(self._runtime, runner, hosting) == "suspended":
                    return "suspended"
        finally:
            del self._hostings[run]
            hosting.over.set()

    async def _take_up(
        self, run: StoredRun, commands: list[bytes], hosting: _Hosting, ticket: float
    ) -> Runner:
        self._runtime.task_group()  # One that is closing answers no command.
        take_up = partial(self._commands.take_up, run.id, ticket=ticket)
        if agent := self._agents.get(run.head.agent):
            return await take_up(agent)
        if not any(decode(body, Order).action == "cancel" for body in commands):
            raise ConfigError(f"the worker has no agent {run.head.agent!r}")
        runner = await take_up(stand_in(run.head.agent))
        if not runner.run.life.result:  # The command was withdrawn just now.
            hosting.leaving.set()
        return runner


def _look_up(run: str, store: Store) -> tuple[StoredRun | None, list[bytes]]:
    return store.run(run), store.unanswered(run)


async def _wait_for_end(runtime: Runtime, runner: Runner, hosting: _Hosting) -> str:
    async def leave() -> None:
        await hosting.leaving.wait()
        if hosting.cancelled:
            runner.handle.cancel()
        else:
            await shutdown.shut_down(runtime, [runner.run])

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(leave)
        result = await runner.handle.result()
        tasks.cancel_scope.cancel()
    if result.reason == "journal_failed":
        raise JournalError(result.detail)
    if result.status == "suspended":  # or it would be shown as running
        await runtime.release(runner.run.id)
    return result.status
