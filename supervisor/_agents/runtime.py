"""What a supervisor's runs share, and where each is found by its id."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from contextlib import suppress

import anyio
from anyio.abc import TaskGroup

from supervisor._agents.delegation import specialists
from supervisor._agents.outcome import RunResult
from supervisor._agents.spec import AgentSpec, choose_policy
from supervisor._agents.state import RunState
from supervisor._events import reporter
from supervisor._events.feed import Signal
from supervisor._events.reporter import Reporter
from supervisor._journal.journal import Journal
from supervisor._journal.location import Location
from supervisor._journal.store import UNFINISHED, Store
from supervisor._secrets import Secrets
from supervisor._turn.actors import Detector
from supervisor._turn.budget import check_prices
from supervisor._turn.routing import Endpoint, Registry
from supervisor._turn.session import Session
from supervisor._turn.settings import Settings
from supervisor.errors import ConfigError, UsageError
from supervisor.policy import Policy
from supervisor.stop import Condition
from supervisor.tools._toolbox import Toolbox

KEPT_RUNS = 1000
_CLOSE_SECONDS = 10.0
_UNUSED_POLL_SECONDS = 0.25
_RETURN_SECONDS = 60.0
"""How long a message waits for a resumed parent to launch the child that it is for."""


class Runtime:
    def __init__(
        self,
        policy: Policy,
        detectors: tuple[Detector, ...],
        stop: Condition | None,
        journal: Location | None,
        shutdown_seconds: float,
        log_content: bool,
    ) -> None:
        self.policy, self.detectors, self.stop = policy, detectors, stop
        self.secrets = Secrets()
        self.journal = None if journal is None else Journal(journal, self.secrets)
        self.shutdown_seconds = shutdown_seconds
        self.shutdown_result = RunResult(
            "suspended" if self.journal else "cancelled", None, reason="shutdown"
        )
        """The result of a run that a shutdown stops."""
        self.log_content = log_content
        self.registry = Registry(self.journal)
        self.events = reporter.event_feed(0)
        self.tasks: TaskGroup | None = None
        self.closing = False
        self.active: dict[str, RunState] = {}
        self._started = Signal()
        self._finished: OrderedDict[str, RunState] = OrderedDict()
        self._toolboxes: dict[Toolbox, None] = {}

    def task_group(self, *, even_if_closing: bool = False) -> TaskGroup:
        if self.tasks is None or (self.closing and not even_if_closing):
            raise UsageError("the Supervisor is not running; use it inside `async with Supervisor() as sup`")
        return self.tasks

    def session(self, run: str, agent: str) -> Session:
        return Session(self.reporter(run, agent))

    def reporter(self, run: str, agent: str) -> Reporter:
        return Reporter(run, agent, self.events, self.secrets, self.log_content, self.journal)

    def get(self, run: str) -> RunState | None:
        return self.active.get(run) or self._finished.get(run)

    async def find(self, run: str, sender: RunState) -> RunState:
        """Find the run that a message is for, waiting if it is a child yet to come back after a resume."""
        if found := self.get(run):
            return found
        expected = run in sender.orphans
        if not expected and (expected := await self._descends_from_active(run)):
            with anyio.move_on_after(_RETURN_SECONDS):
                while self.get(run) is None:
                    await self._started.wait()
        if found := self.get(run):
            return found
        if expected:
            raise UsageError(f"run {run} is a child that its parent has not launched again since the resume")
        raise UsageError(f"this supervisor has no run {run!r}")

    async def _descends_from_active(self, run: str) -> bool:
        def ancestors(store: Store) -> list[str]:
            line = [run]
            while (stored := store.run(line[-1])) and (head := stored.head).parent:
                if head.status not in UNFINISHED and head.reason != "parent_ended":
                    break
                line.append(head.parent)
            return line[1:]

        return bool(self.journal and self.active.keys() & await self.journal.call(ancestors))

    def activate(self, run: RunState) -> None:
        self.active[run.id] = run
        self._started.notify()

    def retire(self, run: RunState) -> None:
        self.active.pop(run.id, None)
        self._finished[run.id] = run
        if len(self._finished) > KEPT_RUNS:
            self._finished.popitem(last=False)

    def forget_descendants(self, run: str) -> None:
        """Drop a reopened run's finished descendants, so that they are read from the journal again."""
        for child in [each.id for each in self._finished.values() if each.parent and each.parent.id == run]:
            del self._finished[child]
            self.forget_descendants(child)

    def settings(self, agent: AgentSpec, parent: RunState | None) -> Settings:
        """Settle how an agent runs, and learn its secrets. Raises `ConfigError` if it cannot run here."""
        if not isinstance(agent, AgentSpec):
            raise ConfigError(
                "launch takes an Agent; for a function of your own, use Agent(name, main=function)"
            )
        self.secrets.add(agent._toolbox.secrets)
        settings = Settings.resolve(
            self.registry.chain(agent.provider) if agent.provider is not None else (),
            choose_policy(parent.settings.declared if parent else self.policy, agent.policy, agent.preset),
            self.detectors + agent.detectors,
            agent.options,
            agent._toolbox.polls,
            self.stop if agent.stop is None and not parent else agent.stop,
        )
        stops = [each.settings.stop for each in parent.lineage] if parent else []
        check_prices(stops, settings.chain)
        for child in specialists(agent):  # now, and not hours later when the model first calls it
            self.secrets.add(child._toolbox.secrets)
            try:
                chain = self.registry.chain(child.provider) if child.provider is not None else ()
                check_prices([*stops, settings.stop, child.stop], chain)
            except ConfigError as error:
                raise ConfigError(f"tools: agent {child.name!r}: {error}") from None
        return settings

    async def release(self, run_id: str) -> None:
        assert self.journal is not None
        await self.journal.call(lambda store: store.release(run_id))

    async def prepare(self, agent: AgentSpec) -> None:
        if agent._toolbox._servers:
            self._toolboxes[agent._toolbox] = None
            await agent._toolbox.prepare()

    async def close_provider_when_unused(self, endpoint: Endpoint, wanted: Callable[[], bool] | None) -> None:
        """Close a provider that a reload took away, once no run has it and it is not `wanted` elsewhere."""
        while (wanted and wanted()) or any(endpoint in run.settings.chain for run in self.active.values()):
            await anyio.sleep(_UNUSED_POLL_SECONDS)
        await endpoint.aclose()

    async def close_tools_when_unused(self, agents: Sequence[AgentSpec]) -> None:
        """Stop the tool servers of agents that a reload replaced, once none of those agents is running."""
        toolboxes = {each._toolbox for agent in agents for each in (agent, *specialists(agent))}
        while toolboxes and any(run.agent._toolbox in toolboxes for run in self.active.values()):
            await anyio.sleep(_UNUSED_POLL_SECONDS)
        for toolbox in toolboxes & self._toolboxes.keys():
            del self._toolboxes[toolbox]
            await _close_quietly(toolbox)

    async def aclose(self) -> None:
        """Close the journal, then the event feed, and then the tools and providers."""
        try:
            if self.journal:
                await self.journal.aclose()
        finally:
            self.events.end()
            with anyio.move_on_after(_CLOSE_SECONDS, shield=True):
                async with anyio.create_task_group() as tasks:
                    for toolbox in self._toolboxes:
                        tasks.start_soon(_close_quietly, toolbox)
                    await self.registry.aclose()


async def _close_quietly(toolbox: Toolbox) -> None:
    with suppress(Exception):
        await toolbox.aclose()
