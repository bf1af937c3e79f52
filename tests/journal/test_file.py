"""The journal's file, and what happens when it cannot be used."""

import sqlite3
import stat
import time
from contextlib import closing

import anyio
import pytest

from supervisor import Agent, ConfigError, JournalError, Supervisor, UsageError
from supervisor._journal import sqlite_file
from supervisor._journal.records import whole_history
from supervisor._journal.sqlite import SqliteStore
from supervisor.providers import OpenAI
from supervisor.testing import Scripted, call
from tests.journal.kit import crash_image, reading, until
from tests.runtime.kit import ANSWER, LOOPING, read, supervising

pytestmark = pytest.mark.anyio

AGENT = Agent("a", provider="p0")
WAITER = Agent("a", provider="p0", interactive=True)


async def fill(path, *script, agent=AGENT, task="Where was the dog?"):
    async with supervising(Scripted(script or [ANSWER]), journal=path) as sup:
        run = await sup.launch(agent, task)
        await run.result()
    return run


def sql(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        return db.execute(statement).fetchall()


async def test_it_holds_turns_events_and_quarantined_text(path):
    run = await fill(path, LOOPING, ANSWER)
    with reading(path) as store:
        assert tuple(whole_history(store, run.id)) == run.history
        assert len(store.events(run.id, 0, 100)) == len(await read(run.subscribe()))
        assert b"found her at last" in store.records(run.id, "quarantine")[0][1]
        assert (store.run(run.id).head.status, store.run(run.id).owned) == ("completed", False)
    assert [file.name for file in path.parent.iterdir()] == ["runs.db"]


async def test_every_file_is_private_even_if_it_was_not(path):
    await fill(path)
    path.chmod(0o666)
    async with supervising(Scripted([ANSWER]), journal=path) as sup:
        await sup.launch(WAITER)
        assert {stat.S_IMODE(file.stat().st_mode) for file in path.parent.iterdir()} == {0o600}


async def test_a_key_is_not_stored_even_when_a_tool_prints_it(path):
    key = "sk-test-4f9a8b7c6d"

    def environment() -> str:
        return f"KEY={key} HOME=here"

    async with supervising(Scripted([call("environment"), f"The key is {key}."]), journal=path) as sup:
        sup.register_provider("other", OpenAI("m", base_url="http://127.0.0.1:9/v1", api_key=key))
        await (await sup.launch(Agent("a", provider="p0", tools=[environment]), "Look.")).result()
    assert key.encode() not in path.read_bytes()
    assert b"KEY=[hidden] HOME=here" in path.read_bytes()


async def test_a_lone_surrogate_is_kept(path):
    run = await fill(path, task="half \ud83d of a pair")
    with reading(path) as store:
        assert whole_history(store, run.id)[0].text == "half \ud83d of a pair"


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
        journal = sup._host.journal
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


async def test_two_supervisors_cannot_own_one_run(path):
    async with supervising(Scripted([ANSWER]), journal=path) as second:
        async with supervising(Scripted([ANSWER]), journal=path) as first:
            run = await first.launch(WAITER)
            assert await second.resume([WAITER]) == await first.resume([WAITER]) == []
            with pytest.raises(UsageError, match="in use by another process"):
                await second.resume([WAITER], run=run.id)
        assert [each.id for each in await second.resume([WAITER])] == [run.id]


async def test_an_owner_that_was_taken_for_dead_is_fenced_off(path):
    stale = Scripted([ANSWER])
    async with supervising(stale, journal=path) as first:
        run = await first.launch(WAITER)
        await until(run, "run_waiting")
        next(path.parent.glob("*-owner-*")).unlink()
        async with supervising(Scripted([ANSWER]), journal=path) as second:
            [taken] = await second.resume([WAITER])
            with pytest.raises(JournalError, match="taken this run over"):
                await run.send("Hello?")
            assert (await run.result()).reason == "journal_failed"
            assert (stale.requests, taken.history) == ([], ())


async def test_pruning_takes_ended_families_and_leaves_the_rest(path):
    async def main(ctx):
        child = await ctx.launch(AGENT, "x" * 200_000)
        await child.result()
        return child.id

    parent = await fill(path, agent=Agent("parent", main=main))
    async with supervising(Scripted([ANSWER]), journal=path) as sup:
        unfinished = await sup.launch(WAITER)
    cutoff, size = time.time(), path.stat().st_size
    newer = await fill(path)
    with closing(SqliteStore(path)) as store:
        family = {parent.id, (await parent.result()).output}
        assert set(store.prune(cutoff, dry_run=True)) == set(store.prune(cutoff)) == family
        assert {run.id for run in store.runs()} == {unfinished.id, newer.id}
    assert path.stat().st_size < size / 2


async def test_a_conversation_is_pruned_only_once_its_process_is_gone(path):
    async with (
        supervising(Scripted([ANSWER]), journal=path) as sup,
        sup.conversation("c", provider="p0") as chat,
    ):
        await until(chat, "run_started")
        for journal, pruned in [(path, []), (crash_image(path), ["c"])]:
            with closing(SqliteStore(journal)) as store:
                assert store.prune(time.time()) == pruned


async def test_a_subscriber_replays_from_any_seq_without_a_gap(path):
    async def main(ctx):
        for step in range(2500):
            await ctx.report_progress(str(step))

    async with Supervisor(journal=path) as sup:
        run = await sup.launch(Agent("a", main=main))
        async with run.subscribe(buffer=2) as slow:
            first = await anext(slow)
            await run.result()
            assert [first.seq, *[event.seq async for event in slow]] == list(range(1, 2503))
    async with Supervisor(journal=path) as sup:
        for after in (0, 499, 500, 2501, 2502, 9999):
            assert [e.seq for e in await read(sup.replay(run.id, after=after))] == list(
                range(after + 1, 2503)
            )
        assert [e.type for e in await read(sup.replay(run.id, "run_finished"))] == ["run_finished"]
        with pytest.raises(KeyError):
            await read(sup.replay("unknown"))
