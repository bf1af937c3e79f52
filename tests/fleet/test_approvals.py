"""Approval and delegation on a fleet, whose workers come and go."""

import pytest

from supervisor import Agent, ConfigError, UsageError, tool
from supervisor._agents import commands
from supervisor.testing import Scripted, call
from tests.fleet.test_fleet import site
from tests.journal.kit import reading, until
from tests.operations.kit import ANSWER

__all__ = ["site"]
pytestmark = [pytest.mark.anyio, pytest.mark.fleet]


class Bank:
    def __init__(self):
        self.paid = []
        self.clerk = Agent("clerk", provider="p0", tools=[tool(self.pay, approval=True)])

    def pay(self, amount: int) -> str:
        self.paid.append(amount)
        return "Paid."


async def test_one_call_is_denied_and_the_next_approved(site):
    bank, model = Bank(), Scripted([call("pay", amount=900), call("pay", amount=9), ANSWER])
    async with site.worker(bank.clerk, model):
        run = await site.fleet.submit("clerk", "Pay the bill")
        first = await until(run, "approval_requested")
        assert await run.approvals() == (first,)
        await run.deny(first.call_id, "Too much")
        second = await until(run, "approval_requested", 2)
        with pytest.raises(UsageError, match="already denied"):
            await run.approve(first.call_id)
        await run.approve(second.call_id)
        assert ((await run.result()).output, bank.paid, await run.approvals()) == (ANSWER, [9], ())
    assert "Too much" in model.requests[1].messages[-1].text


@pytest.mark.parametrize("answered", ["with no worker", "on the next worker"])
async def test_a_childs_request_outlasts_a_hand_over(site, monkeypatch, answered):
    bank = Bank()
    lead = Agent("lead", provider="p1", tools=[bank.clerk])
    async with site.worker(lead, Scripted([call("pay", amount=9)]), Scripted([call("clerk", task="Pay it")])):
        request = await until(run := await site.fleet.submit(lead, "Settle up"), "approval_requested")
    assert (await run.approvals(), request.caller) == ((request,), "clerk")
    if answered == "with no worker":
        monkeypatch.setattr(commands, "ANSWER_SECONDS", 0.1)
        await run.approve(request.call_id)
    async with site.worker(lead, Scripted(["It is paid."]), model := Scripted([ANSWER])):
        if answered == "on the next worker":
            await until(run, "run_restarted")
            await run.approve(request.call_id)
        assert ((await run.result()).output, bank.paid) == (ANSWER, [9])
        await run.approve(request.call_id)
    assert model.requests[0].messages[-1].text == "It is paid."
    with reading(site.journal) as store:
        assert [each.status for each in store.runs()] == ["completed"] * 2


async def test_an_answer_to_nothing_does_not_wait_for_a_request(site):
    run = await site.fleet.submit("clerk", "Pay the bill")
    with pytest.raises(UsageError, match="has not asked"):
        await run.approve("call_0")
    with pytest.raises(ConfigError, match="call_id"):
        await run.approve(None)
    with pytest.raises(ConfigError, match="reason"):
        await run.deny("call_0", 7)
    with reading(site.journal) as store:
        assert store.unanswered(run.id) == []
