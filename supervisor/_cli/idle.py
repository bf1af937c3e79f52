"""Ends a wait for a message that cannot come. Under the command, only agents send messages."""

import math

import anyio
from anyio.abc import TaskStatus

from supervisor._cli.text import complain
from supervisor._runtime.feed import Subscription
from supervisor._runtime.run import Run
from supervisor._runtime.supervisor import Supervisor
from supervisor.events import Event, RunFinished, RunWaiting

_POLL_SECONDS = 0.1


class IdleWatch:
    """Finishes runs once all of them wait with no time limit, and no task of theirs is at work."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._unbounded: set[str] = set()

    async def run(self, *, task_status: TaskStatus[None]) -> None:
        """Start this before any agent, and cancel it after the last."""
        async with Subscription(self._supervisor._events, 1, self._note_wait):
            task_status.started()
            while True:
                await anyio.sleep(_POLL_SECONDS)
                if self._stuck():
                    await anyio.wait_all_tasks_blocked()  # A run may have been woken, and not yet moved.
                    for run in self._stuck():
                        complain("warning", f"{run.agent} waits for a message that no run is left to send")
                        run.finish()

    def _note_wait(self, event: Event) -> bool:
        # A filter is called in the task that begins to wait, which alone can see its own deadline.
        if isinstance(event, RunWaiting) and anyio.current_effective_deadline() == math.inf:
            self._unbounded.add(event.run)
        elif isinstance(event, RunWaiting | RunFinished):
            self._unbounded.discard(event.run)
        return False

    def _stuck(self) -> list[Run]:
        """Children come first, since they may have a last word for their parents."""
        runs = self._supervisor._active.values()
        if not all(run._waiting and run.id in self._unbounded for run in runs):
            return []
        if not all(_is_ours(task.name or "") for task in anyio.get_running_tasks()):
            return []
        return [run for run in runs if not run._children]


def _is_ours(task_name: str) -> bool:
    return task_name.startswith(("agent ", "supervisor._cli.")) or task_name.endswith(" monitor")
