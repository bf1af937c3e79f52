"""Faults that the simulation has found, each in its smallest form."""

import asyncio
from contextlib import closing
from unittest import mock

import anyio
import pytest

from supervisor import Agent, JournalError, ProviderError
from supervisor._journal.codec import decode
from supervisor._journal.records import State, whole_history
from supervisor._journal.sqlite import SqliteStore
from supervisor.stop import Mentions, Time, Turns
from supervisor.testing import Scripted, call
from tests.runtime.kit import ANSWER, LOOPING, read, sent, supervising, virtual_time_loop

pytestmark = pytest.mark.anyio

BUSY = ProviderError("rate_limit", "slow down", retry_after=5)
AGENT = Agent("a", provider="p0")


@pytest.fixture
def anyio_backend():
    return "asyncio", {"loop_factory": virtual_time_loop}


async def test_a_pause_during_a_backoff_holds_the_retry_and_is_no_outage():
    model = Scripted([BUSY, ANSWER])
    async with supervising(model) as sup:
        run = await sup.launch(AGENT, "Work.")
        await anyio.sleep(1)
        run.pause()
        await anyio.sleep(3600)
        assert len(model.requests) == 1
        run.unpause()
        assert (await run.result()).output == ANSWER


async def test_a_steer_during_a_backoff_goes_with_the_retry():
    model = Scripted([BUSY, ANSWER])
    async with supervising(model) as sup:
        run = await sup.launch(AGENT, "Work.")
        await anyio.sleep(1)
        await run.steer("Mind the gap.")
        await run.result()
    assert "Mind the gap." in sent(model.requests[1])


async def test_a_parent_that_has_said_its_closing_words_still_bounds_its_child():
    async def look(page: int) -> str:
        return str(7**page)

    async def main(ctx):
        await ctx.answer()
        child = await ctx.launch(Agent("child", provider="p0", tools=[look]), "Read on.")
        return (await child.result()).reason

    model = Scripted(["DONE", *(call("look", page=page) for page in range(20, 40)), ANSWER])
    async with supervising(model) as sup:
        run = await sup.launch(Agent("a", provider="p0", main=main, stop=Mentions("DONE") | Turns(3)), "Go.")
        result = await run.result()
    assert (result.status, result.output, len(model.requests)) == ("completed", "max_turns", 3)


def test_a_note_is_in_the_stored_history_before_it_is_sent(tmp_path):
    stored = []

    def look_in_the_journal(_):
        with closing(SqliteStore(tmp_path / "runs.db", read_only=True)) as store:
            stored.extend(whole_history(store, store.runs()[0].id))
        return ANSWER

    async def main():
        async with supervising(model, journal=tmp_path / "runs.db") as sup:
            await (await sup.launch(AGENT, "Work.")).result()

    model = Scripted([LOOPING, look_in_the_journal])
    anyio.run(main)
    assert len(stored[-1].parts) == 2
    assert tuple(stored) == model.requests[1].messages


def test_after_the_journal_fails_only_the_end_is_published(tmp_path):
    async def agent(ctx):
        await ctx.checkpoint(0)
        try:
            with mock.patch.object(SqliteStore, "write", side_effect=JournalError("the disk is full")):
                await ctx.checkpoint(1)
        finally:
            ctx.run.pause()

    async def main():
        async with supervising(journal=tmp_path / "runs.db") as sup:
            return await read((await sup.launch(Agent("a", main=agent))).subscribe())

    assert [(event.seq, event.type) for event in anyio.run(main)] == [(1, "run_started"), (2, "run_finished")]


def test_a_childs_turn_and_its_parents_budget_are_stored_together(tmp_path):
    counts = []

    async def look() -> str:
        with closing(SqliteStore(tmp_path / "runs.db", read_only=True)) as store:
            (state,) = store._query("SELECT state FROM runs WHERE parent IS NULL")
        counts.append(decode(state[0], State).budget.turns)
        return "Nothing."

    async def agent(ctx):
        await (await ctx.launch(Agent("child", provider="p0", tools=[look]), "Look.")).result()

    async def main():
        async with supervising(Scripted([call("look"), ANSWER]), journal=tmp_path / "runs.db") as sup:
            await (await sup.launch(Agent("a", main=agent))).result()

    with mock.patch("supervisor._journal.journal._LAZY_SECONDS", 3600):
        anyio.run(main)
    assert counts == [1]


def test_timers_tell_the_time_outside_a_task(tmp_path):
    """Where sniffio is installed, anyio knows the event loop only from within a task or `anyio.run`."""

    def sniff():
        return "asyncio" if asyncio.current_task() else None

    async def main():
        asyncio.get_running_loop().set_exception_handler(lambda _, context: errors.append(context))
        async with supervising(journal=tmp_path / "runs.db") as sup:
            agent = Agent("a", main=lambda _: anyio.sleep(10), stop=Time(0.05))
            return await (await sup.launch(agent)).result()

    errors = []
    with mock.patch("anyio._core._eventloop.current_async_library", sniff):
        assert (asyncio.run(main()).reason, errors) == ("max_time", [])
