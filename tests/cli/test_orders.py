"""`supervisor pause`, `continue`, `message`, `cancel`, `approve` and `deny`, as real processes."""

import json
import re

import pytest
from aiohttp import ClientSession
from msgspec.structs import replace

from supervisor import Agent
from supervisor._journal.codec import decode
from supervisor._journal.records import State
from supervisor.testing import Scripted, call
from tests.cli.test_answers import Office
from tests.cli.test_asking import ASKING, CODE, dropped, offered
from tests.fleet.conftest import temporal_address  # noqa: F401
from tests.fleet.test_workers import eventually, started, write_config
from tests.journal.conftest import path  # noqa: F401
from tests.journal.kit import reading
from tests.operations.kit import ANSWER, Api, Stepper, command, fixer, process, server, stuck, supervisor_of
from tests.servers import Call, Reply, serve_in_thread

pytestmark = pytest.mark.anyio


@pytest.fixture
def journal(path):  # noqa: F811
    return str(path)


@pytest.fixture
def order(tmp_path, journal):
    async def order(*arguments, code=0):
        exited, out, err = await command(tmp_path, *arguments, "--journal", journal)
        assert exited == code, err
        return out + err

    return order


async def test_orders_reach_a_program_that_has_the_run(journal, order):
    stepper, model = Stepper(), Scripted([call("step"), call("step")])
    async with supervisor_of(journal, model) as supervisor:
        run = await supervisor.launch(Agent("worker", provider="p0", tools=[stepper.step]), "Work")
        await stepper.began.get()
        assert await order("pause", run.id[:4]) == f"Run {run.id} of worker is paused.\n"
        stepper.let_through()
        assert f"supervisor continue {run.id}" in await order("message", run.id, "Look under the porch")
        assert (run.status, len(model.requests)) == ("paused", 1)
        await order("continue", run.id)
        await stepper.began.get()
        assert model.requests[1].messages[-1].text == "Look under the porch"
        await order("cancel", run.id)
        assert run.status == "cancelled"
        assert "cannot take pause: it is cancelled" in await order("pause", run.id, code=1)


async def test_a_run_that_no_process_has_keeps_the_effects_for_its_resume(journal, order):
    office = Office(journal)
    async with office.asking() as (run, request):
        pass

    def state():
        with reading(journal) as store:
            return replace(decode(store.state(run.id)[1], State), saved_at=None, clock=0)

    before = state()
    assert f"supervisor resume CONFIG --run {run.id}" in await order("pause", run.id)
    assert "is interrupted" in await order("continue", run.id)
    assert state() == before
    assert "it is a child" in await order("pause", request.caller_run, code=1)
    assert "no process has run" in await order("approve", request.caller_run, request.call_id)
    await order("message", run.id, "Then go home")
    assert office.dropped == []
    async with office.process() as supervisor:
        [resumed] = await supervisor.resume(office.lead)
        assert (await resumed.result()).status == "completed"
    assert "Then go home" in [message.text for message in office.lead_model.requests[-1].messages]


async def test_cancelling_an_interrupted_run_ends_its_children_and_their_requests(journal, order):
    async with (office := Office(journal)).asking() as (run, request):
        pass
    assert await order("cancel", run.id) == f"Run {run.id} of lead is cancelled.\n"
    with reading(journal) as store:
        assert [(each.status, each.head.approvals) for each in store.runs()] == [("cancelled", 0)] * 2
        assert all(each.head.provider for each in store.runs())
    assert "no longer waits" in await order("approve", run.id, request.call_id, code=1)
    assert "is interrupted" in await order("continue", run.id)
    assert office.dropped == []


async def test_a_message_reopens_a_halted_run_for_its_resume(journal, order):
    async with supervisor_of(journal, stuck()) as supervisor:
        await (run := await supervisor.launch(fixer(), "Fix it")).result()
    assert "it takes: message" in await order("continue", run.id, code=1)
    assert "has the message, and is interrupted" in await order("message", run.id, "Install yaml first")
    async with supervisor_of(journal, model := Scripted([ANSWER])) as supervisor:
        [run] = await supervisor.resume(fixer())
        assert (await run.result()).output == ANSWER
    assert model.requests[0].messages[-1].text == "Install yaml first"


async def test_waiting_calls_are_shown_and_none_is_answered_without_its_id(tmp_path):
    office = Office(tmp_path / "runs.db")
    async with office.asking() as (run, request):
        for arguments, wanted in {
            ("runs",): 0,
            ("show", run.id): 0,
            ("show", request.caller_run): 0,
            ("approve", run.id): 2,
            ("deny", run.id, "runs.db"): 2,
        }.items():
            code, out, _ = await command(tmp_path, *arguments)
            assert (code, offered(out, "approve")) == (
                wanted,
                ["approve", run.id, request.call_id, "runs.db"],
            )
            assert re.search(r'clerk asks to call drop .*\n +\| \{"table": "orders"\}\n', out)
        _, listing, _ = await command(tmp_path, "runs", "--json")
        [], [listed] = (json.loads(line)["requests"] for line in listing.splitlines())
        assert (listed["arguments"], run.approvals) == (request.arguments, (request,))
        assert (await command(tmp_path, "approve", run.id, request.call_id[:-1]))[0] == 1
        assert "after --reason" in (await command(tmp_path, "deny", run.id, request.call_id, "No"))[2]
        assert (await command(tmp_path, *offered(listed["deny"], "deny")))[0] == 0
        await run.result()
    assert office.dropped == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("cancel", "abc", "missing.db"), "missing.db"),
        (("message", "abc", " "), "TEXT: it is empty"),
        (("message", "abc", "agents.toml", "Go on"), "RUN TEXT FILE"),
    ],
)
async def test_bad_input_is_named_and_makes_no_journal(tmp_path, arguments, cause):
    (config := tmp_path / "agents.toml").touch()
    code, _, err = await command(tmp_path, *arguments)
    assert (code, cause in err, list(tmp_path.iterdir())) == (2, True, [config])


async def test_a_gateways_conversation_takes_orders(journal, order):
    async with server(journal, model := Scripted([ANSWER])) as served:

        async def ask():
            body = {"model": "p0", "messages": [{"role": "user", "content": "Where is the dog?"}]}
            url, headers = f"{served.api.url}/v1/chat/completions", {"x-supervisor-run": "chat"}
            async with served.api.http.post(url, json=body, headers=headers) as response:
                return response.status

        assert await ask() == 200
        assert await order("pause", "chat") == "Conversation chat of gateway is paused.\n"
        assert await ask() != 200
        await order("message", "chat", "Look under the porch")
        await order("continue", "chat")
        assert await ask() == 200
        assert "Look under the porch" in model.requests[-1].messages[-1].text
        assert "is a conversation" in await order("approve", "chat", "call_1", code=1)


@pytest.mark.fleet
async def test_a_fleets_run_takes_orders_with_and_without_a_worker(tmp_path, database, temporal_address):  # noqa: F811
    def said(name):
        return (tmp_path / f"{name}.err").read_text()

    async def give(*arguments):
        code, out, err = await command(tmp_path, *arguments)
        assert code == 0, err
        return out + err

    (tmp_path / "mine.py").write_text(CODE)
    asks = [Reply(calls=[Call("drop", {"table": table})]) for table in ("orders", "users")]
    with serve_in_thread(*asks, "Done.") as model:
        agent = ASKING[ASKING.index("[agents") :].replace("small", "model")
        write_config(tmp_path, database, temporal_address, model.url, agent)
        with started(tmp_path, "submit", "submit"), started(tmp_path, "worker", "first") as first:
            await eventually(
                lambda: "supervisor deny" in said("submit") and "supervisor deny" in said("first")
            )
            approve = offered(said("submit"), "approve")
            assert approve == offered(said("first"), "approve")
            first.terminate()
            await eventually(lambda: first.poll() is not None)
        assert "no worker has run" in await give(*approve)
        run = approve[1]
        with started(tmp_path, "worker", "second"):
            await eventually(lambda: '"users"' in said("second"))
            assert "is cancelled" in await give("cancel", run, database)
            assert "name the fleet's config" in (await command(tmp_path, "continue", run, database))[2]
            await give("continue", run, "fleet.toml")
            await eventually(lambda: '"status":"completed"' in (tmp_path / "second").read_text())
    assert dropped(tmp_path) == ["orders"]


async def test_serve_gives_the_commands_for_a_run_that_it_has(tmp_path):
    (tmp_path / "mine.py").write_text(CODE)
    with serve_in_thread(Reply(calls=[Call("drop", {"table": "orders"})]), "Done.") as model:
        (tmp_path / "agents.toml").write_text(ASKING.format(url=f"{model.url}/v1"))
        async with (
            process(tmp_path, "serve", "agents.toml", "--port", "0") as served,
            ClientSession() as http,
        ):
            url = re.search(r"http://\S+", (await served.stderr.readline()).decode())[0]
            await Api(url, http).post("runs", {"agent": "fixer"}, 201)
            note = (await served.stderr.readuntil(b"--reason")).decode()
            assert (await command(tmp_path, *offered(note, "approve")))[0] == 0
            await served.stdout.readuntil(b"completed")
    assert dropped(tmp_path) == ["orders"]
