"""The owner of every run."""

import secrets
from collections import OrderedDict
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from types import TracebackType
from typing import Any, Self

import anyio
import anyio.lowlevel
from anyio.abc import TaskGroup

from supervisor._runtime import reporter
from supervisor._runtime.agent import Agent, check_detectors, choose_policy
from supervisor._runtime.conversation import Conversation
from supervisor._runtime.feed import Subscription
from supervisor._runtime.mailbox import Letter
from supervisor._runtime.monitors import Detector
from supervisor._runtime.prompts import as_prompt
from supervisor._runtime.reporter import EventTypes, Reporter
from supervisor._runtime.routing import Registry
from supervisor._runtime.run import Run
from supervisor._runtime.session import Session
from supervisor._runtime.settings import Settings
from supervisor.errors import ConfigError, UsageError
from supervisor.events import Event
from supervisor.policy import Policy, Preset
from supervisor.providers import Provider

KEPT_RUNS = 1000
KEPT_CONVERSATIONS = 1000
_CLOSE_SECONDS = 5.0


class Supervisor:
    """An async context manager. Leaving it cancels the runs that have not ended, and closes providers.

    `policy` is the default for every run, and `detectors` watch them all. Logs hold no model text,
    tool output or error text unless `log_content` is set.
    """

    def __init__(
        self, *, policy: Policy | None = None, detectors: Sequence[Detector] = (), log_content: bool = False
    ) -> None:
        self._policy = choose_policy(Policy(), policy, None)
        self._detectors = check_detectors(detectors)
        self._log_content = log_content
        self._registry = Registry()
        self._events = reporter.event_feed(0)
        self._tasks: TaskGroup | None = None
        self._closing = False
        self._active: dict[str, Run] = {}
        self._finished: OrderedDict[str, Run] = OrderedDict()
        self._open_conversations: dict[str, Conversation] = {}
        self._closed_conversations: OrderedDict[str, Conversation] = OrderedDict()

    async def __aenter__(self) -> Self:
        if self._tasks is not None:
            raise UsageError("a Supervisor is entered once; make a new one")
        self._tasks = anyio.create_task_group()
        await self._tasks.__aenter__()
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        assert self._tasks is not None
        self._closing = True
        try:
            for run in tuple(self._active.values()):
                run._cancel("shutdown")
            with anyio.CancelScope(shield=True):
                for conversation in tuple(self._open_conversations.values()):
                    await conversation._end(None, shutdown=True)
        finally:
            try:
                # The caller's own error is kept from the task group, which would wrap it in a group.
                await self._tasks.__aexit__(None, None, None)
            finally:
                self._events.end()
                with anyio.move_on_after(_CLOSE_SECONDS, shield=True):
                    await self._registry.aclose()

    def register_provider(self, name: str, provider: Provider, *, fallbacks: Sequence[str] = ()) -> None:
        """Name a provider. Its `fallbacks` take over in order, for loops and for faults.

        Providers may be registered in any order; a chain is checked when something is launched on it.
        """
        self._registry.add(name, provider, fallbacks)

    async def launch(self, agent: Agent, task: Any = None) -> Run:
        """Start an agent. `task` is text, a user `Message`, or a value for the model to get as JSON."""
        await anyio.lowlevel.checkpoint_if_cancelled()
        return self._launch(agent, task, None)

    def get_run(self, run_id: str) -> Run:
        """Find a launched run, or one of the last 1,000 that ended. Raises `KeyError` otherwise."""
        return self._active.get(run_id) or self._finished[run_id]

    def subscribe(
        self, types: EventTypes = None, *, agent: str | None = None, buffer: int = reporter.BUFFER
    ) -> Subscription[Event]:
        """Every run's events, from entry until the supervisor closes. `types` are classes or their names.

        A reader that falls more than `buffer` events behind loses the oldest, and gets `EventsMissed`.
        """
        return reporter.subscribe(self._events, types, agent, buffer)

    @asynccontextmanager
    async def conversation(
        self,
        name: str,
        *,
        provider: str,
        preset: Preset | None = None,
        policy: Policy | None = None,
        detectors: Sequence[Detector] = (),
    ) -> AsyncIterator[Conversation]:
        """Supervise turns of your own loop. `name` is the run id in events.

        Opening the same name again goes on with its evidence, if it is among the last 1,000 closed.
        """
        if not isinstance(name, str) or not name:
            raise ConfigError(f"a conversation's name must be a non-empty string, not {name!r}")
        settings = Settings.resolve(
            self._registry.chain(provider),
            choose_policy(self._policy, policy, preset),
            self._detectors + check_detectors(detectors),
        )
        conversation = (
            self._open_conversations.get(name)
            or self._closed_conversations.pop(name, None)
            or Conversation(self, self._session(name, name))
        )
        conversation._begin(settings)
        self._open_conversations[name] = conversation
        error = None
        try:
            yield conversation
        except BaseException as caught:
            error = caught
            raise
        finally:
            try:
                await conversation._end(error)
            finally:
                self._closed_conversations[name] = self._open_conversations.pop(name)
                if len(self._closed_conversations) > KEPT_CONVERSATIONS:
                    self._closed_conversations.popitem(last=False)

    def _launch(self, agent: Agent, task: Any, parent: Run | None) -> Run:
        self._task_group()
        if not isinstance(agent, Agent):
            raise ConfigError(
                "launch takes an Agent; for a function of your own, use Agent(name, main=function)"
            )
        if parent and parent._context is None:
            raise UsageError("this context's run has ended")
        if agent.main is None and task is None and not agent.interactive:
            raise ConfigError(f"agent {agent.name!r} needs a task, or interactive=True to wait for one")
        if agent.main is None and task is not None:
            as_prompt(task)
        inherited = parent._settings.declared if parent else self._policy
        settings = Settings.resolve(
            self._registry.chain(agent.provider) if agent.provider is not None else (),
            choose_policy(inherited, agent.policy, agent.preset),
            self._detectors + agent.detectors,
            agent.options,
            agent._toolbox.polls,
        )
        run = Run(self, agent, self._session(secrets.token_hex(6), agent.name), settings, parent)
        run._start(None if task is None else Letter(task, "code" if parent else "person"))
        return run

    def _session(self, run: str, agent: str) -> Session:
        return Session(Reporter(run, agent, self._events, self._log_content))

    def _task_group(self) -> TaskGroup:
        if self._tasks is None or self._closing:
            raise UsageError("the Supervisor is not running; use it inside `async with Supervisor() as sup`")
        return self._tasks

    def _retire(self, run: Run) -> None:
        self._finished[run.id] = self._active.pop(run.id)
        if len(self._finished) > KEPT_RUNS:
            self._finished.popitem(last=False)
