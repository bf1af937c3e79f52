"""`supervisor submit`."""

from collections.abc import AsyncIterable
from typing import TYPE_CHECKING

import anyio
import anyio.lowlevel

from supervisor._agents.supervisor import Supervisor
from supervisor._cli import fleet
from supervisor._cli.output import Output
from supervisor._cli.signals import stop_on_signals
from supervisor._cli.stored import command_line
from supervisor._cli.text import complain, json_line
from supervisor._cli.views import JsonView, PlainView
from supervisor._config.loading import Submission, load_submission
from supervisor._views.wording import count
from supervisor.errors import SupervisorError
from supervisor.events import Event, RunFinished, RunPaused, RunStarted

if TYPE_CHECKING:
    from supervisor.temporal import Fleet

_PATIENCE_SECONDS = 5.0
_UNWRITTEN_BYTES = 2**20
_FLUSH_SECONDS = 5.0


def submit_config(path: str, json: bool, wait: bool) -> int:
    """Start a run of each agent on the fleet, and return the exit code."""
    command = _Command(path, json)
    try:
        anyio.run(command.execute, load_submission(path), wait)
    except SupervisorError as error:
        complain("error", str(error))
        if not command.statuses:
            return 2
    return command.conclude(wait)


class _Command:
    _fleet: "Fleet"

    def __init__(self, path: str, json: bool) -> None:
        self._path, self._json, self._output = path, json, Output("utf-8" if json else None)
        self._view = JsonView(self._output) if json else PlainView(self._output)
        self._all_submitted = False
        self._children: set[str] = set()
        self.statuses: dict[str, str] = {}

    async def execute(self, submission: Submission, wait: bool) -> None:
        fault = None
        async with Supervisor(journal=submission.journal) as supervisor:
            self._fleet = await fleet.join(supervisor, submission.temporal)
            async with self._fleet.subscribe() as events, anyio.create_task_group() as tasks:
                stop_on_signals(lambda _: tasks.cancel_scope.cancel(), None)
                try:
                    await self._submit(submission, wait)
                    if wait:
                        tasks.start_soon(self._warn_of_no_worker)
                        await self._follow(events)
                except SupervisorError as error:
                    fault = error
                tasks.cancel_scope.cancel()
        with anyio.move_on_after(_FLUSH_SECONDS if self._unfinished() else None):
            await self._output.drain()
        if fault:
            raise fault

    def conclude(self, wait: bool) -> int:
        if wait and (left := self._unfinished()):
            follow = command_line("events", self._path, "--follow")
            complain("note", f"the fleet still has {count(left, 'run')}; to watch: {follow}")
        for run, status in self.statuses.items():
            if status in ("halted", "failed", "paused"):
                complain("note", f"run {run} {status}; continue it from the dashboard of `supervisor serve`")
        good = "completed" if wait else "queued"
        return 0 if self._all_submitted and all(each == good for each in self.statuses.values()) else 1

    async def _submit(self, submission: Submission, wait: bool) -> None:
        for agent, task in submission.tasks.items():
            run = (await self._fleet.submit(agent, task)).id
            self.statuses[run] = "queued"
            if not wait:
                self._output.write(json_line({"run": run, "agent": agent}) if self._json else f"{run}\n")
            await anyio.lowlevel.checkpoint()
        self._all_submitted = True

    async def _follow(self, events: AsyncIterable[Event]) -> None:
        """Show events until every submitted run has ended, or has been paused by a halt."""
        async for event in events:
            if isinstance(event, RunStarted) and (
                event.parent in self.statuses or event.parent in self._children
            ):
                self._children.add(event.run)
            if event.run in self.statuses:
                halt = isinstance(event, RunPaused) and event.reason != "requested"
                ended = event.status if isinstance(event, RunFinished) else None
                self.statuses[event.run] = ended or ("paused" if halt else "running")
            elif event.run not in self._children:
                continue
            self._view.show(event)
            await self._output.drain(leaving=_UNWRITTEN_BYTES)
            if isinstance(event, RunFinished | RunPaused) and not self._unfinished():
                return

    async def _warn_of_no_worker(self) -> None:
        await anyio.sleep(_PATIENCE_SECONDS)
        if waiting := sum(status == "queued" for status in self.statuses.values()):
            start = command_line("worker", self._path)
            complain("note", f"no worker has taken {count(waiting, 'run')} yet; to start one: {start}")

    def _unfinished(self) -> int:
        return sum(status in ("queued", "running") for status in self.statuses.values())
