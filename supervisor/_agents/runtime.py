"""What a supervisor's runs share, and how each of them is made."""

from collections import OrderedDict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import anyio
from anyio.abc import TaskGroup

from supervisor._agents import snapshot
from supervisor._agents.agent import Agent, choose_policy
from supervisor._agents.queued import new_id
from supervisor._agents.runner import Runner
from supervisor._events import reporter
from supervisor._events.feed import Signal
from supervisor._events.reporter import Reporter
from supervisor._journal.journal import Journal
from supervisor._journal.store import UNFINISHED, Store
from supervisor._turn.actors import Detector
from supervisor._turn.budget import check_prices
from supervisor._turn.routing import Registry
from supervisor._turn.session import Session
from supervisor._turn.settings import Settings
from supervisor._turn.snapshot import claim
from supervisor.errors import ConfigError, JournalError, UsageError
from supervisor.policy import Policy
from supervisor.stop import Condition
from supervisor.tools._toolbox import Toolbox

KEPT_RUNS = 1000
_RETURN_SECONDS = 60.0
"""How long a letter waits for a resumed parent to launch the child that it is for."""


class Runtime:
    def __init__(
        self,
        policy: Policy,
        detectors: tuple[Detector, ...],
        stop: Condition | None,
        journal: Journal | None,
        shutdown_seconds: float,
        log_content: bool,
    ) -> None:
        self.policy, self.detectors, self.stop = policy, detectors, stop
        self.journal = journal
        self.shutdown_seconds = shutdown_seconds
        self.log_content = log_content
        self.registry = Registry()
        self.events = reporter.event_feed(0)
        self.tasks: TaskGroup | None = None
        self.closing = False
        self.active: dict[str, Runner] = {}
        self.started = Signal()
        self._finished: OrderedDict[str, Runner] = OrderedDict()
        self._toolboxes: dict[Toolbox, None] = {}

    def task_group(self) -> TaskGroup:
        if self.tasks is None or self.closing:
            raise UsageError("the Supervisor is not running; use it inside `async with Supervisor() as sup`")
        return self.tasks

    def session(self, run: str, agent: str, *, record_evidence: bool = True) -> Session:
        reporter = Reporter(run, agent, self.events, self.log_content, self.journal)
        return Session(reporter, record_evidence=record_evidence)

    def get(self, run: str) -> Runner | None:
        return self.active.get(run) or self._finished.get(run)

    async def find(self, run: str, sender: Runner) -> Runner:
        """After a resume, children come back one by one, and an early one may write to a later."""
        if found := self.get(run):
            return found
        expected = run in sender.orphans
        if not expected and (expected := await self._descends_from_active(run)):
            with anyio.move_on_after(_RETURN_SECONDS):
                while self.get(run) is None:
                    await self.started.wait()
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

    def retire(self, run: Runner) -> None:
        self._finished[run.id] = self.active.pop(run.id)
        if len(self._finished) > KEPT_RUNS:
            self._finished.popitem(last=False)

    def forget_descendants(self, run: str) -> None:
        """Those of a run that is reopened are read from the journal again."""
        for child in [each.id for each in self._finished.values() if each.parent and each.parent.id == run]:
            del self._finished[child]
            self.forget_descendants(child)

    def settings(self, agent: Agent, parent: Runner | None) -> Settings:
        """Raises `ConfigError` if the agent cannot run here."""
        if not isinstance(agent, Agent):
            raise ConfigError(
                "launch takes an Agent; for a function of your own, use Agent(name, main=function)"
            )
        settings = Settings.resolve(
            self.registry.chain(agent.provider) if agent.provider is not None else (),
            choose_policy(parent.settings.declared if parent else self.policy, agent.policy, agent.preset),
            self.detectors + agent.detectors,
            agent.options,
            agent._toolbox.polls,
            self.stop if agent.stop is None and not parent else agent.stop,
        )
        while parent:
            check_prices([parent.settings.stop], settings.chain)
            parent = parent.parent
        return settings

    def launch(self, agent: Agent, task: Any, parent: Runner | None) -> Runner:
        self.task_group()
        settings = self.settings(agent, parent)
        run = Runner(self, agent, self.session(new_id(), agent.name), settings, parent)
        run.begin(task)
        return run

    async def load(
        self,
        run_id: str,
        agent: Agent,
        settings: Settings,
        parent: Runner | None,
        ticket: float | None = None,
    ) -> Runner:
        """Claim a run in the journal, and make it ready to `go_on`, or to be reopened if it has a result."""
        assert self.journal is not None
        if (saved := await self.journal.call(lambda store: claim(store, run_id, ticket))) is None:
            raise JournalError(f"run {run_id} is no longer in the journal")
        run = Runner(self, agent, self.session(run_id, saved.run.head.agent), settings, parent)
        run.scheduled |= ticket is not None
        snapshot.restore_run(run, saved)
        return run

    async def release(self, run_id: str) -> None:
        assert self.journal is not None
        await self.journal.call(lambda store: store.release(run_id))

    async def reattach(self, run_id: str, agent: Agent | str, parent: Runner) -> Runner:
        """Give a resumed parent its child back. With only the agent's name, the child can only be ended."""
        if isinstance(agent, str):
            agent = stand_in(agent)
        child = await self.load(run_id, agent, self.settings(agent, parent), parent)
        if child.result and child.result.reason == "parent_ended" and not parent.gate.shut:
            child.reopen(None)
        elif child.result:
            await self.release(run_id)
            self._finished[run_id] = child
            parent.child_ended(child, child.result)
        else:
            child.go_on()
        parent.orphans.pop(run_id, None)
        return child

    async def prepare(self, agent: Agent) -> None:
        if agent._toolbox._servers:
            self._toolboxes[agent._toolbox] = None
            await agent._toolbox.prepare()

    async def close_tools_and_providers(self) -> None:
        async def close(toolbox: Toolbox) -> None:
            with suppress(Exception):
                await toolbox.aclose()

        async with anyio.create_task_group() as tasks:
            for toolbox in self._toolboxes:
                tasks.start_soon(close, toolbox)
            await self.registry.aclose()


def stand_in(name: str) -> Agent:
    """For a run whose own agent is not known here, so that the run can be ended."""
    return Agent(name, main=lambda _: anyio.sleep_forever())


def by_name(agents: Agent | Sequence[Agent]) -> dict[str, Agent]:
    agents = [agents] if isinstance(agents, Agent) else agents
    if not isinstance(agents, list | tuple) or not all(isinstance(agent, Agent) for agent in agents):
        raise ConfigError("agents: expected a list of the Agents whose runs are to be resumed")
    found: dict[str, Agent] = {}
    for agent in agents:
        if found.setdefault(agent.name, agent) is not agent:
            raise ConfigError(f"agents: two are named {agent.name!r}, and a run knows its agent by name")
    return found
