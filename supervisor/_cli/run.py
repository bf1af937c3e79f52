"""`supervisor run` and `supervisor resume`."""

import os
from functools import partial

import anyio

from supervisor._agents.run import Run
from supervisor._agents.supervisor import Supervisor
from supervisor._cli.hosting import hosting
from supervisor._cli.output import Output
from supervisor._cli.stored import as_argument, find_run, resume_command
from supervisor._cli.text import complain
from supervisor._cli.watch import Begin, Watch
from supervisor._config.journal import NO_JOURNAL, check_writable
from supervisor._config.loading import load_config, naming
from supervisor._journal.location import is_url
from supervisor._journal.store import StoredRun
from supervisor._views.wording import count
from supervisor.errors import ConfigError, JournalError


def run_config(path: str, json: bool) -> int:
    """Run the agents, and return the exit code."""
    command = _Command(path, json)
    return command.execute(command.launch)


def resume_config(path: str, json: bool, run: str | None, message: str | None) -> int:
    """Continue the journal's runs, and return the exit code."""
    if message is not None and run is None:
        raise ConfigError("--message: say which run it is for, with --run ID")
    if message is not None and not message.strip():
        raise ConfigError("--message: it is empty; say what the agent should do next")
    command = _Command(path, json)
    if (journal := command.config.journal) is None:
        raise ConfigError(f"{path}: {NO_JOURNAL}")
    if not (is_url(journal) or os.path.exists(journal)):
        if run is not None:
            raise ConfigError(f"{path}: journal: there is none at {journal}, so there is no run {run!r}")
        complain("note", f"nothing to resume: there is no journal at {journal}")
        return 0
    return command.execute(command.resume if run is None else partial(command.resume_one, run, message))


class _Command:
    def __init__(self, path: str, json: bool) -> None:
        self._path = path
        # Standard output is taken first, since the user's modules may print as they are imported.
        self._output = Output(json)
        self.config = load_config(path)
        self._agents = {entry.agent.name: entry.agent for entry in self.config.agents}

    def execute(self, begin: Begin) -> int:
        if self.config.journal:
            with naming(self._path):
                check_writable(self.config.journal)
        code = anyio.run(self._execute, begin)
        fault = self._output.error
        if fault and not isinstance(fault, BrokenPipeError | ConnectionResetError):
            complain("error", f"the output could not be written: {fault.strerror}")
            return code or 1
        return code

    async def launch(self, supervisor: Supervisor) -> list[Run]:
        unfinished = await _unfinished(supervisor)
        left = [run for run in unfinished if not run.owned and run.head.agent in self._agents]
        if interrupted := sum(run.status == "interrupted" for run in left):
            command = resume_command(self._path)
            complain(
                "note", f"the journal has {count(interrupted, 'unfinished run')}; to continue: {command}"
            )
        for run in left:
            if run.head.status == "paused":
                self._advise(run.id, run.head.agent, "paused")
        launched = (entry for entry in self.config.agents if entry.is_launched)
        return [await supervisor.launch(entry.agent, entry.task) for entry in launched]

    async def resume(self, supervisor: Supervisor) -> list[Run]:
        runs = await supervisor.resume(list(self._agents.values()))
        taken = {run.id for run in runs}
        for run in await _unfinished(supervisor):
            if run.id not in taken:
                known = run.head.agent in self._agents
                why = "another process has it" if known or run.owned else f"{self._path} has no such agent"
                complain("warning", f"run {run.id} of {run.head.agent!r} is not resumed: {why}")
        if not runs:
            complain("note", "nothing to resume")
        return runs

    async def resume_one(self, prefix: str, message: str | None, supervisor: Supervisor) -> list[Run]:
        assert supervisor._runtime.journal
        run = await supervisor._runtime.journal.browse(lambda store: find_run(store, prefix))
        independent = not (run.head.parent or run.head.conversation)
        if independent and run.head.agent not in self._agents:
            raise ConfigError(f"run {run.id} belongs to agent {run.head.agent!r}, which {self._path} lacks")
        if independent and run.head.status == "halted" and message is None:
            command = resume_command(self._path, run.id, "halted")
            raise ConfigError(
                f"run {run.id} was halted ({run.head.reason}), so it needs a message: {command}"
            )
        return await supervisor.resume(list(self._agents.values()), run=run.id, message=message)

    async def _execute(self, begin: Begin) -> int:
        async with hosting(self.config) as hosted:
            file = as_argument(self._path, anywhere=True) if self.config.journal else None
            watch = Watch(hosted.supervisor, self._output, file)
            await watch.run(begin)
        if watch.error:
            where = f"{self._path}: journal: " if isinstance(watch.error, JournalError) else ""
            complain("error", f"{where}{watch.error}")
            return 1 if watch.runs else 2
        await self._advise_on_resuming(watch)
        return 0 if all(run.status == "completed" for run in watch.runs) else 1

    async def _advise_on_resuming(self, watch: Watch) -> None:
        kept, faults = 0, dict[str | None, None]()
        for run in watch.runs:
            result = await run.result()
            if result.reason == "journal_failed":
                faults[result.detail] = None
            elif self.config.journal is None:
                if run.id in watch.paused:
                    complain("note", f"{run.agent} was paused, and without a journal it cannot be continued")
            elif result.status == "suspended" and run.id not in watch.paused:
                kept += 1
            elif result.status != "completed":
                self._advise(run.id, run.agent, "paused" if result.status == "suspended" else result.status)
        for fault in faults:
            complain("error", f"the journal could not be written: {fault}")
        if faults:
            complain("note", f"all that was committed is kept; to continue: {resume_command(self._path)}")
        elif kept:
            complain("note", f"{count(kept, 'run')} suspended; to continue: {resume_command(self._path)}")

    def _advise(self, run: str, agent: str, status: str) -> None:
        verb = "continue" if status == "paused" else "reopen"
        complain("note", f"{agent} {status}; to {verb} it: {resume_command(self._path, run, status)}")


async def _unfinished(supervisor: Supervisor) -> list[StoredRun]:
    """List the unfinished runs, other than children, conversations and a fleet's."""
    if (journal := supervisor._runtime.journal) is None:
        return []
    runs = await journal.browse(lambda store: store.runs(unfinished=True))
    return [run for run in runs if not (run.head.parent or run.head.conversation or run.queue)]
