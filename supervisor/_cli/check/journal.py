"""Looking at a journal without creating, upgrading or changing it, as opening its store might."""

import os
import sqlite3
from contextlib import closing
from functools import partial
from pathlib import Path

from supervisor._cli.check.checks import Check, Plan, Result, failed, passed
from supervisor._config.journal import check_writable, read_journal
from supervisor._extras import install_hint
from supervisor._journal import owners, sqlite_file
from supervisor._journal.location import Location, is_url, passwords, shown
from supervisor._journal.store import Unreachable
from supervisor._secrets import looks_like_a_key
from supervisor.tools._running import in_thread

_RIGHTS = """SELECT
    current_setting('transaction_read_only') = 'on',
    has_database_privilege(current_database(), 'TEMPORARY'),
    coalesce(
        (SELECT has_schema_privilege(oid, 'CREATE') FROM pg_namespace WHERE nspname = 'loop_supervisor'),
        has_database_privilege(current_database(), 'CREATE')
    )"""
_TABLES = """SELECT pg_has_role(relowner, 'USAGE'), has_table_privilege(pg_class.oid, 'INSERT')
        AND has_table_privilege(pg_class.oid, 'UPDATE') AND has_table_privilege(pg_class.oid, 'DELETE')
    FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
    WHERE nspname = 'loop_supervisor' AND relkind = 'r'"""


def plan_journal(plan: Plan, given: str | bool) -> None:
    if given is False:
        plan.add(Check("journal", passed("none is kept, so no run can be resumed")))
    elif journal := plan.load("journal", partial(read_journal, given, plan.folder)):
        plan.secrets.add(filter(looks_like_a_key, passwords(journal)))
        probe = partial(_look_at, journal)
        plan.add(Check("journal", probe, if_late="see that it can be reached, and is not locked"))


async def _look_at(journal: Location) -> Result:
    look = partial(_look_at_database if is_url(journal) else _look_at_file, journal)
    result: Result = (await in_thread(look, "journal check")).unwrap()  # Exit does not wait for this thread.
    return result


def _look_at_file(journal: Location) -> Result:
    check_writable(journal)
    path = Path(os.path.realpath(journal))
    with sqlite_file.faults(path):
        if not path.exists():
            return passed(f"{path} will be created on first use")
        # This comes first, since SQLite would leave its log files beside a file that it can only read.
        if not os.access(path, os.W_OK):
            return failed(f"{path} is not writable; change its owner or permissions, or name another file")
        with closing(sqlite_file._connect_gently(path)) as db:
            version = sqlite_file._format(db, path)
            if (verdict := db.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                raise sqlite3.DatabaseError(verdict.splitlines()[-1])
    if 0 < version < len(sqlite_file.MIGRATIONS) and owners.any_alive(path):
        raise sqlite_file.in_use_by_older(str(path), version)
    return _usable(str(path), version, len(sqlite_file.MIGRATIONS))


def _look_at_database(journal: Location) -> Result:
    try:
        from supervisor._journal import postgres_schema
        from supervisor._journal.postgres_link import _NEEDS, Link
    except ImportError:
        return failed(f"PostgreSQL needs an extra; {install_hint('postgres')}")
    name, newest = shown(journal), len(postgres_schema.MIGRATIONS)
    try:
        link = Link(str(journal), name, passwords(journal), prepare=lambda _: None, patience=0)
    except Unreachable as error:
        if "does not exist" in str(error):
            return failed(f"{error}; create it, or correct the URL")
        return failed(f"{error}".rstrip("?") + "; start the server, or correct the URL")
    with closing(link):
        version = link.use(lambda db: postgres_schema._format(db, name))
        [(is_read_only, has_temporary, may_create)] = link.use(lambda db: db.execute(_RIGHTS).fetchall())
        tables = link.use(lambda db: db.execute(_TABLES).fetchall())
        if 0 < version < newest:
            writers = f"SELECT 1 FROM writers WHERE token IN ({postgres_schema.LIVE_TOKENS})"
            if link.use(lambda db: db.execute(writers).fetchall()):
                raise sqlite_file.in_use_by_older(name, version)
    if is_read_only:
        return failed(f"{name} is read-only; give the URL of the primary server, with a role that may write")
    may_write = has_temporary and all(is_writable for _, is_writable in tables)
    may_upgrade = may_create and all(is_owned for is_owned, _ in tables)
    if not may_write or (version < newest and not may_upgrade):
        return failed(f"{name} is not writable; {_NEEDS}")
    return _usable(name, version, newest)


def _usable(name: str, version: int, newest: int) -> Result:
    if not version:
        return passed(f"{name} is writable, and its tables will be created on first use")
    if version < newest:
        upgrade = f"the first command that writes will upgrade it to {newest}, which older releases refuse"
        return Result("warn", f"{name} has format {version}; {upgrade}, so back it up first")
    return passed(f"{name} is writable, and has the current format ({version})")
