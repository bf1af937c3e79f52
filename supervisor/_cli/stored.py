"""Finding a journal and a run in it, and the commands that act on that run."""

import os
import shlex
from contextlib import closing, suppress
from pathlib import Path

from supervisor._cli.text import complain
from supervisor._config.journal import DEFAULT_JOURNAL
from supervisor._config.loading import load_journal
from supervisor._config.reading import read_tables
from supervisor._hooks import folder
from supervisor._journal.location import Location, check_location, is_url, open_store, passwords, shown
from supervisor._journal.store import Store, StoredRun
from supervisor._scan.journals import is_database
from supervisor.errors import ConfigError, UsageError

_MATCHES_SHOWN = 5


def reading(source: str | None, journal: str | None) -> closing[Store]:
    return closing(open_store(locate(source, journal)[0], read_only=True))


def locate(source: str | None, journal: str | None) -> tuple[Location, str | None]:
    """Return the journal's location, and the path of the config that named it, if any."""
    if source is not None and journal is not None:
        raise ConfigError(f"--journal: {shown(source)} is given too; name one file")
    if (url := source or journal) and "://" in url:
        return check_location(url), None
    if source is not None and _is_config(source):
        return load_journal(source), source
    if (given := source or journal) is None and not Path(DEFAULT_JOURNAL).exists():
        if (of_hooks := Path(folder.default_folder(), folder.JOURNAL)).exists():
            complain("note", f"there is no {DEFAULT_JOURNAL} in this folder, so this is the hooks' journal")
            return of_hooks, None
        raise ConfigError(f"there is no {DEFAULT_JOURNAL} in this folder; name a config or a journal")
    return Path(given or DEFAULT_JOURNAL), None


def _is_config(path: str) -> bool:
    """A file that is neither TOML nor a database is taken for a journal, and refused as damaged."""
    if path.lower().endswith(".toml"):
        return True
    with suppress(OSError, ConfigError):
        return not is_database(path) and bool(read_tables(Path(path)))
    return False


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


def launched_run(store: Store, run: StoredRun) -> StoredRun:
    """The top of a run's family."""
    while run.head.parent and (parent := store.run(run.head.parent)):
        run = parent
    return run


def as_argument(source: Location, *, anywhere: bool = False) -> str:
    """A config or a journal, as a command's FILE. With `anywhere`, it works from any folder."""
    if is_url(source):
        return "URL" if passwords(source) else str(source)
    path = os.path.abspath(source) if anywhere else str(source)
    return f"./{path}" if path.startswith("-") else path


def order_command(action: str, run: str, file: str, *arguments: str) -> str:
    """`file` is from `as_argument`."""
    command = shlex.join(["supervisor", action, run, *arguments, file])
    return f'{command} --reason "why not"' if action == "deny" else command


def command_line(name: str, config: str, *options: str) -> str:
    return shlex.join(["supervisor", name, as_argument(config), *options])


def resume_command(config: str, run: str | None = None, status: str | None = None) -> str:
    command = command_line("resume", config, *(("--run", run) if run else ()))
    return f'{command} --message "what to do next"' if status in ("halted", "paused") else command
