"""Approval and delegation on a fleet, whose workers come and go."""

import pytest

from supervisor import Agent, UsageError, tool
from supervisor.testing import Scripted, call
from tests.fleet.test_fleet import site  # noqa: F401
from tests.journal.kit import until
from tests.operations.kit import ANSWER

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
