"""A journal of every released format opens whole, and its work goes on."""

import json
import shutil

import pytest

from supervisor import Agent
from supervisor._journal.sqlite_file import MIGRATIONS
from supervisor.testing import Scripted
from tests.fleet import postgres
from tests.gateway.kit import User
from tests.operations.kit import ANSWER, Stepper, fixer, server
from tests.release.journal import FOLDER, Page, printer, read_all
from tests.release.kit import only

pytestmark = pytest.mark.anyio


@pytest.fixture(params=range(1, len(MIGRATIONS) + 1))
def folder(request):
    return FOLDER / str(request.param)


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.fleet)])
def sample(request, folder, tmp_path):
    if request.param == "sqlite":
        journal = shutil.copy(folder / "sqlite.db", tmp_path)
    else:
        postgres.sql(journal := request.getfixturevalue("database"), (folder / "postgres.sql").read_text())
    return journal, json.loads((folder / f"{request.param}.json").read_text())


def id_of(contents, agent):
    [found] = (run for run, stored in contents["runs"].items() if stored["run"]["agent"] == agent)
    return found


async def test_every_run_reads_as_it_did(sample):
    journal, contents = sample
    async with server(journal) as served:
        assert only(await read_all(served.api), contents["runs"]) == contents["runs"]
        counts = (await served.api.get("runs"))["counts"]
        assert (counts["completed"], counts["halted"], sum(counts.values())) == (1, 1, 6)
        async with served.api.request("GET", "marks") as response:
            assert len((await response.text()).splitlines()) == 1


async def test_a_call_that_was_in_flight_is_not_run_again(sample):
    async with server(sample[0]) as served:
        [run] = await served.supervisor.resume([Agent("walker", provider="p0", tools=[Stepper().step])])
        assert (await run.result()).output == ANSWER
        assert "unknown" in run.history[-2].text


async def test_a_custom_agent_gets_its_checkpoint_calls_child_and_mail(sample):
    async with server(sample[0]) as served:
        [run] = await served.supervisor.resume([printer(printed := [])])
        await run.send(Page(2))
        assert ((await run.result()).output, printed) == ((Page(1), Page(2), "No misprints."), [])
        assert sum((await served.api.get("runs"))["counts"].values()) == 6


async def test_a_halted_run_reopens_with_its_history(sample):
    journal, contents = sample
    async with server(journal, provider := Scripted([ANSWER])) as served:
        halted = id_of(contents, "fixer")
        [run] = await served.supervisor.resume([fixer()], run=halted, message="Install it.")
        assert (await run.result()).output == ANSWER
    assert len(provider.requests[0].messages) == contents["runs"][halted]["run"]["length"] + 1


async def test_a_gateways_conversation_goes_on_with_its_hidden_turns(sample):
    journal, contents = sample
    user = User("responses")
    user.history = contents["history"]
    async with server(journal, provider := Scripted(["She was."])) as served:
        assert (await user.say("Was she well?").ask(served.api)).text == "She was."
        assert (await read_all(served.api)).keys() == contents["runs"].keys()
    calls = [made for message in provider.requests[0].messages for made in message.tool_calls]
    assert (len(calls), sum(item.get("type") == "function_call" for item in user.history)) == (3, 2)
