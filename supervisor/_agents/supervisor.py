"""The public `Supervisor`, which owns every run and conversation."""

import math
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any, Self

import anyio
import anyio.lowlevel

from supervisor._agents import resume, shutdown
from supervisor._agents.agent import Agent, by_name, check_detectors
from supervisor._agents.commands import ControlCommands
from supervisor._agents.conversation import Conversation
from supervisor._agents.conversations import Conversations
from supervisor._agents.outcome import OutputT
from supervisor._agents.run import Run, handle_of
from supervisor._agents.runner import Runner
from supervisor._agents.runtime import Runtime
from supervisor._agents.spec import choose_policy
from supervisor._events import reporter
from supervisor._events.feed import Subscription
from supervisor._events.replay import Replay
from supervisor._events.reporter import EventTypes
from supervisor._turn.actors import Detector
from supervisor._turn.budget import Stop, check_stop
from supervisor._turn.settings import Settings
from supervisor.errors import ConfigError, JournalError, UsageError
from supervisor.events import Event
from supervisor.policy import Policy, Preset
from supervisor.providers import Provider


class Supervisor:
    """Launches agents and supervises them.

    It is an async context manager. Leaving it stops the runs that have not ended, newest first. With a
    journal it suspends them, so that they can be resumed.

    Args:
        journal: A SQLite file or a `postgresql://` URL, where runs outlive the process.
        policy: The policy of each run that has none of its own.
        stop: The limits of each run that has none of its own.
        detectors: Your own detectors, which watch every run.
        shutdown_seconds: How long tool calls have to finish before their runs are suspended.
        log_content: Whether logs may hold model text, tool output and error text.
    """

    def __init__(
        self,
        *,
        journal: str | os.PathLike[str] | None = None,
        policy: Policy | None = None,
        stop: Stop = None,
        detectors: Sequence[Detector] = (),
        shutdown_seconds: float = 10.0,
        log_content: bool = False,
    ) -> None:
        if type(shutdown_seconds) not in (int, float) or not 0 <= shutdown_seconds < math.inf:
            raise ConfigError(f"shutdown_seconds: {shutdown_seconds!r} is not valid; use a number from 0")
        self._runtime = Runtime(
            choose_policy(Policy(), policy, None),
            check_detectors(detectors),
            check_stop(stop),
            journal,
            shutdown_seconds,
            log_content,
        )
        self._conversations = Conversations(self._runtime)
        self._commands = ControlCommands(self._runtime)
        self._resuming = anyio.Lock()
        self._entered = False

    async def __aenter__(self) -> Self:
        if self._entered:
            raise UsageError("a Supervisor is entered once; make a new one")
        self._entered = True
        if journal := self._runtime.journal:
            try:
                await journal.open()
            except BaseException:
                self._runtime.events.end()  # or an early subscriber would wait for ever
                raise
        self._runtime.tasks = anyio.create_task_group()
        await self._runtime.tasks.__aenter__()
        if journal:
            journal.listen(self._commands.notice)
        return self

    async def __aexit__(self, *_: object) -> None:
        runtime = self._runtime
        assert runtime.tasks is not None
        runtime.closing = True
        async with AsyncExitStack() as last_first:
            last_first.push_async_callback(runtime.aclose)
            # The caller's own error is kept from the task group, which would wrap it in a group.
            last_first.push_async_callback(runtime.tasks.__aexit__, None, None, None)
            last_first.push_async_callback(self._conversations.shut_down)
            await shutdown.stop_all(runtime)

    def register_provider(self, name: str, provider: Provider, *, fallbacks: Sequence[str] = ()) -> None:
        """Name a provider. Its `fallbacks` take over in order, for loops and for faults.

        Providers may be registered in any order; a chain is checked when something is launched on it.
        """
        self._runtime.registry.add(name, provider, fallbacks)
        self._runtime.secrets.add(provider._keys)

    async def launch(self, agent: Agent[OutputT], task: Any = None) -> Run[OutputT]:
        """Start an agent. `task` is text, a user `Message`, or a value for the model to get as JSON."""
        await anyio.lowlevel.checkpoint_if_cancelled()
        runner = Runner.launch(self._runtime, agent, task, None)
        with anyio.CancelScope(shield=True), suppress(JournalError):  # which is the run's result
            await runner.run.session.recorder.commit()
        return runner.handle

    async def resume(
        self,
        agents: Agent[OutputT] | Sequence[Agent[OutputT]],
        *,
        run: str | None = None,
        message: Any = None,
    ) -> list[Run[OutputT]]:
        """Continue these agents' unfinished runs from the journal, except those that a live process has.

        With `run`, take up just that one, even if it is paused, failed or cancelled. A `message` is a
        person's, and a halted run needs one.
        """
        runtime, named = self._runtime, by_name(agents)
        runtime.task_group()
        if runtime.journal is None:
            raise UsageError('there is nothing to resume from; use Supervisor(journal="runs.db")')
        if run is None and message is not None:
            raise ConfigError("message: say which run it is for")
        async with self._resuming:
            if run is None:
                return await resume.resume_all(runtime, runtime.journal, named)
            return [await resume.resume_one(runtime, runtime.journal, named, run, message)]

    def get_run(self, run_id: str) -> Run:
        """Find a launched run, or one of the last 1,000 that ended. Raises `KeyError` otherwise."""
        if (run := self._runtime.get(run_id)) is None:
            raise KeyError(run_id)
        return handle_of(run)

    def subscribe(
        self, types: EventTypes = None, *, agent: str | None = None, buffer: int = reporter.BUFFER
    ) -> Subscription[Event]:
        """Every run's events, from entry until the supervisor closes. `types` are classes or their names.

        A reader that falls more than `buffer` events behind loses the oldest, and gets `EventsMissed`.
        """
        return Subscription(self._runtime.events, buffer, reporter.wanted(types, agent))

    def replay(self, run_id: str, types: EventTypes = None, *, after: int = 0) -> Subscription[Event]:
        """Any run's events from the journal, from the one after that `seq`; then live ones, if it is here."""
        if run := self._runtime.get(run_id):
            return handle_of(run).subscribe(types, after=after)
        if conversation := self._conversations.open.get(run_id):
            return conversation.subscribe(types, after=after)
        if self._runtime.journal is None:
            raise KeyError(run_id)
        return Replay(run_id, None, self._runtime.journal, reporter.wanted(types, None), after, 1)

    @asynccontextmanager
    async def conversation(
        self,
        name: str,
        *,
        provider: str,
        preset: Preset | None = None,
        policy: Policy | None = None,
        stop: Stop = None,
        detectors: Sequence[Detector] = (),
    ) -> AsyncIterator[Conversation]:
        """Supervise turns of your own loop. `name` is the run id in events.

        Opening the same name again goes on with its evidence, if it is in the journal or among the last
        1,000 closed.
        """
        if not isinstance(name, str) or not name:
            raise ConfigError(f"a conversation's name must be a non-empty string, not {name!r}")
        runtime = self._runtime
        settings = Settings.resolve(
            runtime.registry.chain(provider),
            choose_policy(runtime.policy, policy, preset),
            runtime.detectors + check_detectors(detectors),
            stop=runtime.stop if stop is None else check_stop(stop),
        )
        async with self._conversations.opened(name, settings) as conversation:
            yield conversation
