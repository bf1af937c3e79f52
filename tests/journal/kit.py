"""Shared parts of the journal's tests."""

import itertools
import sqlite3
from contextlib import closing

from supervisor._journal.sqlite import SqliteStore
from tests.runtime.kit import read

_copies = itertools.count()


def crash_image(path):
    """A copy of what is durable now: the file that a process would leave if it were killed here."""
    copy = path.with_name(f"image-{next(_copies)}.db")
    with closing(sqlite3.connect(path)) as source, closing(sqlite3.connect(copy)) as target:
        source.backup(target)
    return copy


def reading(path):
    return closing(SqliteStore(path, read_only=True))


async def until(run, kind, count=1):
    async with run.subscribe(kind) as events:
        for _ in range(count):
            event = await anext(events)
    return event


async def types(run):
    return [event.type for event in await read(run.subscribe())]
