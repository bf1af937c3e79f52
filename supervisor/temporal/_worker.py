"""The activities, which host one run on one worker. Temporal is told ids and statuses, and never any text."""

import asyncio
import logging
from datetime import timedelta

import msgspec
from temporalio import activity
from temporalio.exceptions import ApplicationError

from supervisor._agents.agent import Agent
from supervisor._agents.supervisor import Supervisor
from supervisor._journal.journal import Journal
from supervisor.errors import SupervisorError
from supervisor.temporal._hosting import Hosting
from supervisor.temporal._workflow import ACTIVITY, CANCEL

_log = logging.getLogger("supervisor.worker")


class Activities:
    def __init__(self, supervisor: Supervisor, journal: Journal, agents: dict[str, Agent]) -> None:
        self._supervisor, self._journal, self._agents = supervisor, journal, agents
        self._hostings: dict[str, Hosting] = {}

    @activity.defn(name=ACTIVITY)
    async def run(self, run: str) -> str:
        return await self._attend(run, cancelled=False)

    @activity.defn(name=CANCEL)
    async def cancel(self, run: str) -> str:
        return await self._attend(run, cancelled=True)

    async def _attend(self, run: str, *, cancelled: bool) -> str:
        hosting = Hosting(self._supervisor, self._journal, self._agents, run, activity.info())
        hosting.cancelled = cancelled
        # Temporal cancels as asyncio does, through any shield, so a task of its own does the work.
        work = asyncio.create_task(self._host(hosting), name=f"run {run}")
        while not work.done():
            try:
                await asyncio.wait([work], timeout=hosting.takeover_seconds / 4)
            except asyncio.CancelledError:
                why = activity.cancellation_details()
                hosting.cancelled |= bool(why and why.cancel_requested)
                hosting.leaving.set()
            activity.heartbeat(msgspec.to_builtins(hosting.heartbeat))
        try:
            status = work.result()
        except SupervisorError as error:
            _log.warning("this worker could not go on with run %s: %s", run, error)
            raise ApplicationError("see this worker's log", type=type(error).__name__) from None
        if status == "suspended":
            soon = timedelta(seconds=0.1)
            raise ApplicationError("its worker has let it go", type="Suspended", next_retry_delay=soon)
        return status

    async def _host(self, hosting: Hosting) -> str:
        # Temporal may have taken this worker for dead, and then chosen it again.
        while earlier := self._hostings.get(hosting.run):
            earlier.leaving.set()
            await earlier.over.wait()
        self._hostings[hosting.run] = hosting
        try:
            return await hosting.host()
        finally:
            del self._hostings[hosting.run]
            hosting.over.set()
