"""Stopping runs in order, within a deadline."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import anyio

from supervisor._agents.outcome import RunResult
from supervisor.errors import SupervisorError

if TYPE_CHECKING:
    from supervisor._agents.runner import Runner
    from supervisor._agents.runtime import Runtime

GRACE_SECONDS = 2.0
"""How long those that are cancelled at the deadline have to clean up."""
_left_behind: set[asyncio.Task[Any]] = set()  # The loop holds its tasks only weakly.


def verdict(runtime: "Runtime") -> RunResult:
    """What a shutdown makes of a run."""
    return RunResult("suspended" if runtime.journal else "cancelled", None, reason="shutdown")


async def stop_all(runtime: "Runtime") -> None:
    """Start nothing new. With a journal, let calls in flight finish, since their runs will go on."""
    runs = list(runtime.active.values())
    for run in runs:
        run.gate.shut = True
    roots = [run for run in runs if not run.parent]
    await _stop(roots, verdict(runtime), runtime.shutdown_seconds, draining=runs if runtime.journal else ())
    with anyio.CancelScope(shield=True):
        while runtime.active:
            await next(iter(runtime.active.values())).changed.wait()


async def suspend(root: "Runner") -> None:
    """Stop one run and its children as a shutdown would."""
    family = [root]
    for run in family:
        run.gate.shut = True
        family += run.children.values()
    await _stop([root], verdict(root.runtime), root.runtime.shutdown_seconds, draining=family)


async def stop_children(parent: "Runner", result: RunResult) -> None:
    if result.status == "suspended":
        ending = verdict(parent.runtime)
    else:
        ending = RunResult("cancelled", None, reason="parent_ended")
        with anyio.CancelScope(shield=True):
            for run, agent in tuple(parent.orphans.items()):
                with suppress(SupervisorError):
                    await parent.runtime.reattach(run, agent, parent)
    await _stop(list(parent.children.values()), ending, parent.runtime.shutdown_seconds)
    with anyio.CancelScope(shield=True):
        while parent.children:
            await next(iter(parent.children.values())).changed.wait()


def leave_behind(task: asyncio.Task[Any]) -> None:
    if task.cancel():
        _left_behind.add(task)
        task.add_done_callback(_left_behind.discard)


async def _stop(
    runs: Sequence["Runner"], ending: RunResult, seconds: float, draining: Sequence["Runner"] = ()
) -> None:
    """The newest first, since it may depend on those before it."""
    if not runs:
        return
    try:
        with anyio.move_on_after(seconds, shield=True):
            for run in draining:
                await run.gate.idle()
            for run in reversed(runs):
                run.interrupt(ending)
                await _stopped(run)
        for run in reversed(runs):
            run.interrupt(ending)
        with anyio.move_on_after(GRACE_SECONDS, shield=True):
            for run in runs:
                await _stopped(run)
    finally:
        for run in reversed(runs):
            run.interrupt(ending)
            run.abandon()


async def _stopped(run: "Runner") -> None:
    while run.outcome is None:
        await run.changed.wait()
