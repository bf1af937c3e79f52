"""Steering runs: in the server, in another process, and in none."""

import asyncio
import os
import signal
import sqlite3
import subprocess
from contextlib import AsyncExitStack, closing

import pytest

from supervisor import Agent, Policy
from supervisor._agents import commands
from supervisor.testing import Reply, Scripted, call
from tests import servers
from tests.cli.harness import wait_for
from tests.operations.kit import ANSWER, Stepper, fixer, process, run_tests, server, stuck, supervisor_of
from tests.runtime.kit import Gated

pytestmark = pytest.mark.anyio


@pytest.fixture(params=["here", "elsewhere"])
async def worker(request, journal):
    """A run that is in a tool call, in the server's supervisor or in another."""
    stepper, small, big = Stepper(), Scripted([call("step"), "Small answer."]), Scripted([ANSWER])
    agent = Agent("worker", provider="p0", tools=[stepper.step])
    async with AsyncExitStack() as stack:
        if request.param == "here":
            served = await stack.enter_async_context(server(journal, small, big, agents=[agent]))
            run = (await served.api.post("runs", {"agent": "worker"}, 201))["id"]
        else:
            served = await stack.enter_async_context(server(journal))
            other = await stack.enter_async_context(supervisor_of(journal, small, big))
            run = (await other.launch(agent, "Work")).id
        await stepper.began.get()
        yield served.api, run, stepper, small, big


async def test_pause_escalate_message_and_continue(worker):
    api, run, stepper, small, big = worker
    assert (await api.post(f"runs/{run}/pause"))["status"] == "paused"
    stepper.let_through()
    await api.post(f"runs/{run}/escalate")
    assert "no fallback after 'p1'" in await api.post(f"runs/{run}/escalate", status=409)
    assert (await api.post(f"runs/{run}/message", {"text": "Look under the porch"}))["status"] == "paused"
    assert (len(small.requests), big.requests) == (1, [])
    await api.post(f"runs/{run}/continue")
    # The message resets the ladder, and must not undo the escalation that came before it.
    assert (await api.until(run, "completed"))["output"] == ANSWER
    assert big.requests[0].messages[-1].text == "Look under the porch"
    notices = (await api.get(f"runs/{run}/timeline"))["notices"]
    assert [n["what"] for n in notices] == ["started", "paused", "escalated", "continued", "completed"]


async def test_cancel(worker):
    api, run, *_ = worker
    assert (await api.post(f"runs/{run}/cancel"))["status"] == "cancelled"
    assert (await api.post(f"runs/{run}/cancel"))["status"] == "cancelled"
    assert "cannot take pause" in await api.post(f"runs/{run}/pause", status=409)


async def test_a_message_reopens_a_run_that_another_process_left_halted(journal):
    async with supervisor_of(journal, stuck()) as other:
        await (run := await other.launch(fixer(), "Fix it")).result()
    async with server(journal) as served:
        assert "no agent 'fixer'" in await served.api.post(f"runs/{run.id}/message", {"text": "Go"}, 409)
    async with server(journal, model := Scripted([ANSWER]), agents=[fixer()]) as served:
        assert "it takes: message" in await served.api.post(f"runs/{run.id}/continue", status=409)
        await served.api.post(f"runs/{run.id}/message", {"text": "Install yaml first"})
        page = await served.api.until(run.id, "completed")
    assert model.requests[0].messages[-1].text == "Install yaml first"
    assert page["saved_tokens"] == 0


@pytest.mark.parametrize(
    ("known", "action", "status"),
    [(1, "continue", "completed"), (1, "cancel", "cancelled"), (0, "cancel", "cancelled")],
)
async def test_an_interrupted_run_is_taken_up_once(journal, known, action, status):
    async with supervisor_of(journal, Scripted([Reply(fail_at=0)])) as other:
        run = await other.launch(fixer(), "Fix it")
    async with server(journal, model := Gated([ANSWER]), agents=[fixer()] * known) as served:
        await served.api.until(run.id, "interrupted")
        await asyncio.gather(*(served.api.post(f"runs/{run.id}/{action}") for _ in range(2)))
        model.gate.set()
        await served.api.until(run.id, status)
    assert len(model.requests) == (status == "completed")


async def test_a_halt_that_paused_is_lifted_by_a_message(journal):
    model = Scripted([lambda asked: ANSWER if asked.messages[-1].text == "Stop" else call("run_tests")])
    async with server(journal, model, agents=[fixer()], policy=Policy(on_halt="pause")) as served:
        run = (await served.api.post("runs", {"agent": "fixer", "task": "Test it"}, 201))["id"]
        assert (await served.api.until(run, "paused"))["task"] == "Test it"
        await served.api.post(f"runs/{run}/message", {"text": "Stop"})
        assert (await served.api.until(run, "completed"))["output"] == ANSWER


async def test_a_waiting_custom_agent_receives_the_message(journal):
    async def echo(ctx):
        return await ctx.receive()

    async with server(journal) as served:
        run = await served.supervisor.launch(Agent("echo", main=echo, provider="p0", tools=[run_tests]))
        await served.api.until(run.id, "waiting")
        await served.api.post(f"runs/{run.id}/message", {"text": "Hello"})
        assert (await run.result()).output == "Hello"


def freeze(pid, journal):
    """Stop a process while the journal's lock is held here, so that it is not inside a transaction."""
    with closing(sqlite3.connect(journal, isolation_level=None, timeout=60)) as other:
        other.execute("BEGIN IMMEDIATE")
        os.kill(pid, signal.SIGSTOP)
        wait_for(lambda: b"T" in subprocess.check_output(["ps", "-o", "stat=", "-p", str(pid)]))


async def test_the_run_command_stays_for_an_operator_and_a_frozen_one_is_reported(journal, monkeypatch):
    folder = journal.parent
    slow = servers.Reply("Still at it. " + ANSWER, delay=0.01, fault="stall", at=2)
    async with servers.serve(slow) as model, server(journal) as served:
        config = f'[providers.p]\nkind = "openai"\nmodel = "m"\nbase_url = "{model.url}/v1"\n'
        (folder / "a.toml").write_text(config + '[agents.a]\nprovider = "p"\ntask = "Work"\n')
        async with process(folder, "run", "a.toml", "--json") as running:
            await running.stdout.readline()
            run = (await served.api.get("runs"))["runs"][0]["id"]
            assert (await served.api.post(f"runs/{run}/pause"))["status"] == "paused"
            assert (await served.api.post(f"runs/{run}/continue"))["status"] == "running"

            await served.api.post(f"runs/{run}/pause")
            await asyncio.to_thread(freeze, running.pid, journal)
            with monkeypatch.context() as patch:
                patch.setattr(commands, "ANSWER_SECONDS", 0.3)
                assert "nothing was done" in await served.api.post(f"runs/{run}/continue", status=504)
            running.send_signal(signal.SIGCONT)
            assert (await served.api.post(f"runs/{run}/cancel"))["status"] == "cancelled"
            out, _ = await running.communicate()
    assert (running.returncode, out.count(b"run_continued")) == (1, 1)
