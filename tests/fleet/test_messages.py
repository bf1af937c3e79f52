"""What the journal says of an operator's message to a run that moves between workers."""

import pytest

from supervisor import Agent
from supervisor._agents import commands
from supervisor._journal.records import Order
from supervisor._server.operations.controls import Controls
from supervisor._views.runs import run_page
from supervisor.testing import Scripted, call
from tests.fleet.test_fleet import site
from tests.journal.kit import reading, until
from tests.operations.kit import ANSWER, Stepper

__all__ = ["site"]
pytestmark = [pytest.mark.anyio, pytest.mark.fleet]


async def test_a_message_is_read_on_the_next_worker(site, monkeypatch):
    def states():
        sent = run_page(store, store.run(run.id), None, 1)["sent"]
        return [(each["text"], each["state"]) for each in sent]

    stepper, controls = Stepper(), Controls(site.fleet._supervisor, (), site.fleet, None)
    agent = Agent("worker", provider="p0", tools=[stepper.step])
    with reading(site.journal) as store:
        async with site.worker(agent, Scripted([call("step")])):
            run = await site.fleet.submit(agent, "Work")
            await stepper.began.get()
            await run.pause()
            stepper.let_through()
            await until(run, "tool_finished")
            assert await controls.give(store.run(run.id), Order("message", "One"))
        assert states() == [("One", "queued")]
        monkeypatch.setattr(commands, "ANSWER_SECONDS", 0.1)
        assert not await controls.give(store.run(run.id), Order("message", "Two"))
        assert states() == [("One", "queued"), ("Two", "queued")]
        await run.unpause()
        async with site.worker(agent, Scripted([ANSWER])):
            await run.result()
        assert states() == [("One", "read"), ("Two", "read")]
