"""Pruning by `retain`, while the journal is in use."""

import time
from contextlib import AsyncExitStack, closing

import anyio
import pytest

from supervisor import Agent
from supervisor._cli import retention
from supervisor._cli.hosting import hosting
from supervisor._config.loading import load_gateway
from supervisor._journal import pruning
from supervisor._journal.location import open_store
from supervisor.errors import ConfigError, JournalError
from supervisor.stop import Turns
from supervisor.testing import Scripted, call
from tests.journal.batches import batch, count, long, messages, write

pytestmark = pytest.mark.anyio
GATEWAY = '[gateway]\nupstream = "http://127.0.0.1:1"\n'


@pytest.fixture
def config(tmp_path):
    def load(text):
        (file := tmp_path / "gateway.toml").write_text(text)
        return load_gateway(str(file), {}, None)[0]

    return load


@pytest.fixture
def eager(monkeypatch):
    monkeypatch.setattr(retention, "_START_SECONDS", 0)
    monkeypatch.setattr(retention, "_LONGEST_INTERVAL", 0.02)


async def until(condition):
    with anyio.fail_after(60):
        while not condition():
            await anyio.sleep(0.02)


def age(store, days):
    store._query("UPDATE runs SET updated = updated - ?", days * 86400)


def ids(store):
    return sorted(run.id for run in store.runs())


def test_the_keys_are_read(config):
    assert (config(GATEWAY).retain, config(GATEWAY).transcripts) == (None, True)
    read = config('retain = "30d"\ntranscripts = false\n' + GATEWAY)
    assert (read.retain, read.transcripts) == (30 * 86400, False)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (GATEWAY + 'retain = "30d"', "gateway.retain: unknown key; put it at the top of the file"),
        (GATEWAY + "[policy]\ntranscripts = false", "policy.transcripts: unknown key; put it at the top"),
        ('[providers.a]\nkind = "openai"\nmodel = "m"\nretain = "1d"', "a.retain: .* at the top"),
        ('[journal]\nretain = "30d"', "journal: not a table; put journal, retain and transcripts at the top"),
        ("retain = 30\n" + GATEWAY, "retain: '30' is not an age; .* as in 30d"),
        ('retain = "0d"\n' + GATEWAY, "retain: it is under a second"),
    ],
)
def test_a_mistake_says_what_to_write(config, text, said):
    with pytest.raises(ConfigError, match=said):
        config(text)


async def test_two_processes_prune_only_what_is_old_and_over(config, path, store, capsys):
    store.write([batch(f"old{number}", *messages([long(number)])) for number in range(600)])
    write(store, "paused", *messages([long(0)]), status="paused")
    age(store, 31)
    write(store, "recent")
    hour = int(time.time() // 3600)
    for hours_ago in (1, 31 * 24):
        store.add_spend("p", hour - hours_ago, 1.0)
    retaining = config(f'journal = "{path}"\nretain = "30d"\n' + GATEWAY)
    async with AsyncExitStack() as stack:
        for _ in range(2):
            await stack.enter_async_context((await stack.enter_async_context(hosting(retaining))).supervisor)
        await until(lambda: count(store, "spend") == count(store, "texts") == 1)
    assert (ids(store), store.spend(0)) == (["paused", "recent"], [("p", hour - 1, 1.0)])
    assert capsys.readouterr().err == ""


@pytest.mark.usefixtures("eager")
async def test_a_run_goes_once_it_is_old_but_its_mark_and_its_spend_stay(config, path, store):
    async def look() -> str:
        return "Nothing."

    store.add_spend("p", int(time.time() // 3600) - 23, 1.0)
    async with hosting(config(f'journal = "{path}"\nretain = "1h"\n' + GATEWAY)) as hosted:
        hosted.supervisor.register_provider("p", Scripted([call("look")]))
        async with hosted.supervisor as sup:
            waiting = await sup.launch(Agent("b", main=lambda _: anyio.sleep_forever()))
            run = await sup.launch(Agent("a", provider="p", tools=[look], stop=Turns(8)), "Go")
            await run.result()
            store.mark(run.id, 1, "wrong")
            age(store, 1)
            await until(lambda: ids(store) == [waiting.id])
    [mark] = store.all_marks()
    assert (mark.run, bool(store.recording(mark)), count(store, "spend")) == (run.id, True, 1)


@pytest.mark.usefixtures("eager")
async def test_a_failure_is_one_warning_and_is_tried_again(config, path, store, monkeypatch, capsys):
    write(store, "old")
    age(store, 1)
    prune_in_steps, faults = pruning.Pruning.prune_in_steps, [JournalError("the disk is full")] * 2

    def failing(self, before):
        if faults:
            raise faults.pop()
        return prune_in_steps(self, before)

    monkeypatch.setattr(pruning.Pruning, "prune_in_steps", failing)
    async with hosting(config(f'journal = "{path}"\nretain = "1s"\n' + GATEWAY)) as hosted, hosted.supervisor:
        await until(lambda: not ids(store))
    [warning] = capsys.readouterr().err.splitlines()
    assert "retain: old runs could not be pruned" in warning
    assert "the disk is full" in warning


def test_a_step_ends_when_its_time_is_up(store, monkeypatch):
    monkeypatch.setattr(pruning, "_STEP_SECONDS", 0)
    store.write([batch(f"r{number}") for number in range(3)])
    assert [count(store, "runs") for step in store.prune_in_steps(time.time() + 60) if step] == [2, 1, 0]


def test_a_file_shrinks_and_loses_the_texts_that_a_killed_prune_left(tmp_path):
    with closing(open_store(tmp_path / "runs.db")) as store:
        write(store, "a", *messages(map(long, range(600))))
        store._query("DELETE FROM text_uses")
        [(full,)] = store._query("PRAGMA page_count")
        assert [*store.sweep_in_steps(), *store.shrink_in_steps()]
        assert (count(store, "texts"), store._query("PRAGMA freelist_count")) == (0, [(0,)])
        assert store._query("PRAGMA page_count")[0][0] < full / 2
