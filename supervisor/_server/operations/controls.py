"""Getting an operator's order to a run, wherever that run is."""

from collections.abc import Sequence

from supervisor._config.agents import AgentEntry
from supervisor._config.tables import suggest
from supervisor._journal.journal import Journal
from supervisor._journal.records import Order
from supervisor._journal.store import UNFINISHED, StoredRun
from supervisor._runtime import orders
from supervisor._runtime.host import stand_in
from supervisor._runtime.supervisor import Supervisor
from supervisor.errors import ConfigError, UsageError
from supervisor.events import RunRestarted

_BY_STATUS = {
    "running": ("message", "pause", "escalate", "cancel"),
    "waiting": ("message", "pause", "escalate", "cancel"),
    "paused": ("message", "continue", "escalate", "cancel"),
    "interrupted": ("message", "continue", "cancel"),
    "halted": ("message",),
    "failed": ("message", "continue"),
    "cancelled": ("message", "continue"),
    "completed": (),
}
_ALREADY_SO = {("pause", "paused"), ("continue", "running"), ("continue", "waiting"), ("cancel", "cancelled")}


class Controls:
    """A run that no process has is taken up by this one, if the config has its agent."""

    def __init__(self, supervisor: Supervisor, journal: Journal, agents: Sequence[AgentEntry]) -> None:
        self._supervisor, self._host, self._journal = supervisor, supervisor._host, journal
        self.agents = {entry.agent.name: entry for entry in agents}

    def offered(self, run: StoredRun) -> tuple[tuple[str, ...], str | None]:
        """The actions that make sense now, and why there are no more, where the status does not say."""
        actions = _BY_STATUS[run.status]
        if run.head.conversation:
            return (), "its client runs this conversation, so it is steered there; a new prompt lifts a halt"
        if run.owned or not actions:
            return actions, None
        if run.head.parent:
            return (), f"it is a child, and goes on with its parent, {run.head.parent}"
        if run.head.agent not in self.agents:
            why = (
                f"this server's config has no agent {run.head.agent!r}; use `supervisor resume` with its own"
            )
            return ("cancel",) if "cancel" in actions else (), why
        return actions, None

    async def launch(self, agent: str, task: str | None) -> str:
        if (entry := self.agents.get(agent)) is None:
            fix = suggest(agent, self.agents) if self.agents else "this server's config has none"
            raise ConfigError(f"agent: {agent!r:.80} is not an agent; {fix}")
        return (await self._supervisor.launch(entry.agent, entry.task if task is None else task)).id

    async def give(self, run: StoredRun, order: Order) -> None:
        """Raises `UsageError` if the run cannot take it, and `TimeoutError` if its process is silent."""
        actions, why = self.offered(run)
        if (order.action, run.status) in _ALREADY_SO and not run.head.conversation:
            return
        if order.action not in actions:
            instead = f"; it takes: {', '.join(actions)}" if actions else ""
            raise UsageError(
                f"run {run.id} cannot take {order.action}: {why or f'it is {run.status}{instead}'}"
            )
        if runner := self._host.active.get(run.id):
            await orders.obey(runner, order)
        elif run.owned:
            await orders.send(self._journal, run.id, order)
        elif run.head.status in UNFINISHED:
            await self._take_up(run, order)
        else:
            agent = self.agents[run.head.agent].agent
            [reopened] = await self._supervisor.resume(agent, run=run.id, message=order.text or None)
            await reopened._session.recorder.commit()

    async def _take_up(self, run: StoredRun, order: Order) -> None:
        host, entry = self._host, self.agents.get(run.head.agent)
        agent = entry.agent if entry else stand_in(run.head.agent)
        async with self._supervisor._resuming:
            if (runner := host.active.get(run.id)) is None:
                host.task_group()
                runner = await host.load(run.id, agent, host.settings(agent, None), None)
                if runner.result:
                    await host.release(run.id)
                    raise UsageError(f"run {run.id} has just ended")
                runner.start(RunRestarted, reason="resumed")
        await orders.obey(runner, order)
