"""What becomes of an operator's orders, and what the API says of that."""

import asyncio
import threading

import anyio
import pytest

from supervisor import Agent, Policy, ProviderError
from supervisor._journal.codec import encode
from supervisor._journal.records import Order
from supervisor.testing import Reply, Scripted, call
from tests.operations.kit import ANSWER, Stepper, command, server, supervisor_of

pytestmark = pytest.mark.anyio


def family(stepper):
    """A parent that only waits for its child."""

    async def main(ctx):
        child = await ctx.launch(Agent("child", provider="p0", tools=[stepper.step]), "Work")
        return (await child.result()).output

    return Agent("parent", main=main, provider="p0")


async def states(api, run):
    return [(each["text"], each["state"]) for each in (await api.get(f"runs/{run}"))["sent"]]


async def paused_worker(served, stepper):
    run = (await served.api.post("runs", {"agent": "worker"}, 201))["id"]
    await stepper.began.get()
    await served.api.post(f"runs/{run}/pause")
    stepper.let_through()
    return run


async def test_a_message_stays_queued_through_a_restart_and_is_then_read(journal):
    stepper, model = Stepper(), Scripted([call("step"), ANSWER])
    agents = [Agent("worker", provider="p0", tools=[stepper.step])]
    async with server(journal, model, agents=agents) as served:
        run = await paused_worker(served, stepper)
        await served.api.post(f"runs/{run}/message", {"text": "One"})
    async with server(journal, model, agents=agents) as served:
        await served.api.post(f"runs/{run}/message", {"text": "Two"})
        assert await states(served.api, run) == [("One", "queued"), ("Two", "queued")]
        await served.api.post(f"runs/{run}/continue")
        await served.api.until(run, "completed")
        assert await states(served.api, run) == [("One", "read"), ("Two", "read")]
    assert [message.text for message in model.requests[-1].messages[-2:]] == ["One", "Two"]


async def test_a_message_in_the_history_is_unread_until_a_provider_takes_it(journal):
    stepper, model = Stepper(), Scripted([call("step"), ProviderError("bad_request", "no"), ANSWER])
    agents = [Agent("worker", provider="p0", tools=[stepper.step])]
    async with server(journal, model, agents=agents) as served:
        run = await paused_worker(served, stepper)
        await served.api.post(f"runs/{run}/message", {"text": "One"})
        await served.api.post(f"runs/{run}/continue")
        assert (await served.api.until(run, "failed"))["messages"][-1]["text"] == "One"
        assert await states(served.api, run) == [("One", "unread")]
    async with server(journal, model, agents=agents) as served:
        await served.api.post(f"runs/{run}/continue")
        await served.api.until(run, "completed")
        assert await states(served.api, run) == [("One", "read")]


async def test_a_parent_that_only_waits_for_its_child_leaves_a_message_unread(journal):
    async with server(journal, Scripted([call("step"), ANSWER])) as served:
        run = await served.supervisor.launch(family(stepper := Stepper()))
        await stepper.began.get()
        await served.api.post(f"runs/{run.id}/message", {"text": "Hurry"})
        assert await states(served.api, run.id) == [("Hurry", "queued")]
        stepper.let_through()
        await served.api.until(run.id, "completed")
        assert await states(served.api, run.id) == [("Hurry", "unread")]


@pytest.mark.parametrize("provider", ["p0", None])
@pytest.mark.parametrize("when", ["busy", "waiting", "cancelled"])
async def test_a_custom_agent_receives_a_message_whenever_it_came(journal, provider, when):
    async def echo(ctx):
        await gate.wait()
        return await ctx.receive()

    gate, agent = anyio.Event(), Agent("echo", main=echo, provider=provider)
    async with server(journal, agents=[agent]) as served:
        run = (await served.supervisor.launch(agent)).id
        if when != "busy":
            gate.set()
            await served.api.until(run, "waiting")
        if when == "cancelled":
            await served.api.post(f"runs/{run}/cancel")
        await served.api.post(f"runs/{run}/message", {"text": "Hello"})
        if when == "busy":
            assert await states(served.api, run) == [("Hello", "queued")]
            gate.set()
        assert (await served.api.until(run, "completed"))["output"] == "Hello"
        assert await states(served.api, run) == [("Hello", "read")]


async def test_a_paused_parent_holds_its_child(journal):
    async with server(journal, Scripted([call("step"), ANSWER]), Scripted([ANSWER])) as served:
        api, parent = served.api, await served.supervisor.launch(family(stepper := Stepper()))
        await stepper.began.get()
        await api.post(f"runs/{parent.id}/pause")
        [child] = (await api.get(f"runs/{parent.id}"))["children"]
        held = ("paused", "parent_paused", "held by its parent")
        assert (child["status"], child["reason"], child["detail"]) == held
        child = child["id"]
        assert served.supervisor.get_run(child).status == "paused"
        assert (await api.get("runs?status=running"))["runs"] == []
        assert (await api.get(f"runs/{child}"))["controls"] == ["message", "escalate", "cancel"]
        assert f"continue its parent, {parent.id}" in await api.post(f"runs/{child}/continue", status=409)
        await api.post(f"runs/{parent.id}/continue")
        assert (await api.get(f"runs/{child}"))["status"] == "running"

        # A pause of its own is not lost in its parent's.
        await api.post(f"runs/{parent.id}/pause")
        await api.post(f"runs/{child}/pause")
        await api.post(f"runs/{parent.id}/continue")
        assert (await api.get(f"runs/{child}"))["reason"] == "requested"


async def test_a_held_child_goes_on_with_its_parent_after_a_restart(journal):
    model, agent = Scripted([call("step"), ANSWER]), family(stepper := Stepper())
    async with supervisor_of(journal, model) as other:
        parent = await other.launch(agent)
        await stepper.began.get()
        parent.pause()
        stepper.let_through()
    code, listed, _ = await command(journal.parent, "runs", "--journal", str(journal))
    assert (code, listed.count("paused"), "running" in listed) == (0, 2, False)
    assert "paused (held by its parent)" in listed
    async with server(journal, model, agents=[agent]) as served:
        [child] = (await served.api.get(f"runs/{parent.id}"))["children"]
        page = await served.api.get(f"runs/{child['id']}")
        assert (page["detail"], page["controls"]) == ("held by its parent", [])
        _, told, _ = await command(journal.parent, "show", child["id"], "--journal", str(journal))
        assert "held by its parent" in told
        await served.api.post(f"runs/{parent.id}/continue")
        assert (await served.api.until(parent.id, "completed"))["output"] == ANSWER


@pytest.mark.parametrize(
    ("first", "waiting", "status"),
    [("cancel", Order("message", "Go on"), "cancelled"), ("pause", Order("continue"), "paused")],
)
async def test_an_order_is_not_dropped_behind_one_that_will_undo_it(journal, first, waiting, status):
    agent = Agent("worker", provider="p0")
    async with supervisor_of(journal, Scripted([Reply(fail_at=0)])) as other:
        run = await other.launch(agent, "Work")
        getattr(run, first)()
        await (run.result() if first == "cancel" else anyio.sleep(0))
    async with server(journal, Scripted([Reply(fail_at=0)]), agents=[agent]) as served:
        stored = served.supervisor._runtime.journal
        number = await stored.call(lambda store: store.order(run.id, encode(waiting), 60))
        assert (await served.api.post(f"runs/{run.id}/{first}"))["status"] == status
        assert await stored.call(lambda store: store.collect(number)) == b"null"


async def test_a_cancelled_python_tool_runs_to_its_end_and_nothing_says_otherwise(journal):
    began, go_on, ended = threading.Event(), threading.Event(), threading.Event()

    def deploy() -> None:
        began.set()
        go_on.wait(30)
        ended.set()

    async with server(journal, Scripted([call("deploy")])) as served:
        run = await served.supervisor.launch(Agent("a", provider="p0", tools=[deploy]), "Deploy")
        assert await asyncio.to_thread(began.wait, 30)
        assert (await served.api.post(f"runs/{run.id}/cancel"))["status"] == "cancelled"
        go_on.set()
        assert await asyncio.to_thread(ended.wait, 30)
    _, said, _ = await command(journal.parent, "events", "--journal", str(journal), "--after", "0")
    assert "the call to deploy gave no result, and may have run to its end" in said


@pytest.mark.parametrize(
    ("providers", "agent", "offered"),
    [
        (2, {"provider": "p0"}, True),
        (2, {"provider": "p1"}, False),
        (1, {"provider": "p0"}, False),
        (2, {"provider": "p0", "policy": Policy(observe_only=True)}, False),
        (2, {}, False),
    ],
)
async def test_escalate_is_offered_only_while_it_can_work(journal, providers, agent, offered):
    chain = [Scripted([ANSWER]) for _ in range(providers)]
    async with server(journal) as served, supervisor_of(journal, *chain) as other:
        run = await other.launch(Agent("a", main=lambda ctx: ctx.receive(), **agent))
        assert ("escalate" in (await served.api.until(run.id, "waiting"))["controls"]) == offered
        await served.api.post(f"runs/{run.id}/escalate", status=200 if offered else 409)
        assert "escalate" not in (await served.api.get(f"runs/{run.id}"))["controls"]
