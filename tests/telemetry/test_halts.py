"""A halt is one message."""

import anyio
import pytest

from supervisor import Agent, Policy
from supervisor.stop import Turns
from supervisor.testing import Scripted, call
from tests.journal.serving import INSIST, Client, configure, model, serving
from tests.runtime.kit import LOOPING, supervising
from tests.servers import serve_in_thread
from tests.telemetry.test_messages import listen, look


def of_halts(messages):
    """Return the type of each message that tells of one, and that of its last event."""
    found = (m for m in messages if m["action"] == "halt" or m["type"] in ("run_finished", "run_paused"))
    return [(message["type"], message["events"][-1]["type"]) for message in found]


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ({}, ("intervention", "run_finished")),
        ({"events": ["loop_detected", "run_finished"]}, ("intervention", "run_finished")),
        ({"actions": ["halt"], "statuses": ["halted"]}, ("intervention", "run_finished")),
        ({"statuses": ["halted"]}, ("run_finished", "run_finished")),
        ({"events": ["run_finished"]}, ("run_finished", "run_finished")),
        ({"actions": ["steer"], "statuses": ["halted"]}, ("run_finished", "run_finished")),
    ],
)
@pytest.mark.parametrize("step", [LOOPING, call("look")])
async def test_a_launched_runs_halt_has_the_end_of_the_run(step, table, expected):
    async with supervising(Scripted([step])) as sup:
        messages = listen(sup, **table)
        await (await sup.launch(Agent("a", provider="p0", tools=[look]), "Go")).result()
    assert (of_halts(messages), messages[-1]["status"]) == ([expected], "halted")


@pytest.mark.anyio
async def test_a_webhook_gets_no_end_that_it_did_not_ask_for_and_a_budgets_halt_is_its_end_alone():
    async with supervising(Scripted([call("look")])) as sup:
        halts, everything = listen(sup, actions=["halt"]), listen(sup)
        for stop in (None, Turns(1)):
            await (await sup.launch(Agent("a", provider="p0", tools=[look], stop=stop), "Go")).result()
    assert [(m["status"], all("intervention" in e for e in m["events"])) for m in halts] == [(None, True)]
    assert of_halts(everything) == [("intervention", "run_finished"), ("run_finished", "run_finished")]


@pytest.mark.anyio
async def test_a_halt_that_the_policy_makes_a_pause_has_the_pause():
    async with supervising(Scripted([call("look")]), policy=Policy(on_halt="pause")) as sup:
        messages = listen(sup)
        run = await sup.launch(Agent("a", provider="p0", tools=[look]), "Go")
        with anyio.fail_after(60):
            while run.status != "paused":
                await anyio.sleep(0.01)
    assert of_halts(messages) == [("intervention", "run_paused")]


def test_a_halted_history_that_is_sent_again_is_no_new_halt(tmp_path, receiver):
    inbox, ends = receiver(), receiver()
    hooks = f'[[webhooks]]\nurl = "{inbox.url}"\n[[webhooks]]\nurl = "{ends.url}"\nstatuses = ["halted"]'
    clients = [Client(name).say(f"{INSIST}, {name}") for name in ("named", None)]
    with serve_in_thread(model) as upstream:
        config = configure(tmp_path, upstream, tmp_path / "runs.db", gateway=hooks)
        for _ in ("first", "after a restart"):
            with serving(config) as server:
                for client in clients * 2:
                    assert client.work(server).code == "supervisor_halted"
                for prompt in ("Write a title", "Search for a title"):
                    assert Client("named").say(prompt).work(server).status == 200
                    assert clients[0].ask(server).code == "supervisor_halted"
                assert server.stop() == 0
    assert of_halts(inbox.messages) == [("intervention", "run_finished")] * 2
    assert of_halts(ends.messages) == [("run_finished", "run_finished")] * 2
