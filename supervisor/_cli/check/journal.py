"""Looking at a journal without creating, upgrading or changing it, as opening its store might."""

import os
from functools import partial

from supervisor._cli.check.checks import Check, Plan, Result, failed, passed
from supervisor._config.journal import check_writable, read_journal
from supervisor._journal.location import Location, examine, is_url, passwords, shown
from supervisor._journal.sqlite_file import MIGRATIONS
from supervisor._journal.store import Unreachable
from supervisor._secrets import looks_like_a_key
from supervisor.tools._running import in_thread


def plan_journal(plan: Plan, given: str | bool) -> None:
    if given is False:
        plan.add(Check("journal", passed("none is kept, so no run can be resumed")))
    elif journal := plan.load("journal", partial(read_journal, given, plan.folder)):
        plan.secrets.add(filter(looks_like_a_key, passwords(journal)))
        probe = partial(_try_journal, journal)
        plan.add(Check("journal", probe, if_late="see that it can be reached, and is not locked"))


async def _try_journal(journal: Location) -> Result:
    outcome = await in_thread(partial(_look_at, journal), "journal check")  # Exit does not wait for it.
    result: Result = outcome.unwrap()
    return result


def _look_at(journal: Location) -> Result:
    check_writable(journal)
    name = shown(journal) if is_url(journal) else os.path.realpath(journal)
    try:
        version, newest = examine(journal), len(MIGRATIONS)
    except Unreachable as error:
        fix = "create it" if "does not exist" in str(error) else "start the server"
        return failed(f"{str(error).rstrip('?')}; {fix}, or correct the URL")
    if not (is_url(journal) or os.path.exists(journal)):
        return passed(f"{name} will be created on first use")
    if not version:
        return passed(f"{name} is writable, and its tables will be created on first use")
    if version < newest:
        upgrade = f"the first command that writes will upgrade it to {newest}, which older releases refuse"
        return Result("warn", f"{name} has format {version}; {upgrade}, so back it up first")
    return passed(f"{name} is writable, and has the current format ({version})")
