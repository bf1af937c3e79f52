"""The journal's file, and what happens when it cannot be used."""

import os
import sqlite3
import stat
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import anyio
import pytest

from supervisor import Agent, ConfigError, JournalError, Supervisor
from supervisor._journal import sqlite_file
from supervisor._journal.records import whole_history
from supervisor._journal.sqlite import SqliteStore
from supervisor.testing import Scripted, call
from tests.journal.kit import WAITER, fill, reading, until
from tests.runtime.kit import ANSWER, read, supervising

pytestmark = pytest.mark.anyio

NOBODY = 65534


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs.db"


def sql(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        return db.execute(statement).fetchall()


async def test_every_file_is_private_even_if_it_was_not(path):
    await fill(path)
    assert list(path.parent.iterdir()) == [path]
    path.chmod(0o666)
    async with supervising(Scripted([ANSWER]), journal=path) as sup:
        await sup.launch(WAITER)
        assert {stat.S_IMODE(file.stat().st_mode) for file in path.parent.iterdir()} == {0o600}


def scribble(path):
    data = bytearray(path.read_bytes())
    data[-8192:] = b"\x07" * 8192
    path.write_bytes(data)


def other_database(path):
    path.unlink()
    sql(path, "CREATE TABLE recipes (name)")


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda path: sql(path, "PRAGMA user_version = 99"), "format 99.*upgrade"),
        (lambda path: path.write_text("notes " * 500), "damaged or is not a journal"),
        (lambda path: path.write_bytes(path.read_bytes()[:9000]), "damaged"),
        (scribble, "damaged"),
        (other_database, "another program's"),
    ],
)
async def test_a_file_that_cannot_be_trusted_is_refused_and_left_alone(path, spoil, words):
    await fill(path)
    spoil(path)
    path.chmod(0o644)
    before = path.read_bytes()
    with pytest.raises(JournalError, match=words):
        await fill(path)
    assert (path.read_bytes(), stat.S_IMODE(path.stat().st_mode)) == (before, 0o644)
    assert list(path.parent.iterdir()) == [path]


async def test_a_journal_that_does_not_open_ends_an_early_subscription(tmp_path):
    supervisor = Supervisor(journal=tmp_path)
    async with supervisor.subscribe() as events:
        with pytest.raises(JournalError):
            await supervisor.__aenter__()
        with anyio.fail_after(60):
            assert [event async for event in events] == []


@pytest.mark.parametrize("location", ["", 5, "postgres-like://x", ":memory:"])
def test_a_location_that_is_no_path_is_refused(location):
    with pytest.raises(ConfigError, match="journal: "):
        Supervisor(journal=location)


async def test_a_folder_is_refused(tmp_path):
    with pytest.raises(JournalError, match="not a file"):
        await fill(tmp_path)


async def test_an_older_file_is_migrated_whole_or_not_at_all(path, monkeypatch):
    run, first = await fill(path), sqlite_file.MIGRATIONS
    added = "ALTER TABLE runs ADD COLUMN label TEXT"
    monkeypatch.setattr(sqlite_file, "MIGRATIONS", [*first, (added, "NOT SQL")])
    with pytest.raises(JournalError):
        SqliteStore(path)
    assert sql(path, "PRAGMA user_version") == [(len(first),)]

    monkeypatch.setattr(sqlite_file, "MIGRATIONS", [*first, (added,)])
    with reading(path) as store:
        assert tuple(whole_history(store, run.id)) == run.history
    assert sql(path, "SELECT label, (SELECT * FROM pragma_user_version) FROM runs") == [
        (None, len(first) + 1)
    ]


async def test_a_full_disk_stops_the_run_and_it_resumes_with_nothing_lost(path):
    ran = []

    async def page(number: int) -> str:
        ran.append(number)
        return f"Page {number}. " + " ".join(str(hash((number, at))) for at in range(500))

    def model(request):
        done = sum(message.role == "tool" for message in request.messages)
        return call("page", number=done) if done < 30 else ANSWER

    agent = Agent("a", provider="p0", tools=[page])
    async with supervising(Scripted([model]), journal=path) as sup:
        journal = sup._runtime.journal
        await journal.call(lambda store: store._db.execute("PRAGMA max_page_count = 60").fetchall())
        run = await sup.launch(agent, "Read it all.")
        result, events = await run.result(), await read(run.subscribe())
        assert (result.status, result.reason) == ("failed", "journal_failed")
        assert "the disk is full" in events[-1].detail
        assert 0 < len(ran) < 30

        await journal.call(lambda store: store._db.execute("PRAGMA max_page_count = 99999").fetchall())
        [again] = await sup.resume([agent])
        assert (await again.result()).output == ANSWER
        assert (await read(again.subscribe()))[: len(events) - 1] == events[:-1]
    assert ran == list(range(30))


async def test_a_locked_file_holds_up_its_runs_and_not_the_event_loop(path):
    async with supervising(Scripted([ANSWER]), journal=path) as sup:
        run = await sup.launch(WAITER)
        await until(run, "run_waiting")
        with closing(sqlite3.connect(path, isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            with anyio.move_on_after(0.05) as waited:
                await run.send("Hello?")
        assert waited.cancelled_caught
        assert (await until(run, "turn_committed")).text == ANSWER


@pytest.fixture
def read_only_path():
    """A journal that this process may only read, in a folder that it may write to."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.chmod(0o777)
        anyio.run(fill, path := folder / "runs.db")
        path.chmod(0o444)
        if os.geteuid() == 0:  # Root may write to any file.
            os.setresuid(NOBODY, NOBODY, 0)
            stack.callback(os.setresuid, 0, 0, 0)
        yield path


def test_a_file_that_may_only_be_read_gets_no_log_beside_it(read_only_path):
    with closing(SqliteStore(read_only_path, read_only=True)) as store:
        assert store.runs()
    assert list(read_only_path.parent.iterdir()) == [read_only_path]


@pytest.mark.parametrize("use", [SqliteStore, sqlite_file.examine])
def test_a_writer_refuses_a_file_that_may_only_be_read(read_only_path, use):
    with pytest.raises(JournalError, match="not writable; change its owner or permissions"):
        use(read_only_path)
    assert list(read_only_path.parent.iterdir()) == [read_only_path]
