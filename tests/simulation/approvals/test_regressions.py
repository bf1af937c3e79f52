"""Faults in approvals that need a crash at one exact write, each in its smallest form."""

from unittest import mock

import anyio
import pytest

from supervisor import Agent, tool
from supervisor.testing import Reply, Scripted, call
from tests.journal.kit import crash_image, types, until
from tests.runtime.kit import ANSWER, sent, supervising

pytestmark = pytest.mark.anyio


@tool(approval=True)
async def pay() -> str:
    return "Paid."


async def test_a_childs_denied_call_is_stored_with_the_end_of_its_request(tmp_path):
    """The request is a record of the launched run's, and the call's result is one of the child's."""
    began = anyio.Event()

    async def wait() -> None:
        began.set()
        await anyio.sleep_forever()

    agent = Agent("lead", provider="p0", tools=[Agent("clerk", provider="p1", tools=[pay, wait])])
    scripts = Scripted([call("clerk", task="Pay.")]), Scripted([Reply(calls=[call("pay"), call("wait")])])
    async with supervising(*scripts, journal=tmp_path / "runs.db", shutdown_seconds=0) as sup:
        run = await sup.launch(agent, "Settle up.")
        request = await until(run, "approval_requested")
        await began.wait()
        with mock.patch("supervisor._journal.journal._LAZY_SECONDS", 3600):
            await run.deny(request.call_id, "Too dear.")
            await run.send("Tick.", background=True)  # which writes the launched run alone
            image = crash_image(tmp_path / "runs.db")
    async with supervising(Scripted([ANSWER]), clerk := Scripted(["Done."]), journal=image) as sup:
        [run] = await sup.resume(agent)
        async with run.subscribe(["approval_requested", "run_finished"], after=request.seq) as events:
            assert (await anext(events)).type == "run_finished"
    assert "Too dear." in sent(clerk.requests[0])


@pytest.mark.parametrize(
    ("answered_at", "events"),
    [
        ("run_waiting", ["approval_requested", "run_waiting", "approval_decided"]),
        ("approval_requested", ["approval_requested", "approval_decided", "tool_finished"]),
    ],
)
async def test_a_wait_is_announced_after_its_request_and_before_the_answer(answered_at, events):
    async with supervising(Scripted([call("pay"), ANSWER])) as sup:
        run = await sup.launch(Agent("a", provider="p0", tools=[pay]), "Pay.")
        await until(run, answered_at)
        await run.approve(run.approvals[0].call_id)
        await run.result()
        assert (await types(run))[2:5] == events


async def test_an_approval_is_not_spent_while_its_call_cannot_be_written(tmp_path):
    """A custom agent's other calls hold its writes back for a moment, as this test does."""
    agent = Agent("lead", provider="p0", tools=[Agent("clerk", provider="p1", tools=[pay])])
    scripts = Scripted([call("clerk", task="Pay.")]), Scripted([call("pay")])
    async with supervising(*scripts, journal=tmp_path / "runs.db") as sup:
        run = await sup.launch(agent, "Settle up.")
        request = await until(run, "approval_requested")
        with sup.get_run(request.caller_run)._state.session.recorder.together():
            await run.approve(request.call_id)
            await run.send("Tick.", background=True)
            image = crash_image(tmp_path / "runs.db")
    async with supervising(Scripted([ANSWER]), clerk := Scripted(["Done."]), journal=image) as sup:
        [run] = await sup.resume(agent)
        async with run.subscribe(["approval_requested", "run_finished"], after=request.seq) as events:
            assert (await anext(events)).type == "run_finished"
    assert "Paid." in sent(clerk.requests[0])
