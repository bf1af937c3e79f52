"""The mechanism that takes an answer to a request for approval, which the commands share with the API."""

from contextlib import asynccontextmanager

import anyio
import pytest

from supervisor import Agent, tool
from supervisor._config.agents import AgentEntry
from supervisor._journal.records import Order
from supervisor._server.operations.controls import Controls
from supervisor.errors import UsageError
from supervisor.testing import Scripted, call
from tests.operations.kit import supervisor_of

pytestmark = pytest.mark.anyio


class Office:
    """A lead, whose clerk asks to drop a table."""

    def __init__(self, journal):
        self.journal, self.dropped = journal, []
        self.lead_model = Scripted([call("clerk", task="Tidy up"), "All done."])
        self.clerk_model = Scripted([call("drop", table="orders"), "Tidied."])

        async def drop(table: str) -> str:
            self.dropped.append(table)
            return "dropped"

        clerk = Agent("clerk", provider="p1", tools=[tool(drop, approval=True)])
        self.lead = Agent("lead", provider="p0", tools=[clerk])

    def process(self):
        return supervisor_of(self.journal, self.lead_model, self.clerk_model)

    @asynccontextmanager
    async def asking(self):
        async with self.process() as supervisor:
            run = await supervisor.launch(self.lead, "Have it tidied")
            async with run.subscribe("approval_requested") as requests:
                yield run, await anext(aiter(requests))

    async def give(self, supervisor, run, order, *, has_agent=False):
        stored, _ = await supervisor._commands.standing(run)
        agents = [AgentEntry(self.lead, None)] * has_agent
        return await Controls(supervisor, agents, None, None).give(stored, order)


@pytest.fixture
def office(tmp_path):
    return Office(tmp_path / "runs.db")


async def test_an_answer_to_a_child_reaches_the_process_that_has_its_launched_run(office):
    async with office.asking() as (run, request), supervisor_of(office.journal) as other:
        approval = Order("approve", call_id=request.call_id)
        assert await office.give(other, request.caller_run, approval)
        assert (await run.result()).status == "completed"
        assert await office.give(other, run.id, approval)
        with pytest.raises(UsageError, match="was already approved"):
            await office.give(other, run.id, Order("deny", call_id=request.call_id))
    assert office.dropped == ["orders"]


@pytest.mark.parametrize("paused", [False, True])
async def test_an_answer_is_stored_by_a_process_that_lacks_the_agent(office, paused):
    async with office.asking() as (run, request):
        if paused:
            run.pause()
    async with supervisor_of(office.journal) as other:
        assert await office.give(other, run.id, Order("deny", "We need it", call_id=request.call_id))
        stored, _ = await other._commands.standing(run.id)
    assert (stored.status, stored.head.approvals) == ("paused" if paused else "interrupted", 0)
    async with office.process() as supervisor:
        [run] = await supervisor.resume(office.lead, run=run.id)
        assert (await run.result()).status == "completed"
    assert office.dropped == []
    assert "We need it" in office.clerk_model.requests[-1].messages[-1].text


async def test_only_an_answer_that_is_taken_starts_an_interrupted_run(office):
    async with office.asking() as (run, request):
        pass
    async with office.process() as supervisor:
        with pytest.raises(UsageError, match=f"it waits for: {request.call_id}"):
            await office.give(supervisor, run.id, Order("approve", call_id="other"), has_agent=True)
        assert not supervisor._runtime.active
        await office.give(supervisor, run.id, Order("approve", call_id=request.call_id), has_agent=True)
        with anyio.fail_after(60):
            assert (await supervisor.get_run(run.id).result()).status == "completed"
    assert office.dropped == ["orders"]
