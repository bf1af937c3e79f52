"""Requests for approval and calls to agents, across a crash or a shutdown."""

import time

import anyio
import pytest

from supervisor import Agent, Supervisor, UsageError, tool
from supervisor._journal.records import pending_approvals
from supervisor.providers import OpenAI
from supervisor.testing import Scripted, call
from tests.journal.kit import crash_image, reading, types, until
from tests.runtime.kit import ANSWER, sent, supervising
from tests.runtime.test_approval import DROP, Database

pytestmark = pytest.mark.anyio


def script(first, then):
    return Scripted([lambda request: then if request.messages[-1].role == "tool" else first])


def family(db, shape, **settings):
    async def from_code(ctx):
        return (await ctx.call("drop_table", name="users")).text

    async def delegating(ctx):
        return (await ctx.call("clerk", task="Drop it.")).text

    clerk = db.clerk(provider="p1", main=from_code if shape == "code" else None, **settings)
    if shape in ("model", "code"):
        return clerk
    return Agent("lead", provider="p0", tools=[clerk], main=delegating if shape == "code's child" else None)


def hosting(path):
    return supervising(script(call("clerk", task="Drop it."), ANSWER), script(DROP, "Done."), journal=path)


@pytest.mark.parametrize("shape", ["model", "code", "child", "code's child"])
@pytest.mark.parametrize("crash", [True, False])
async def test_a_request_outlives_its_process(path, shape, crash):
    agent = family(db := Database(), shape)
    async with hosting(path) as sup:
        first = await sup.launch(agent, "Tidy up.")
        request = await until(first, "approval_requested")
        image = crash_image(path) if crash else path
    with pytest.raises(UsageError, match="answer where it is resumed"):
        await first.approve(request.call_id)
    with reading(image) as store:
        assert (pending_approvals(store, first.id), store.run(first.id).head.approvals) == ([request], 1)
    async with hosting(image) as sup:
        [run] = await sup.resume(agent)
        assert run.approvals == (request,)
        await run.approve(request.call_id)
        assert ((await run.result()).status, db.dropped) == ("completed", ["users"])
        assert (await types(run)).count("approval_requested") == 1
    with reading(image) as store:
        assert len(store.runs()) == (2 if "child" in shape else 1)


async def test_an_approved_call_that_was_cut_off_is_not_run_again_even_if_idempotent(path):
    began, starts = anyio.Event(), []

    async def drop_table(name: str) -> None:
        starts.append(name)
        began.set()
        await anyio.sleep_forever()

    agent = Agent("a", provider="p0", tools=[tool(drop_table, approval=True, idempotent=True)])
    async with supervising(Scripted([DROP]), journal=path, shutdown_seconds=0) as sup:
        run = await sup.launch(agent, "Tidy up.")
        await run.approve((await until(run, "approval_requested")).call_id)
        await began.wait()
        image = crash_image(path)
    async with supervising(model := Scripted([ANSWER]), journal=image) as sup:
        await (await sup.resume(agent))[0].result()
    assert (starts, "outcome is unknown" in sent(model.requests[0])) == (["users"], True)


async def test_a_request_is_still_a_persons_when_the_tool_no_longer_needs_approval(path):
    db = Database()
    async with hosting(path) as sup:
        request = await until(await sup.launch(family(db, "model"), "Tidy up."), "approval_requested")
    async with hosting(path) as sup:
        [run] = await sup.resume(family(db, "model", approval=False))
        await until(run, "run_waiting", 2)
        await run.deny(request.call_id)
        await run.result()
    assert not db.dropped


@pytest.mark.parametrize("approval", [True, False])
async def test_a_call_that_lost_a_secret_to_the_journal_does_not_run_without_it(path, approval):
    key, began, written = "sk-fake-0123456789abcdef", anyio.Event(), []

    async def write(text: str) -> None:
        if not (approval or began.is_set()):
            began.set()
            await anyio.sleep_forever()
        written.append(text)

    agent = Agent("a", provider="p0", tools=[tool(write, approval=approval, idempotent=not approval)])
    async with supervising(Scripted([call("write", text=f"KEY={key}")]), journal=path) as sup:
        sup.register_provider("keyed", OpenAI("m", base_url="http://127.0.0.1:9/v1", api_key=key))
        run = await sup.launch(agent, "Write the settings.")
        await (until(run, "approval_requested") if approval else began.wait())
        image = crash_image(path)
        run.cancel()
    model = Scripted([call("write", text="[hidden] { display: none }"), ANSWER])
    async with supervising(model, journal=image) as sup:
        [run] = await sup.resume(agent)
        if approval:
            assert (await until(run, "approval_decided")).outcome == "withdrawn"
            await run.approve((await until(run, "approval_requested", 2)).call_id)
        await run.result()
    assert written == ["[hidden] { display: none }"]
    assert "Make the call again" in sent(model.requests[0])


async def test_the_time_limit_runs_while_no_process_has_the_run(path, monkeypatch):
    agent = family(db := Database(), "model", approval_seconds=3600)
    async with hosting(path) as sup:
        request = await until(await sup.launch(agent, "Tidy up."), "approval_requested")
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 3601)
    async with hosting(path) as sup:
        [run] = await sup.resume(agent)
        with pytest.raises(UsageError, match="time ran out"):
            await run.approve(request.call_id)
        assert ((await run.result()).status, db.dropped) == ("completed", [])


async def test_a_sync_function_decides_in_a_thread():
    db = Database()
    async with Supervisor() as sup:
        sup.register_provider("p0", Scripted([call("drop_table", name="tmp"), DROP]))
        await until(
            await sup.launch(db.clerk(approval=lambda name: name != "tmp"), "Go."), "approval_requested"
        )
    assert db.dropped == ["tmp"]


async def test_a_resumed_request_that_no_one_can_hear_is_logged(path, caplog):
    agent = family(Database(), "code")
    async with hosting(path) as sup:
        await until(await sup.launch(agent, "Tidy up."), "approval_requested")
    caplog.clear()
    async with hosting(path) as sup:
        [run] = await sup.resume(agent)
        async with run.subscribe("run_waiting") as waits:
            await anext(waits)
            await anext(waits)
    assert "nothing is subscribed" in caplog.text
