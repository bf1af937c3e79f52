"""The Python API of a fleet, with its workers in this process."""

import secrets
import time
from contextlib import asynccontextmanager
from dataclasses import dataclass

import anyio
import pytest
from temporalio.client import Client

from supervisor import Agent, ConfigError, Supervisor, SupervisorError, UsageError
from supervisor._agents import commands
from supervisor._journal import records
from supervisor._server.operations.controls import Controls
from supervisor.temporal import Fleet, _hosting
from supervisor.testing import Reply, Scripted, call
from tests.fleet import temporal
from tests.fleet.postgres import free_port
from tests.journal.kit import reading, until
from tests.operations.kit import ANSWER, Stepper, fixer, stuck, supervisor_of
from tests.runtime.kit import read

pytestmark = [pytest.mark.anyio, pytest.mark.fleet]
WRITER = Agent("writer", provider="p0")


@dataclass
class Order:
    item: str
    count: int


class Site:
    def __init__(self, journal, client):
        self.journal, self.client, self.queue = journal, client, secrets.token_hex(4)

    def fleet_of(self, supervisor):
        return Fleet(supervisor, self.client, task_queue=self.queue, takeover_seconds=2)

    @asynccontextmanager
    async def worker(self, agents, *providers):
        async with supervisor_of(self.journal, *providers) as supervisor, anyio.create_task_group() as tasks:
            tasks.start_soon(self.fleet_of(supervisor).work, agents)
            with anyio.fail_after(60):
                yield supervisor
            tasks.cancel_scope.cancel()


@pytest.fixture
async def site(database, temporal_address):
    site = Site(database, await Client.connect(temporal_address))
    async with Supervisor(journal=database) as supervisor:
        site.fleet = site.fleet_of(supervisor)
        yield site


async def test_only_ids_pass_through_temporal(site):
    async def main(ctx):
        await ctx.answer("secret " + ctx.task.item)
        return Order((await ctx.receive(Order)).item + ctx.task.item, 2)

    huge = "secret" * 500_000
    async with site.worker(Agent("buyer", provider="p0", main=main), Scripted(["A secret answer."])):
        run = await site.fleet.submit("buyer", Order(huge, 1))
        await (await site.fleet.get_run(run.id)).send(Order("secret", 1))
        assert (await run.result()).output == Order("secret" + huge, 2)
        workflow = site.client.get_workflow_handle(run.id)
        assert await workflow.result() == "completed"
    history = b"".join(event.SerializeToString() for event in (await workflow.fetch_history()).events)
    assert (run.id.encode() in history, b"secret" in history, len(history) < 10_000) == (True, False, True)


async def test_orders_reach_a_run_and_wait_for_its_next_worker(site, monkeypatch):
    stepper, big = Stepper(), Scripted([ANSWER])
    agent = Agent("worker", provider="p0", tools=[stepper.step])
    async with site.worker(agent, Scripted([call("step")]), big):
        run = await site.fleet.submit(agent, "Work")
        await stepper.began.get()
        await run.pause()
        stepper.let_through()
        await until(run, "tool_finished")
    monkeypatch.setattr(commands, "ANSWER_SECONDS", 0.1)
    await run.escalate()
    await run.steer("Look under the porch")
    await run.unpause()
    async with site.worker(agent, Scripted(["Unused."]), big):
        assert (await run.result()).output == ANSWER
    assert [m.text for m in big.requests[0].messages if m.role != "assistant"] == [
        "Work",
        "stepped",
        "Look under the porch",
    ]
    assert [event.type for event in await read(run.subscribe(after=4))] == [
        "run_suspended", "run_restarted", "escalated", "run_continued", "turn_committed", "run_finished",
    ]  # fmt: skip


async def test_a_message_reopens_a_halted_run_on_any_worker(site):
    async with site.worker(fixer(), stuck()), site.fleet.subscribe("loop_detected") as everyone:
        run = await site.fleet.submit("fixer", "Fix it")
        assert ((await anext(everyone)).run, (await run.result()).status) == (run.id, "halted")
    async with site.worker(fixer(), Scripted([ANSWER])):
        with pytest.raises(UsageError, match="give a message"):
            await run.unpause()
        await run.send("Install yaml")
        assert (await run.result()).output == ANSWER
        with pytest.raises(UsageError, match="has completed"):
            await run.send("More")


@pytest.mark.parametrize("by", ["us", "temporal"])
async def test_cancelling(site, by):
    async with site.worker(WRITER, Scripted([Reply(fail_at=0)])):
        await until(run := await site.fleet.submit(WRITER, "Write"), "run_started")
        await (run if by == "us" else site.client.get_workflow_handle(run.id)).cancel()
        assert (await run.result()).status == "cancelled"


async def test_a_queued_run_is_cancelled_with_no_worker_and_can_be_continued(site):
    run = await site.fleet.submit(WRITER, "Write")
    await run.cancel()
    assert (await run.result()).status == "cancelled"
    async with site.worker(WRITER, model := Scripted([ANSWER])):
        assert (await site.client.get_workflow_handle(run.id).result(), model.requests) == ("cancelled", [])
        await run.unpause()
        assert (await run.result()).output == ANSWER


async def test_a_message_that_still_waits_does_not_undo_a_later_cancel(site, monkeypatch):
    monkeypatch.setattr(commands, "ANSWER_SECONDS", 0.1)
    run = await site.fleet.submit(WRITER, "Write")
    await run.send("About the dog")
    await run.cancel()
    async with site.worker(WRITER, model := Scripted([ANSWER])):
        assert (await site.client.get_workflow_handle(run.id).result(), model.requests) == ("cancelled", [])


async def test_the_api_cancels_a_cancelled_run_that_is_about_to_be_continued(site, monkeypatch):
    monkeypatch.setattr(commands, "ANSWER_SECONDS", 0.1)
    run = await site.fleet.submit(WRITER, "Write")
    await run.cancel()
    await run.unpause()
    with reading(site.journal) as store:
        await Controls(site.fleet._supervisor, (), site.fleet, None).give(
            store.run(run.id), records.Order("cancel")
        )
    async with site.worker(WRITER, model := Scripted([ANSWER])):
        assert (await site.client.get_workflow_handle(run.id).result(), model.requests) == ("cancelled", [])


async def test_every_order_that_waits_behind_a_cancel_is_carried_out(site, monkeypatch):
    async with site.worker(WRITER, Scripted([Reply(fail_at=0)])):
        await until(run := await site.fleet.submit(WRITER, "Write"), "run_started")
    monkeypatch.setattr(commands, "ANSWER_SECONDS", 0.1)
    for _ in range(3):
        await run.cancel()
        await run.unpause()
    async with site.worker(WRITER, Scripted([ANSWER])):
        assert await site.client.get_workflow_handle(run.id).result() == "completed"


async def test_a_cancel_is_kept_until_the_run_has_stopped(site, monkeypatch):
    began, tidied = anyio.Event(), anyio.Event()

    async def main(ctx):
        with anyio.CancelScope(shield=True):
            began.set()
            await tidied.wait()

    monkeypatch.setattr(commands, "ANSWER_SECONDS", 1.0)
    monkeypatch.setattr(commands, "_CANCEL_SECONDS", 0.05)
    async with site.worker(Agent("slow", main=main)):
        run = await site.fleet.submit("slow")
        await began.wait()
        await run.cancel()
        with reading(site.journal) as store:
            kept = len(store.unanswered(run.id))
            tidied.set()
            assert await site.client.get_workflow_handle(run.id).result() == "cancelled"
            assert (kept, store.unanswered(run.id)) == (1, [])


@pytest.mark.parametrize("started", [False, True])
async def test_a_run_whose_agent_no_worker_has_can_be_cancelled(site, started):
    run = await site.fleet.submit(WRITER, "Write")
    if started:
        async with site.worker(WRITER, Scripted([Reply(fail_at=0)])):
            await until(run, "run_started")
    else:
        await run.cancel()
    async with site.worker(fixer(), Scripted([ANSWER])):
        await run.cancel()
        assert await site.client.get_workflow_handle(run.id).result() == "cancelled"
    async with site.worker(WRITER, Scripted([ANSWER])):
        await run.unpause()
        assert (await run.result()).output == ANSWER


async def test_the_workflow_of_a_pruned_run_ends(site, monkeypatch):
    monkeypatch.setattr(_hosting, "ATTEMPTS_TO_FIND", 2)
    run = await site.fleet.submit(WRITER, "Write")
    await run.cancel()
    assert await site.fleet._journal.call(lambda store: store.prune(2**40)) == [run.id]
    async with site.worker(WRITER, Scripted([ANSWER])):
        assert await site.client.get_workflow_handle(run.id).result() == "missing"


async def test_a_run_that_no_worker_can_start_fails_with_the_cause(site, monkeypatch):
    monkeypatch.setattr(_hosting, "ATTEMPTS_TO_START", 2)
    async with site.worker(WRITER, Scripted([ANSWER])):
        runs = await site.fleet.submit("writr", "Write"), await site.fleet.submit("writer")
        unknown, taskless = [await run.result() for run in runs]
    assert (unknown.status, unknown.detail) == ("failed", "the worker has no agent 'writr'")
    assert (taskless.status, "needs a task" in taskless.detail) == ("failed", True)


async def test_a_worker_that_is_given_its_own_run_again_runs_it_once(site):
    ran = []

    async def hog() -> str:
        ran.append(None)
        time.sleep(4)  # No heartbeat can be sent.
        return "Done at last."

    async with site.worker(
        Agent("a", provider="p0", tools=[hog]), Scripted([call("hog"), ANSWER], chunk_seconds=0.2)
    ):
        run = await site.fleet.submit("a", "Work")
        assert (await run.result()).output == ANSWER
    assert (len(ran), len(await read(run.subscribe("run_restarted")))) == (1, 1)


async def test_submitting_without_temporal_leaves_no_run_waiting(database):
    async with Supervisor(journal=database) as supervisor:
        fleet = Fleet(supervisor, await Client.connect(f"127.0.0.1:{free_port()}", lazy=True))
        with pytest.raises(SupervisorError, match="Temporal did not take"):
            await fleet.submit("writer", "Write")
        assert await supervisor._runtime.journal.call(lambda store: store.counts()) == {"failed": 1}


async def test_a_fleet_cannot_share_a_file(site, tmp_path):
    async with Supervisor(journal=tmp_path / "runs.db") as supervisor:
        with pytest.raises(ConfigError, match="postgresql://"):
            site.fleet_of(supervisor)


async def test_a_run_that_temporal_has_forgotten_can_be_continued(site):
    with temporal.running() as address:
        forgetful = Fleet(site.fleet._supervisor, await Client.connect(address), task_queue=site.queue)
        run = await site.fleet.get_run((await forgetful.submit(WRITER, "Write")).id)
    async with site.worker(WRITER, Scripted([ANSWER])):
        await run.unpause()
        assert (await run.result()).output == ANSWER
