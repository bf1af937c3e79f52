"""The runs of one Temporal task queue."""

import asyncio
import re
from collections.abc import Sequence
from datetime import timedelta
from functools import partial
from typing import Any

import anyio
from temporalio.client import Client
from temporalio.service import RPCError
from temporalio.worker import Worker

from supervisor._agents import queued
from supervisor._agents.agent import Agent, by_name
from supervisor._agents.outcome import OutputT
from supervisor._agents.supervisor import Supervisor
from supervisor._events import reporter
from supervisor._events.reporter import EventTypes
from supervisor._journal.store import StoredRun
from supervisor._validation import at_least
from supervisor.errors import ConfigError, SupervisorError, UsageError
from supervisor.temporal._following import AllRuns, Following
from supervisor.temporal._run import FleetRun
from supervisor.temporal._worker import Activities
from supervisor.temporal._workflow import WAKE, WORKFLOW, RunWorkflow

_CALL = timedelta(seconds=10)


class Fleet:
    """Submits runs, or works on them. The `supervisor` must be running, on the journal that all share.

    A run moves to another worker when its own has been silent for `takeover_seconds`.
    """

    def __init__(
        self,
        supervisor: Supervisor,
        client: Client,
        *,
        task_queue: str = "loop-supervisor",
        takeover_seconds: float = 30.0,
    ) -> None:
        if (journal := supervisor._runtime.journal) is None or journal.in_file:
            raise ConfigError("journal: a fleet needs one that its workers share; give a postgresql:// URL")
        if not (isinstance(task_queue, str) and task_queue.strip() and task_queue.isprintable()):
            raise ConfigError(f"task_queue: {task_queue!r} is not valid; use a name")
        if type(takeover_seconds) not in (int, float) or not 1 <= takeover_seconds <= 86400:
            raise ConfigError(f"takeover_seconds: {takeover_seconds!r} is not valid; use 1 to 86400")
        self._supervisor, self._journal, self._client = supervisor, journal, client
        self._queue, self._takeover_seconds = task_queue, float(takeover_seconds)

    async def submit(self, agent: Agent[OutputT] | str, task: Any = None) -> FleetRun[OutputT]:
        """Queue a run of the workers' agent of that name. Raises `SupervisorError` if Temporal refuses."""
        name = agent.name if isinstance(agent, Agent) else agent
        if not isinstance(name, str) or not name.strip():
            raise ConfigError(f"agent: {agent!r} is neither an Agent nor the name of one")
        self._supervisor._runtime.task_group()
        with anyio.CancelScope(shield=True):  # so that no run is left without its workflow
            run = await queued.add(self._journal, name, task, self._queue)
            try:
                await self._start(run, self._queue)
            except SupervisorError as error:
                await self._journal.call(partial(queued.end, run=run, status="failed", detail=str(error)))
                raise
        return self._handle(run, agent if isinstance(agent, Agent) else None)

    async def get_run(self, run_id: str, agent: Agent[OutputT] | None = None) -> FleetRun[OutputT]:
        """Find a run that was submitted, by any process. Raises `KeyError` otherwise.

        Given its `agent`, the result has that agent's output type.
        """
        self._supervisor._runtime.task_group()
        stored = await self._journal.call(lambda store: store.run(run_id))
        if stored is None or stored.queue is None:
            raise KeyError(run_id)
        return self._handle(run_id, agent)

    def subscribe(self, types: EventTypes = None, *, agent: str | None = None) -> Following:
        """The events of every run in the journal, from entry until the supervisor closes."""
        return AllRuns(self._journal, reporter.wanted(types, agent))

    async def work(self, agents: Agent | Sequence[Agent], *, max_runs: int = 1000) -> None:
        """Be a worker for these agents until cancelled, and then hand their runs on as a shutdown would."""
        runtime, named = self._supervisor._runtime, by_name(agents)
        runtime.task_group()
        at_least(1, "max_runs", max_runs)
        for agent in named.values():
            runtime.settings(agent, None)
        beat = timedelta(seconds=self._takeover_seconds / 4)
        activities = Activities(self._supervisor, self._journal, named)
        worker = Worker(
            self._client,
            task_queue=self._queue,
            workflows=[RunWorkflow],
            activities=[activities.run, activities.cancel],
            max_concurrent_activities=max_runs,
            max_heartbeat_throttle_interval=beat,
            max_cached_workflows=0,  # A history is tiny, and a cached one would wait for a dead worker.
            disable_eager_activity_execution=True,
        )
        running = asyncio.create_task(worker.run(), name="temporal worker")
        try:
            await asyncio.wait([running])
        finally:
            with anyio.CancelScope(shield=True):
                if not running.done():
                    await worker.shutdown()
                await asyncio.wait([running])
        if error := running.exception():
            raise SupervisorError(f"Temporal refused this worker: {gist(error.__cause__ or error)}")

    def _handle(self, run: str, agent: Agent | None) -> FleetRun:
        kind = agent._output_type if agent else None
        return FleetRun(run, self._journal, self._supervisor._commands, self._wake, kind)

    async def _wake(self, run: StoredRun) -> None:
        await self._start(run.id, run.queue or self._queue)

    async def _start(self, run: str, queue: str) -> None:
        """Start the run's workflow, or signal the one that it has."""
        try:
            await self._client.start_workflow(
                WORKFLOW,
                args=[run, self._takeover_seconds],
                id=run,
                task_queue=queue,
                start_signal=WAKE,
                rpc_timeout=_CALL,
            )
        except (RPCError, RuntimeError) as error:
            raise UsageError(f"Temporal did not take run {run}: {gist(error)}") from None


def gist(said: object) -> str:
    """Temporal's client quotes whole Rust structures, whose innermost message is the cause."""
    messages = re.findall(r'message: "([^"]+)"', str(said))
    return str(messages[-1] if messages else said)
