"""`supervisor submit`."""

import asyncio
from collections.abc import AsyncIterable
from typing import TYPE_CHECKING

import anyio
import anyio.lowlevel

from supervisor._agents.supervisor import Supervisor
from supervisor._cli import fleet
from supervisor._cli.output import Output, error_writer
from supervisor._cli.requests import as_note
from supervisor._cli.signals import stop_on_signals
from supervisor._cli.stored import as_argument, command_line, order_command
from supervisor._cli.text import complain, json_line
from supervisor._config.loading import Submission, load_submission
from supervisor._views.wording import count
from supervisor.errors import SupervisorError
from supervisor.events import ApprovalRequested, Event, RunFinished, RunPaused, RunStarted

if TYPE_CHECKING:
    from supervisor.temporal import Fleet

_PATIENCE_SECONDS = 5.0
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
    def __init__(self, path: str, json: bool) -> None:
        self._path, self._output = path, Output(json)
        self._errors = error_writer()
        self._all_submitted = False
        self.statuses: dict[str, str] = {}

    async def execute(self, submission: Submission, wait: bool) -> None:
        async with Supervisor(journal=submission.journal) as supervisor:
            joined = await fleet.join(supervisor, submission.temporal)
            async with joined.subscribe() as events:
                try:
                    with anyio.CancelScope() as until_stopped:
                        stop_on_signals(lambda _: until_stopped.cancel(), None)
                        await self._submit(joined, submission.tasks, wait)
                        if wait:
                            await self._follow(events)
                finally:
                    with anyio.move_on_after(_FLUSH_SECONDS if self._unfinished() else None):
                        await self._output.drain()

    def conclude(self, wait: bool) -> int:
        if wait and (left := self._unfinished()):
            follow = command_line("events", self._path, "--follow")
            complain("note", f"the fleet still has {count(left, 'run')}; to watch: {follow}")
        for run, status in self.statuses.items():
            if status in ("halted", "failed", "paused"):
                command = order_command("message", run, as_argument(self._path), "what to do next")
                complain("note", f"run {run} {status}; to continue it: {command}")
        good = "completed" if wait else "queued"
        return 0 if self._all_submitted and all(each == good for each in self.statuses.values()) else 1

    async def _submit(self, joined: "Fleet", tasks: dict[str, str | None], wait: bool) -> None:
        for agent, task in tasks.items():
            run = (await joined.submit(agent, task)).id
            self.statuses[run] = "queued"
            if not wait:
                line = json_line({"run": run, "agent": agent}) if self._output.json else f"{run}\n"
                self._output.write(line)
            await anyio.lowlevel.checkpoint()
        self._all_submitted = True

    async def _follow(self, events: AsyncIterable[Event]) -> None:
        """Show events until every submitted run has ended, or has been paused by a halt."""
        asyncio.get_running_loop().call_later(_PATIENCE_SECONDS, self._warn_of_no_worker)
        followed = set(self.statuses)
        async for event in events:
            if isinstance(event, RunStarted) and event.parent in followed:
                followed.add(event.run)
            if event.run not in followed:
                continue
            if event.run in self.statuses:
                halt = isinstance(event, RunPaused) and event.reason != "requested"
                ended = event.status if isinstance(event, RunFinished) else None
                self.statuses[event.run] = ended or ("paused" if halt else "running")
            self._output.show(event)
            if isinstance(event, ApprovalRequested):
                self._errors.write(as_note(event, as_argument(self._path, anywhere=True)))
            await self._output.keep_up()
            if isinstance(event, RunFinished | RunPaused) and not self._unfinished():
                return

    def _warn_of_no_worker(self) -> None:
        if waiting := sum(status == "queued" for status in self.statuses.values()):
            start = command_line("worker", self._path)
            complain("note", f"no worker has taken {count(waiting, 'run')} yet; to start one: {start}")

    def _unfinished(self) -> int:
        return sum(status in ("queued", "running") for status in self.statuses.values())
