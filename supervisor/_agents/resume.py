"""Taking up runs that are in the journal."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

from supervisor._agents import delivery
from supervisor._agents.agent import Agent
from supervisor._agents.lifecycle import Life
from supervisor._agents.mailbox import Envelope
from supervisor._agents.run import Run
from supervisor._agents.runner import Runner
from supervisor._agents.runtime import Runtime
from supervisor._agents.state import RunState
from supervisor._journal.journal import Journal
from supervisor._journal.store import StoredRun
from supervisor.errors import ConfigError, UsageError
from supervisor.events import RunRestarted


@asynccontextmanager
async def claimed(
    runtime: Runtime, run_id: str, agent: Agent, ticket: float | None = None
) -> AsyncIterator[Runner]:
    """Load a run, and give it back to the journal afterwards unless it is running by then."""
    if run_id in runtime.active:
        raise UsageError(f"run {run_id} is already running here")
    runner = await Runner.load(runtime, run_id, agent, None, ticket)
    try:
        yield runner
    finally:
        if run_id not in runtime.active:
            await runtime.release(run_id)


async def resume_all(runtime: Runtime, journal: Journal, agents: dict[str, Agent]) -> list[Run]:
    stored = await journal.call(lambda store: store.runs(unfinished=True))
    wanted = {
        run.id: agents[run.head.agent]
        for run in reversed(stored)
        if not (run.head.parent or run.head.conversation or run.queue or run.id in runtime.active)
        and run.head.agent in agents
    }
    runners = []
    async with AsyncExitStack() as claims:
        for run_id, agent in wanted.items():
            with suppress(UsageError):  # Another process has it.
                runners.append(await claims.enter_async_context(claimed(runtime, run_id, agent)))
        # One with a result was ended by another process just now.
        runners = [runner for runner in runners if not runner.run.life.result]
        # All at once, so that each finds the others when it sends to them.
        for runner in runners:
            runner.resume()
    return [runner.handle for runner in runners]


async def resume_one(
    runtime: Runtime, journal: Journal, agents: dict[str, Agent], run_id: str, message: Any
) -> Run:
    stored = await journal.call(lambda store: store.run(run_id))
    if stored is None:
        raise ConfigError(f"the journal has no run {run_id!r}")
    _check(stored, agents)
    async with claimed(runtime, run_id, agents[stored.head.agent]) as runner:
        run, envelope = runner.run, None
        if message is not None:
            envelope = delivery.addressed(run, Envelope(message, "person", steering=True))
        if run.life.result:
            reopen(runtime, run, envelope)
        else:
            runner.resume()
            if envelope:
                run.mailbox.put(envelope)
            run.control.unpause()
        return runner.handle


def reopen(runtime: Runtime, run: RunState, envelope: Envelope | None, *, at_rest: bool = False) -> None:
    """Start a run that had ended when it was loaded. Raises `UsageError` if it may not.

    With `at_rest` it only becomes unfinished again, so that a resume takes it up.
    """
    assert run.life.result is not None
    if run.status == "completed":
        raise UsageError(f"run {run.id} has completed; launch a new one")
    if run.status == "halted" and envelope is None:
        raise UsageError(f"run {run.id} was halted ({run.life.result.reason}); give a message to reopen it")
    runtime.forget_descendants(run.id)
    if not at_rest:
        run.driver.reopen(envelope)
        return
    run.session.reopen()
    run.control.life = Life(started=True)
    if envelope:
        run.assign(envelope)
    run.session.reporter.emit(RunRestarted, reason="reopened")


def _check(run: StoredRun, agents: dict[str, Agent]) -> None:
    if run.head.conversation:
        raise ConfigError(f"{run.id} is a conversation, which goes on when it is opened by that name")
    if run.head.parent:
        raise ConfigError(f"run {run.id} is a child, and goes on with its parent; resume {run.head.parent}")
    if run.head.agent not in agents:
        raise ConfigError(f"run {run.id} belongs to agent {run.head.agent!r}, which is not among those given")
