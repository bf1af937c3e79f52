"""Taking up runs that are in the journal."""

from typing import Any

from supervisor._agents import delivery
from supervisor._agents.agent import Agent
from supervisor._agents.mailbox import Envelope
from supervisor._agents.runner import Runner
from supervisor._agents.runtime import Runtime
from supervisor._journal.journal import Journal
from supervisor._journal.store import StoredRun
from supervisor.errors import ConfigError, UsageError


async def resume_all(runtime: Runtime, journal: Journal, agents: dict[str, Agent]) -> list[Runner]:
    stored = await journal.call(lambda store: store.runs(unfinished=True))
    wanted = [
        run
        for run in reversed(stored)
        if not (run.head.parent or run.head.conversation or run.queue or run.id in runtime.active)
        and run.head.agent in agents
    ]
    settings = {run.head.agent: runtime.settings(agents[run.head.agent], None) for run in wanted}
    runs = []
    try:
        for each in wanted:
            try:
                run = await runtime.load(each.id, agents[each.head.agent], settings[each.head.agent], None)
            except UsageError:  # another process has it
                continue
            if run.result:  # another process had it until just now
                await runtime.release(run.id)
            else:
                runs.append(run)
    except BaseException:
        for run in runs:
            await runtime.release(run.id)
        raise
    # All at once, so that each finds the others when it sends to them.
    for run in runs:
        run.go_on()
    return runs


async def resume_one(
    runtime: Runtime, journal: Journal, agents: dict[str, Agent], run_id: str, message: Any
) -> Runner:
    stored = await journal.call(lambda store: store.run(run_id))
    if stored is None:
        raise ConfigError(f"the journal has no run {run_id!r}")
    _check(stored, agents)
    if run_id in runtime.active:
        raise UsageError(f"run {run_id} is already running here")
    agent = agents[stored.head.agent]
    run = await runtime.load(run_id, agent, runtime.settings(agent, None), None)
    try:
        letter = (
            None if message is None else delivery.addressed(run, Envelope(message, "person", steering=True))
        )
        if run.result:
            reopen(run, letter)
        else:
            run.go_on()
            if letter:
                run.mailbox.put(letter)
            run.control.unpause()
    except BaseException:
        await runtime.release(run_id)
        raise
    return run


def reopen(run: Runner, letter: Envelope | None) -> None:
    """Start a run that had ended when it was loaded. Raises `UsageError` if it may not."""
    assert run.result is not None
    if run.status == "completed":
        raise UsageError(f"run {run.id} has completed; launch a new one")
    if run.status == "halted" and letter is None:
        raise UsageError(f"run {run.id} was halted ({run.result.reason}); give a message to reopen it")
    run.runtime.forget_descendants(run.id)
    run.reopen(letter)


def _check(run: StoredRun, agents: dict[str, Agent]) -> None:
    if run.head.conversation:
        raise ConfigError(f"{run.id} is a conversation, which goes on when it is opened by that name")
    if run.head.parent:
        raise ConfigError(f"run {run.id} is a child, and goes on with its parent; resume {run.head.parent}")
    if run.head.agent not in agents:
        raise ConfigError(f"run {run.id} belongs to agent {run.head.agent!r}, which is not among those given")
