"""Temporal's own cancel, of a run that no worker holds."""

from pathlib import Path

import anyio
import pytest
from temporalio.client import WorkflowExecutionStatus, WorkflowFailureError, WorkflowHistory
from temporalio.worker import Replayer

from supervisor import Agent
from supervisor._agents import commands
from supervisor.temporal._workflow import RunWorkflow
from supervisor.testing import Scripted, call
from tests.fleet.test_approvals import Bank
from tests.fleet.test_fleet import WRITER, site
from tests.journal.kit import reading, until
from tests.operations.kit import ANSWER, fixer

__all__ = ["site"]
pytestmark = [pytest.mark.anyio, pytest.mark.fleet]


async def end_of(workflow):
    with pytest.raises(WorkflowFailureError), anyio.fail_after(30):
        await workflow.result()
    await Replayer(workflows=[RunWorkflow]).replay_workflow(await workflow.fetch_history())
    return (await workflow.describe()).status


async def test_a_queued_run_is_cancelled_whatever_orders_wait_and_can_be_continued(site, monkeypatch):
    run = await site.fleet.submit(WRITER, "Write")
    with monkeypatch.context() as patch:
        patch.setattr(commands, "ANSWER_SECONDS", 0.1)
        await run.send("About the dog")
    await (workflow := site.client.get_workflow_handle(run.id)).cancel()
    async with site.worker(WRITER, model := Scripted([ANSWER])):
        assert await end_of(workflow) == WorkflowExecutionStatus.CANCELED
        with reading(site.journal) as store:
            assert (store.run(run.id).status, model.requests) == ("cancelled", [])
        await run.unpause()
        assert (await run.result()).output == ANSWER


@pytest.mark.parametrize("has_agent", [True, False])
async def test_a_run_between_attempts_is_cancelled_with_its_child_and_its_request(site, has_agent):
    bank = Bank()
    lead = Agent("lead", provider="p1", tools=[bank.clerk])
    models = Scripted([call("pay", amount=9)]), Scripted([call("clerk", task="Pay the bill")])
    async with site.worker(lead, *models):
        await until(run := await site.fleet.submit(lead, "Settle up"), "approval_requested")
    await (workflow := site.client.get_workflow_handle(run.id)).cancel()
    async with site.worker(lead if has_agent else fixer(), *models):
        assert await end_of(workflow) == WorkflowExecutionStatus.CANCELED
    with reading(site.journal) as store:
        assert [(each.status, each.head.approvals) for each in store.runs()] == [("cancelled", 0)] * 2
    assert (await until(run, "approval_decided")).outcome == "withdrawn"
    assert (await run.approvals(), bank.paid) == ((), [])


@pytest.mark.parametrize(
    "file", sorted(Path(__file__).with_name("histories").glob("*.json")), ids=lambda f: f.stem
)
async def test_the_workflows_of_the_last_release_replay(file):
    history = WorkflowHistory.from_json(file.stem, file.read_text())
    await Replayer(workflows=[RunWorkflow]).replay_workflow(history)
