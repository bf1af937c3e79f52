"""Stopping runs in order, within a deadline."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import anyio

from supervisor._agents.lifecycle import Trigger
from supervisor._agents.outcome import RunResult
from supervisor._agents.runtime import Runtime
from supervisor._agents.state import RunState
from supervisor.errors import SupervisorError

GRACE_SECONDS = 2.0
"""How long those that are cancelled at the deadline have to clean up."""
_left_behind: set[asyncio.Task[Any]] = set()  # The loop holds its tasks only weakly.


async def stop_all(runtime: Runtime) -> None:
    await shut_down(runtime, [run for run in runtime.active.values() if not run.parent])
    await _until_empty(runtime.active)


async def shut_down(runtime: Runtime, roots: list[RunState]) -> None:
    """Stop these runs and their children. With a journal they will go on, so calls in flight may finish."""
    family = roots.copy()
    for run in family:
        run.control.apply(Trigger.DRAIN)
        family += run.children.values()
    await _stop(roots, runtime.shutdown_result, runtime.shutdown_seconds, family if runtime.journal else ())


async def stop_children(runtime: Runtime, parent: RunState, result: RunResult) -> None:
    if result.status == "suspended":
        ending = runtime.shutdown_result
    else:
        ending = RunResult("cancelled", None, reason="parent_ended")
        with anyio.CancelScope(shield=True):
            for run, agent in tuple(parent.orphans.items()):
                with suppress(SupervisorError):
                    await parent.driver.reattach(run, agent)
    await _stop(list(parent.children.values()), ending, runtime.shutdown_seconds)
    await _until_empty(parent.children)


def leave_behind(task: asyncio.Task[Any]) -> None:
    if task.cancel():
        _left_behind.add(task)
        task.add_done_callback(_left_behind.discard)


async def _stop(
    runs: Sequence[RunState], ending: RunResult, seconds: float, draining: Sequence[RunState] = ()
) -> None:
    """Stop the newest run first, since it may depend on those before it."""
    if not runs:
        return
    try:
        with anyio.move_on_after(seconds, shield=True):
            for run in draining:
                await run.control.drained()
            for run in reversed(runs):
                run.control.interrupt(ending)
                await _stopped(run)
        for run in reversed(runs):
            run.control.interrupt(ending)
        with anyio.move_on_after(GRACE_SECONDS, shield=True):
            for run in runs:
                await _stopped(run)
    finally:
        for run in reversed(runs):
            run.control.interrupt(ending)
            run.driver.abandon()


async def _stopped(run: RunState) -> None:
    while not run.life.stopped:
        await run.control.changed.wait()


async def _until_empty(runs: dict[str, RunState]) -> None:
    """Each run takes itself out of `runs` once its end is durable."""
    with anyio.CancelScope(shield=True):
        while runs:
            await next(iter(runs.values())).control.changed.wait()
