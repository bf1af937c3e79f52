"""`supervisor runs`, `show` and `prune`. They import none of the user's code, and need no key."""

import re
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

from supervisor._cli.listing import run_table
from supervisor._cli.printing import print_result, reports_errors
from supervisor._cli.show import explain
from supervisor._cli.stored import find_run
from supervisor._cli.story import read_story, story_fields
from supervisor._cli.text import complain, json_line, one_line
from supervisor._config.journal import DEFAULT_JOURNAL
from supervisor._config.loading import load_journal
from supervisor._config.reading import read_tables
from supervisor._config.tables import suggest
from supervisor._journal.location import Location, check_location, open_store, shown
from supervisor._journal.store import STATUSES, Selection
from supervisor._scan.journals import is_database
from supervisor._views.runs import run_fields
from supervisor._views.wording import count
from supervisor.errors import ConfigError

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


@reports_errors
def list_runs(
    source: str | None, journal: str | None, json: bool, limit: int, statuses: Sequence[str]
) -> int:
    wanted = {one for given in statuses for one in given.split(",")}
    if unknown := sorted(wanted.difference(STATUSES)):
        raise ConfigError(f"--status: {unknown[0]!r} is unknown; {suggest(unknown[0], STATUSES)}")
    with closing(open_store(locate(source, journal)[0], read_only=True)) as store:
        runs = store.runs(limit=limit + 1 if limit else None, among=Selection(tuple(wanted)))
    if limit and len(runs) > limit:
        del runs[limit:]
        complain("note", f"there are more than {count(limit, 'run')}; --limit 0 lists them all")
    if runs:
        text = "".join(json_line(run_fields(run)) for run in runs) if json else run_table(runs, time.time())
        print_result(text, utf8=json)
    else:
        complain("note", "no run has that status" if wanted else "the journal has no runs")
    return 0


@reports_errors
def show_run(prefix: str, source: str | None, journal: str | None, json: bool) -> int:
    path, config = locate(source, journal)
    with closing(open_store(path, read_only=True)) as store:
        story = read_story(store, find_run(store, prefix), config or "CONFIG")
    print_result(json_line(story_fields(story)) if json else explain(story, time.time()), utf8=json)
    return 0


@reports_errors
def prune_runs(source: str | None, journal: str | None, json: bool, older_than: str, dry_run: bool) -> int:
    before, path = time.time() - _seconds(older_than), locate(source, journal)[0]
    open_store(path, read_only=True).close()  # A writable store would create a missing file.
    with closing(open_store(path)) as store:
        runs = store.prune(before, dry_run=dry_run)
    listed = "".join(f"{one_line(run)}\n" for run in runs) if dry_run else ""
    summary = f"{'Would delete' if dry_run else 'Deleted'} {count(len(runs), 'run')}.\n"
    print_result(json_line({"pruned": runs, "dry_run": dry_run}) if json else listed + summary, utf8=json)
    return 0


def locate(source: str | None, journal: str | None) -> tuple[Location, str | None]:
    """Return the journal's location, and the path of the config that named it, if any."""
    if source is not None and journal is not None:
        raise ConfigError(f"--journal: {shown(source)} is given too; name one file")
    if (url := source or journal) and "://" in url:
        return check_location(url), None
    if source is not None and _is_config(source):
        return load_journal(source), source
    if (given := source or journal) is None and not Path(DEFAULT_JOURNAL).exists():
        raise ConfigError(f"there is no {DEFAULT_JOURNAL} in this folder; name a config or a journal")
    return Path(given or DEFAULT_JOURNAL), None


def _is_config(path: str) -> bool:
    """A file that is neither TOML nor a database is taken for a journal, and refused as damaged."""
    if path.lower().endswith(".toml"):
        return True
    with suppress(OSError, ConfigError):
        return not is_database(path) and bool(read_tables(Path(path)))
    return False


def _seconds(age: str) -> float:
    if not (found := re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]+)?) ?([smhdw])", age.strip())):
        raise ConfigError(
            f"--older-than: {age!r:.40} is not an age; write a number and s, m, h, d or w, as in 30d"
        )
    return float(found[1]) * _UNITS[found[2]]
