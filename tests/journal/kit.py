"""Shared parts of the journal's tests."""

import itertools
import sqlite3
from contextlib import closing

import anyio

from supervisor import Agent
from supervisor._journal.location import is_url, open_store
from supervisor.testing import Scripted
from tests.fleet import postgres
from tests.runtime.kit import ANSWER, read, supervising

AGENT = Agent("a", provider="p0")
WAITER = Agent("a", provider="p0", interactive=True)
_copies = itertools.count()


async def fill(path, *script, agent=AGENT, task="Where was the dog?"):
    async with supervising(Scripted(script or [ANSWER]), journal=path) as sup:
        run = await sup.launch(agent, task)
        await run.result()
    return run


def crash_image(path):
    """A copy of what is durable now: the file that a process would leave if it were killed here."""
    if is_url(path):
        return postgres.copy(path)
    copy = path.with_name(f"image-{next(_copies)}.db")
    with closing(sqlite3.connect(path)) as source, closing(sqlite3.connect(copy)) as target:
        source.backup(target)
    return copy


async def all_written(supervisor):
    """Wait until the runs are at rest, and the changes that no one waits for are durable too."""
    journal = supervisor._runtime.journal
    await anyio.wait_all_tasks_blocked()
    while journal._lazy or journal._queue.is_writing:
        await anyio.sleep(0.005)


def stored_bytes(path):
    return postgres.contents(path) if is_url(path) else path.read_bytes()


async def seem_dead(supervisor, path):
    if is_url(path):
        await supervisor._runtime.journal.call(lambda store: store._query("SELECT pg_advisory_unlock_all()"))
    else:
        next(path.parent.glob("*-owner-*")).unlink()


def reading(path):
    return closing(open_store(path, read_only=True))


async def until(run, kind, count=1):
    async with run.subscribe(kind) as events:
        for _ in range(count):
            event = await anext(events)
    return event


async def types(run):
    return [event.type for event in await read(run.subscribe())]
