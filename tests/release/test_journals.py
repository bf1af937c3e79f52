"""A journal of every released format opens whole, and its work goes on."""

import json
import shutil

import openai
import pytest

from supervisor import Agent
from supervisor._journal.sqlite_file import MIGRATIONS
from supervisor.testing import Scripted
from tests.fleet import postgres
from tests.gateway.kit import User
from tests.journal.batches import count
from tests.journal.kit import reading
from tests.operations.kit import ANSWER, Stepper, fixer, server
from tests.release.journal import FOLDER, RULES, Page, instructed, printer, read_all, read_marks
from tests.release.kit import only

pytestmark = pytest.mark.anyio
since_format_2 = pytest.mark.parametrize("folder", range(2, len(MIGRATIONS) + 1), indirect=True)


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
        halted = 1 + ("halted" in contents)
        assert (counts["completed"], counts["halted"]) == (1, halted)
        assert sum(counts.values()) == len(contents["runs"])
        marks = await read_marks(served.api)
    assert (marks == contents["marks"]) if "marks" in contents else (len(marks) == 1)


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
        assert sum((await served.api.get("runs"))["counts"].values()) == len(sample[1]["runs"])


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


@since_format_2
async def test_it_has_a_shared_text_a_fork_a_side_request_and_recordings(sample):
    journal, contents = sample
    with reading(journal) as store:
        assert (count(store, "forks"), count(store, "recordings"), len(contents["marks"])) == (1, 3, 3)
        texts = [body for (body,) in store._query("SELECT body FROM texts")]
    assert texts.count(RULES["content"].encode()) == 1
    assert contents["runs"]["stuck"]["run"]["messages"][-1]["text"] == "A Title"


@since_format_2
async def test_a_fork_goes_on_in_its_own_run(sample):
    journal, contents = sample
    async with server(journal, Scripted(["It did."])) as served:
        user = instructed(history=contents["fork"])
        await user.say("Did it purr?").ask(served.api)
        runs = await read_all(served.api)
    [grown] = (
        runs[run]["run"]
        for run in runs
        if runs[run]["run"]["length"] != contents["runs"][run]["run"]["length"]
    )
    assert [message["text"] for message in grown["messages"]] == [said["content"] for said in user.history]


@since_format_2
async def test_a_gateways_halt_holds_until_a_prompt_lifts_it(sample):
    journal, contents = sample
    user = instructed("stuck", contents["halted"])
    async with server(journal, provider := Scripted([ANSWER])) as served:
        with pytest.raises(openai.BadRequestError, match="halted this agent"):
            await user.ask(served.api)
        assert provider.requests == []
        assert (await user.say("Leave it.").ask(served.api)).text == ANSWER
        assert await read_marks(served.api) == contents["marks"]
