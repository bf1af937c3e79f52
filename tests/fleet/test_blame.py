"""Which losses count against a run, and which runs a worker tries together.

A review of a run that a worker still has finds what it would if that worker had just died.
"""

from contextlib import ExitStack, closing

import anyio
import pytest
from temporalio.client import Client

from supervisor import Agent
from supervisor._journal import postgres as postgres_store
from supervisor._journal.location import open_store
from supervisor._journal.postgres_stays import Stay
from supervisor.temporal import _crashes
from supervisor.temporal._crashes import CRASHES_TO_FAIL, Heartbeat, Record, review
from supervisor.temporal._trials import Trials
from supervisor.testing import Reply, Scripted, call
from tests.fleet import postgres
from tests.fleet.test_approvals import Bank
from tests.fleet.test_fleet import WRITER, Site, site
from tests.fleet.test_workers import eventually
from tests.journal.kit import reading, until
from tests.operations.kit import ANSWER, Stepper

__all__ = ["site"]
pytestmark = [pytest.mark.anyio, pytest.mark.fleet]
LATER = 2**62
STALL = Reply(fail_at=0)


def losses_if_it_died(site, run):
    with closing(open_store(site.journal)) as store:
        return len(review(store, store.run(run.id), LATER, Heartbeat(), custom=False).losses)


def stays(site, run):
    with reading(site.journal) as store:
        return store.stays(run.id, LATER)


async def test_a_loss_counts_during_a_call_and_not_while_the_model_is_asked_again(site):
    stepper = Stepper()
    agent = Agent("worker", provider="p0", tools=[stepper.step])
    async with site.worker(agent, Scripted([call("step"), STALL, call("step")])):
        asking = await site.fleet.submit(agent, "Work")
        await stepper.began.get()
        stepper.let_through()
        await until(asking, "tool_finished")
        assert losses_if_it_died(site, asking) == 0
    async with site.worker(agent, Scripted([call("step")])):
        await stepper.began.get()
        assert losses_if_it_died(site, asking) == 1


async def test_a_run_that_waits_for_its_childs_approval_has_no_loss(site):
    lead = Agent("lead", provider="p1", tools=[Bank().clerk])
    models = Scripted([call("pay", amount=9)]), Scripted([call("clerk", task="Pay it")])
    async with site.worker(lead, *models):
        await until(run := await site.fleet.submit(lead, "Settle up"), "run_waiting")
    async with site.worker(lead, *models):  # Here it makes no progress, so only its waiting can spare it.
        await until(run, "run_waiting", 2)
        assert (len(stays(site, run)), losses_if_it_died(site, run)) == (1, 0)


@pytest.mark.parametrize("caller", ["code", "model"])
async def test_a_loss_counts_during_a_call_although_the_run_waits_for_a_message(site, caller):
    async def main(ctx):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(ctx.receive)
            await (ctx.call("step") if caller == "code" else ctx.answer("Work"))

    stepper = Stepper()
    agent = Agent("worker", provider="p0", tools=[stepper.step], main=main)
    async with site.worker(agent, Scripted([call("step"), ANSWER])):
        run = await site.fleet.submit(agent)
        await stepper.began.get()
        await until(run, "run_waiting")
        assert losses_if_it_died(site, run) == 1


async def test_a_hand_over_is_no_loss(site):
    async with site.worker(WRITER, Scripted([STALL])):
        await until(run := await site.fleet.submit(WRITER, "Write"), "run_started")
        assert len(stays(site, run)) == 1
    assert stays(site, run) == []


async def test_a_long_stay_clears_a_run_and_its_own_end_is_no_loss(site, monkeypatch):
    monkeypatch.setattr(_crashes, "WATCH_SECONDS", 0.1)
    run = await site.fleet.submit(WRITER, "Write")
    with closing(open_store(site.journal)) as store:
        store.begin_stay(run.id, 1, turns=0, group=0, alone=False)
        store.update_stay(run.id, loss(key=1))
    async with site.worker(WRITER, Scripted([STALL])):
        await until(run, "run_started")
        await eventually(lambda: not stays(site, run))
        assert losses_if_it_died(site, run) == 0


async def test_an_outage_of_the_database_is_no_loss(temporal_address, monkeypatch, caplog):
    monkeypatch.setattr(postgres_store, "OUTAGE_SECONDS", 0.1)
    stepper = Stepper()
    agent = Agent("worker", provider="p0", tools=[stepper.step])
    with postgres.running(fsync="off") as database:
        site = Site(database.url, await Client.connect(temporal_address))
        async with site.worker(agent, Scripted([call("step"), STALL])) as worker:
            run = await site.fleet_of(worker).submit(agent, "Work")
            await stepper.began.get()
            await anyio.to_thread.run_sync(database.crash)
            stepper.let_through()
            await eventually(lambda: "could not go on" in caplog.text)
            await anyio.to_thread.run_sync(database.start)
            await until(run, "run_restarted")
            assert [stay.lasted for stay in stays(site, run)] == [None]


async def test_a_suspect_has_the_worker_to_itself_and_then_all_go_on(site):
    released, at_work, company = anyio.Event(), set(), []

    async def main(ctx):
        company.append((ctx.task, sorted(at_work)))
        at_work.add(ctx.task)
        try:
            await released.wait()
        finally:
            at_work.remove(ctx.task)
        return ANSWER

    async with site.worker(Agent("a", main=main)):
        await until(suspect := await site.fleet.submit("a", "suspect"), "run_started")
        await suspect.cancel()
        with closing(open_store(site.journal)) as store:
            await eventually(lambda: not stays(site, suspect))
            for key in (1, 2, 3):
                store.begin_stay(suspect.id, key, turns=0, group=1, alone=False)
                store.update_stay(suspect.id, loss(key=key, group=1))
        await until(other := await site.fleet.submit("a", "other"), "run_started")
        await suspect.unpause()
        await eventually(lambda: len(company) == 4)
        released.set()
        assert [(await run.result()).output for run in (suspect, other)] == [ANSWER] * 2
    assert company[2:] == [("suspect", []), ("other", ["suspect"])]


def loss(key=0, **fields):
    return Stay(key=key, worker="", began=0, turns=0, lasted=0, **fields)


@pytest.mark.parametrize(("runs", "poisons"), [(2, {1}), (5, {0, 4}), (1000, {999}), (1000, {3, 400, 401})])
async def test_of_runs_that_share_every_crash_only_the_guilty_fail(runs, poisons):
    losses, failed, crashes, rounds = {run: [] for run in range(runs)}, set(), 0, 0
    while poisons - failed:
        trials = Trials()
        with ExitStack() as worker:
            stays_of = {run: worker.enter_context(ExitStack()) for run in losses}
            seats = {
                run: stays_of[run].enter_context(trials.seat(Record(lost, 0), lambda: None))
                for run, lost in sorted(losses.items(), key=lambda each: Record(each[1], 0).group != 1)
            }
            while not any(seats[run].admitted.is_set() for run in poisons - failed):
                rounds += 1
                for run in [run for run, seat in seats.items() if seat.admitted.is_set()]:
                    losses[run] = []
                    del seats[run]
                    stays_of[run].close()
            crashes += 1
            for run, seat in seats.items():
                if seat.admitted.is_set():
                    losses[run].append(loss(group=seat.group, alone=seat.alone))
        for run in [run for run, lost in losses.items() if Record(lost, 0).crashes >= CRASHES_TO_FAIL]:
            failed.add(run)
            del losses[run]
    assert (failed, crashes <= 12 * len(poisons), rounds <= 40 * len(poisons)) == (poisons, True, True)
