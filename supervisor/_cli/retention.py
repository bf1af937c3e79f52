"""Pruning a journal while it is in use, as `retain` asks."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, suppress

import anyio

from supervisor._journal.journal import Journal
from supervisor._journal.store import Store
from supervisor._views import marks
from supervisor.errors import JournalError, describe

_START_SECONDS = 0.5
"""In this time, `supervisor resume` has claimed the old run that it was asked to reopen."""
_EXIT_SECONDS = 1.0
"""What a command that ends before its first prune does gives to that."""
_LONGEST_INTERVAL = 600.0
_REST = 2.0
"""After each step, the journal is left alone for this many times as long as the step took."""
_DONE = object()


@asynccontextmanager
async def pruning(journal: Journal, retain: float, warn: Callable[[str], None]) -> AsyncIterator[None]:
    """Prune soon, and then after each tenth of `retain`, until the block ends."""
    leaving, tried = asyncio.Event(), asyncio.Event()

    async def keep_pruning() -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(leaving.wait(), _START_SECONDS)
        failing = False
        while True:
            try:
                await _prune(journal, time.time() - retain, sweep=not tried.is_set())
                failing = False
            except Exception as error:
                if not failing:
                    cause = str(error) if isinstance(error, JournalError) else describe(error)
                    warn(f"retain: old runs could not be pruned, which will be tried again: {cause}")
                failing = True
            tried.set()
            await asyncio.sleep(min(max(retain / 10, 0.5), _LONGEST_INTERVAL))

    task = asyncio.create_task(keep_pruning(), name="retain")
    try:
        yield
    finally:
        leaving.set()
        with anyio.move_on_after(_EXIT_SECONDS, shield=True):
            await tried.wait()
        task.cancel()


async def _prune(journal: Journal, before: float, *, sweep: bool) -> None:
    """Each step takes its turn in the journal's thread, so a request's write waits for one at most."""

    def in_steps(store: Store) -> Iterator[object]:
        marks.keep_recordings(store)
        yield from store.prune_in_steps(before)
        if sweep:
            yield from store.sweep_in_steps()
        if journal.in_file:
            yield from store.shrink_in_steps()
        else:
            store.forget_writers()

    steps = await journal.call(in_steps)
    while not journal.health.fault:
        began = time.monotonic()
        if await journal.call(lambda _: next(steps, _DONE)) is _DONE:
            return
        await asyncio.sleep(min(_REST * (time.monotonic() - began), 1.0))
