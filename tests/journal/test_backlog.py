"""What becomes of an optional run's batches when the journal can be used again."""

import threading
import time
from types import SimpleNamespace

import anyio
import pytest

from supervisor._events.recorder import Recorder
from supervisor._journal import sqlite, thread, watchdog
from supervisor._journal.changes import Link
from supervisor._journal.journal import Journal
from supervisor._journal.link_cache import LinkCache
from supervisor._journal.store import Head
from tests.journal.batches import messages, texts_of, write

pytestmark = pytest.mark.anyio


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs.db"


@pytest.fixture
async def journal(path, monkeypatch):
    monkeypatch.setattr(watchdog, "_WATCH_SECONDS", 0.01)
    await (journal := Journal(path)).open()
    journal.watch(patient=True)
    yield journal
    await journal.aclose()


async def record(journal, run, text):
    recorder = Recorder(run, journal)
    recorder.optional, recorder.snapshot = True, lambda: (Head("agent", "completed"), {})
    recorder.put("message", 0, text)
    await recorder.commit()
    return recorder


async def pragma(journal, setting):
    await journal.call(lambda store: store._query(f"PRAGMA {setting}"))


async def recovery(journal):
    with anyio.fail_after(60):
        while journal.health.fault:
            await anyio.sleep(0.01)


async def test_a_run_that_another_process_wrote_meanwhile_is_logged_and_the_rest_is_written(
    journal, store, caplog
):
    await pragma(journal, "query_only = ON")
    taken, kept = await record(journal, "taken", "ours"), await record(journal, "kept", "ours")
    write(store, "taken", *messages(["theirs"]))
    await pragma(journal, "query_only = OFF")
    await recovery(journal)
    assert (texts_of(store, "taken"), texts_of(store, "kept")) == (["theirs"], ["ours"])
    assert (taken.active, taken.error, kept.active) == (False, None, True)
    assert "a conversation were not recorded: another process" in caplog.text


async def test_a_backlog_that_never_fits_does_not_keep_the_fault_for_ever(journal, store, caplog):
    await pragma(journal, "max_page_count = 200")
    large = await record(journal, "large", "x" * 2**20)
    assert "the disk is full" in str(journal.health.fault)
    await recovery(journal)
    await record(journal, "small", "fits")
    assert (large.active, store.run("large"), texts_of(store, "small")) == (False, None, ["fits"])
    assert "were not recorded: the journal takes only smaller writes" in caplog.text


async def test_a_long_job_is_a_stall_only_if_it_gets_no_further(journal, monkeypatch):
    now, readings = time.monotonic(), threading.Semaphore(0)
    clock = SimpleNamespace(monotonic=lambda: now)
    monkeypatch.setattr(sqlite, "time", clock)
    monkeypatch.setattr(thread, "time", clock)
    monkeypatch.setattr(watchdog, "time", SimpleNamespace(monotonic=lambda: readings.release() or now))

    def work_for(seconds):
        """Move the clock on, and wait until the watchdog has judged the new time."""
        nonlocal now
        now += seconds
        while readings.acquire(blocking=False):
            pass
        assert all(readings.acquire(timeout=60) for _ in range(2))

    def keep_busy(store):
        for _ in range(4):
            store.counts()
            work_for(watchdog.STALL_SECONDS / 2)

    def get_stuck(_):
        work_for(watchdog.STALL_SECONDS + 1)

    await journal.call(keep_busy)
    assert journal.health.outages == 0
    await journal.call(get_stuck)
    await recovery(journal)
    assert journal.health.outages == 1


def test_links_in_memory_are_bounded_by_bytes_and_the_latest_stay():
    cache = LinkCache(35_000)
    cache.add(Link(key, bytes(10_000)) for key in "abcad")
    assert list(cache.bodies) == ["c", "a", "d"]
    cache.add([Link("e", bytes(10_000), replaces="a")])
    assert list(cache.bodies) == ["c", "d", "e"]
