"""Copying and comparing journals of any format, without opening them as a store."""

import json
import shutil
import sqlite3
from contextlib import closing

from supervisor._journal.head import SUMMARY_COLUMNS
from supervisor._journal.location import is_url
from tests.fleet import postgres


def only(now, then):
    """`now`, without the fields that were added since `then`."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {key: only(value, then[key]) for key, value in now.items() if key in then}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(only, now, then))
    return now


def copy_of(journal, folder):
    """No process may have the journal open."""
    if is_url(journal):
        return postgres.clone(journal)
    folder.mkdir(exist_ok=True)
    for file in journal.parent.glob(f"{journal.name}*"):
        shutil.copy(file, folder)
    return folder / journal.name


def tables(journal):
    """Each table's rows, without their nulls, so that a new and empty column changes none.

    A file's format version is given as the table `format`, as PostgreSQL has it.
    """
    if is_url(journal):
        names = postgres.sql(journal, "SELECT tablename FROM pg_tables WHERE schemaname = 'loop_supervisor'")
        union = " UNION ALL ".join(
            f"SELECT '{name}', json_strip_nulls(to_json(t))::text FROM loop_supervisor.{name} t"
            for (name,) in names
        )
        rows = postgres.sql(journal, union)
        found = {name: [json.loads(row) for table, row in sorted(rows) if table == name] for (name,) in names}
        return found | {"format": postgres.sql(journal, "SELECT version FROM loop_supervisor.format")}
    with closing(sqlite3.connect(journal)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        names = db.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        db.row_factory = lambda cursor, row: {
            name: value
            for (name, *_), value in zip(cursor.description, row, strict=True)
            if value is not None
        }
        found = {name: db.execute(f"SELECT * FROM {name}").fetchall() for (name,) in names}
        db.row_factory = None
        return found | {"format": db.execute("PRAGMA user_version").fetchall()}


def without_summaries(found):
    """The tables without what a migration works out afterwards: each run's head, and its columns."""
    derived = ("head", *SUMMARY_COLUMNS)
    return found | {"runs": [{k: v for k, v in run.items() if k not in derived} for run in found["runs"]]}


def exact_contents(journal):
    return (
        tables(journal) if is_url(journal) else {f.name: f.read_bytes() for f in journal.parent.glob("*.db*")}
    )
