"""What a journal holds and guards, in either database."""

import time
from contextlib import closing

import pytest

from supervisor import Agent, JournalError, Supervisor, UsageError
from supervisor._journal.changes import Batch
from supervisor._journal.codec import encode
from supervisor._journal.location import open_store
from supervisor._journal.records import whole_history
from supervisor._journal.store import Head
from supervisor.providers import OpenAI
from supervisor.testing import Scripted, call
from tests.journal.kit import AGENT, WAITER, crash_image, fill, reading, seem_dead, stored_bytes, until
from tests.runtime.kit import ANSWER, LOOPING, read, supervising

pytestmark = pytest.mark.anyio


async def test_it_holds_turns_events_and_quarantined_text(path):
    run = await fill(path, LOOPING, ANSWER)
    with reading(path) as store:
        assert tuple(whole_history(store, run.id)) == run.history
        assert len(store.events(run.id, 0, 100)) == len(await read(run.subscribe()))
        assert b"found her at last" in store.records(run.id, "quarantine")[0][1]
        assert (store.run(run.id).head.status, store.run(run.id).owned) == ("completed", False)


async def test_a_key_is_not_stored_even_when_a_tool_prints_it(path):
    key = "sk-test-4f9a8b7c6d"

    def environment() -> str:
        return f"KEY={key} HOME=here"

    async with supervising(Scripted([call("environment"), f"The key is {key}."]), journal=path) as sup:
        sup.register_provider("other", OpenAI("m", base_url="http://127.0.0.1:9/v1", api_key=key))
        await (await sup.launch(Agent("a", provider="p0", tools=[environment]), "Look.")).result()
    assert key.encode() not in stored_bytes(path)
    assert b"KEY=[hidden] HOME=here" in stored_bytes(path)


async def test_a_lone_surrogate_is_kept(path):
    run = await fill(path, task="half \ud83d of a pair")
    with reading(path) as store:
        assert whole_history(store, run.id)[0].text == "half \ud83d of a pair"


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
        await seem_dead(first, path)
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
    cutoff, size = time.time(), len(stored_bytes(path))
    newer = await fill(path)
    with closing(open_store(path)) as store:
        family = {parent.id, (await parent.result()).output}
        assert set(store.prune(cutoff, dry_run=True)) == set(store.prune(cutoff)) == family
        assert {run.id for run in store.runs()} == {unfinished.id, newer.id}
    assert len(stored_bytes(path)) < size / 2


async def test_a_conversation_is_pruned_only_once_its_process_is_gone(path):
    async with (
        supervising(Scripted([ANSWER]), journal=path) as sup,
        sup.conversation("c", provider="p0") as chat,
    ):
        await until(chat, "run_started")
        for journal, pruned in [(path, []), (crash_image(path), ["c"])]:
            with closing(open_store(journal)) as store:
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


def batch(run, version, parent=None, parent_version=0):
    return Batch(run, version, encode(Head("a\0", "running", parent)), b"{}", parent_version=parent_version)


def test_a_ticket_takes_a_whole_family_from_a_live_owner(path):
    with closing(open_store(path)) as frozen, closing(open_store(path)) as heir:
        assert (
            frozen.write([batch("root", 0), batch("child", 0, "root", 1), batch("leaf", 0, "child", 1)])
            == set()
        )
        assert heir.claim("root", ticket=2.0)[0].owned
        late = [
            batch("root", 1),
            batch("child", 1, "root"),
            batch("leaf", 1, "child"),
            batch("new", 0, "root", 1),
        ]
        assert frozen.write([*late, batch("other", 0)]) == {"root", "child", "leaf", "new"}
        with pytest.raises(UsageError, match="another worker since"):
            frozen.claim("root", ticket=1.0)
        with pytest.raises(UsageError, match="another process has its parent"):
            frozen.claim("child")
        assert heir.claim("child")[0].owned


def test_an_order_waits_for_an_owner_that_answers_it(path):
    with closing(open_store(path)) as first, closing(open_store(path)) as second:
        first.write([batch("run", 0)])
        numbers = [
            second.order("run", body, seconds) for body, seconds in ((b"1", 60), (b"old", -1), (b"2", 60))
        ]
        assert (first.ordered(), second.ordered(), second.take_orders("run")) == (["run"], [], [])
        assert first.take_orders("run") == [(numbers[0], b"1"), (numbers[2], b"2")]
        first.answer(numbers[0], b"null")
        second.claim("run", ticket=1.0)
        assert (first.take_orders("run"), second.take_orders("run")) == ([], [(numbers[2], b"2")])
        assert [second.collect(number) for number in numbers] == [b"null", None, None]
        assert [second.withdraw(number) for number in numbers] == [False, True, False]
