"""Runs in a journal: finding one, and the command that continues it."""

import shlex

from supervisor._journal.store import Store, StoredRun
from supervisor.errors import UsageError

_MATCHES_SHOWN = 5


def find_run(store: Store, prefix: str) -> StoredRun:
    """The run with this id, or the only one whose id begins so. Raises `UsageError` otherwise."""
    if prefix.isprintable() and (exact := store.run(prefix)):
        return exact
    found = [run for run in store.runs() if run.id.startswith(prefix)] if prefix else []
    if not found:
        raise UsageError(f"the journal has no run {prefix!r}; `supervisor runs` lists those that it has")
    if len(found) > 1:
        ids = ", ".join(run.id for run in found[:_MATCHES_SHOWN]) + ", ..." * (len(found) > _MATCHES_SHOWN)
        raise UsageError(f"{len(found)} runs begin with {prefix!r} ({ids}); give more of the id")
    return found[0]


def command_line(name: str, config: str, *options: str) -> str:
    return shlex.join(["supervisor", name, f"./{config}" if config.startswith("-") else config, *options])


def resume_command(config: str, run: str | None = None, status: str | None = None) -> str:
    command = command_line("resume", config, *(("--run", run) if run else ()))
    return f'{command} --message "what to do next"' if status in ("halted", "paused") else command
