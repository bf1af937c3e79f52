"""An intervention shows, and exports, only what it was about."""

import json
import sqlite3
from contextlib import closing

import anyio
import pytest

from supervisor import Agent, Finding, Policy
from supervisor.stop import Turns
from supervisor.testing import Reply, Scripted, call
from tests import servers
from tests.operations.kit import ANSWER, LOOP, fixer, frames, recovering, run_tests, server, stuck
from tests.operations.test_marks import export, mark

pytestmark = pytest.mark.anyio
WRITER = Agent("writer", provider="p0")
PLACES = ("shed", "attic", "porch", "cellar", "meadow", "kitchen", "river", "market")


def look(place: str) -> str:
    """Look somewhere."""
    return "Only tools." if place == "shed" else f"Nobody has swept the {place} since {place[::-1]} left."


async def interventions(served, run):
    found = (await served.api.get(f"runs/{run}/timeline"))["interventions"]
    return [each | await served.api.get(f"runs/{run}/interventions/{each['number']}") for each in found]


async def converse(served, task, turns):
    """As a client of the gateway does, under one name."""
    messages = [{"role": "user", "content": task}]
    for _ in range(turns):
        async with served.api.http.post(
            f"{served.api.url}/v1/chat/completions",
            json={"model": "p0", "messages": messages},
            headers={"x-supervisor-run": "chat"},
        ) as response:
            if response.status != 200:
                return
            messages.append(reply := (await response.json())["choices"][0]["message"])
        for each in reply.get("tool_calls") or ():
            found = look(**json.loads(each["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": each["id"], "content": found})


@pytest.mark.parametrize("observe_only", [False, True])
@pytest.mark.parametrize("turns", [1, 6])
async def test_the_evidence_and_its_mark_outlast_a_rewrite(journal, observe_only, turns):
    script = [call("look", place=place) for place in ("shed", "shed", "shed", *PLACES[1:])]
    async with server(journal, Scripted(script), policy=Policy(observe_only=observe_only)) as served:
        await converse(served, "Find the dog", 4)
        await mark(served, "chat", 1, "right")
        before = (await interventions(served, "chat"))[0]
        assert (before["calls"][0]["times"], before["missing"]) == (3, None)
        assert list(exported := await export(served, journal)) == ["chat/1"]
        await converse(served, "A summary so far. Go on.", turns)
        assert (await interventions(served, "chat"))[0] == before
        assert await export(served, journal) == exported


async def test_a_dropped_reply_outlasts_a_rewrite_and_is_not_given_another_prompt(journal):
    async with server(journal, recovering()) as served:
        await converse(served, "Write a story", 1)
        await mark(served, "chat", 1, "right")
        assert "Write a story" in json.dumps(await export(served, journal))
        await converse(served, "Say it forty times", 1)
        [found] = await interventions(served, "chat")
        [record] = (await export(served, journal)).values()
    assert (LOOP * 3 in found["text"], found["missing"]) == (True, None)
    assert [message["content"] for message in record["messages"][:-1]] == ["Write a story"]


@pytest.mark.parametrize("observe_only", [False, True])
async def test_a_call_from_code_is_not_blamed_on_the_model(journal, observe_only):
    async def main(ctx):
        await ctx.generate("Look around")
        await ctx.call_tools()
        for _ in range(3):
            await ctx.call("run_tests")
        return (await ctx.generate()).text

    model = Scripted([call("look", place="attic"), ANSWER])
    async with server(journal, model, policy=Policy(observe_only=observe_only)) as served:
        run = await served.finished(Agent("own", provider="p0", tools=[look, run_tests], main=main))
        [found] = await interventions(served, run)
        await mark(served, run, 1, "right")
        assert await export(served, journal) == {}
    assert (found["calls"], found["text"], "code" in found["missing"]) == ([], "", True)


async def test_a_reply_that_was_observed_and_never_finished_is_not_the_one_before(journal):
    script = servers.Reply("Let me look.", calls=[servers.Call("look", {"place": "attic"})])
    endless = servers.Reply(LOOP * 40, size=40, fault="stall", at=39)
    async with (
        servers.serve(script, endless) as model,
        server(journal, model.provider("openai"), policy=Policy(observe_only=True)) as served,
    ):
        run = await served.supervisor.launch(Agent("writer", provider="p0", tools=[look]), "Write")
        async with run.subscribe() as events:
            await anext(event async for event in events if event.type == "loop_detected")
        [found] = await interventions(served, run.id)
        run.cancel()
    assert (found["text"], "not been committed" in found["missing"]) == ("", True)


async def test_repeated_words_are_shown_and_not_the_new_calls_beside_them(journal):
    def look(place: str) -> str:
        """Look somewhere."""
        return "Nothing."

    words = "Let me now check the next place, to see what is going on in there."
    script = [Reply(words, [call("look", place=place)]) for place in PLACES]
    async with server(journal, Scripted([*script, ANSWER])) as served:
        run = await served.finished(Agent("finder", provider="p0", tools=[look]))
        found = (await interventions(served, run))[0]
    assert (found["kind"], found["calls"], found["text"]) == ("repeated_narration", [], words)


async def test_a_call_held_back_with_its_batch_has_no_made_up_result(journal):
    def once_is_enough(draft):
        ids = tuple(each.id for each in draft.message.tool_calls if "shed" in each.arguments)
        return Finding("twice", "it looks in the shed twice", call_ids=ids[1:]) if ids else None

    batch = Reply("", [call("look", place=place) for place in ("shed", "shed", *PLACES[1:])])
    async with server(journal, Scripted([batch, batch, ANSWER]), detectors=[once_is_enough]) as served:
        await converse(served, "Find the dog", 1)
        found = (await interventions(served, "chat"))[0]
        await mark(served, "chat", 2, "right")
        records = await export(served, journal)
        page = await served.api.get("runs/chat")
    assert [json.loads(each["arguments"])["place"] for each in found["calls"]] == ["shed"]
    assert all(message["by_supervisor"] for message in page["messages"] if message["role"] == "tool")
    assert list(records) == ["chat/2"]


async def test_copies_that_a_client_never_got_are_not_shown_as_a_rewritten_history(journal):
    async with server(journal, Scripted([Reply("", [call("look", place="shed")] * 12), ANSWER])) as served:
        await converse(served, "Find the dog", 2)
        (found,) = await interventions(served, "chat")
    assert "taken out of the reply" in found["missing"]


async def test_a_right_steer_is_not_exported_as_a_loop_that_was_missed(journal):
    script = [Reply(calls=[call("look", place=PLACES[0])] * 2)]
    async with server(journal, Scripted([*script, ANSWER])) as served:
        run = await served.finished(Agent("finder", provider="p0", tools=[look]))
        assert (await interventions(served, run))[0]["action"] == "steer"
        await mark(served, run, 1, "right")
        assert await export(served, journal) == {}
        await mark(served, run, 1, "wrong")
        assert [record["label"] for record in (await export(served, journal)).values()] == ["productive"]


async def test_a_cut_saves_the_rest_of_the_providers_own_limit(journal):
    async with (
        servers.serve(servers.Reply(loop=LOOP), ANSWER) as model,
        server(journal, model.provider("anthropic", max_tokens=900)) as served,
    ):
        [found] = await interventions(served, await served.finished(WRITER))
    assert "its limit of 900 tokens" in found["saved"]["method"]


async def test_a_childs_halt_saves_no_more_than_its_parents_budget(journal):
    async def main(ctx):
        return (await (child := await ctx.launch(fixer(), "Fix it")).result()) and child.id

    async with server(journal, stuck()) as served:
        parent = await served.finished(Agent("lead", main=main, stop=Turns(20)))
        last = (await interventions(served, (await served.api.get(f"runs/{parent}"))["output"]))[-1]
    assert f"the {20 - last['turn']} turns left" in last["saved"]["method"]


@pytest.mark.parametrize("query", ["", "&agent=writer"])
async def test_a_damaged_event_does_not_hold_up_those_after_it(journal, query):
    async with server(journal) as served:
        await served.finished(WRITER)
        with closing(sqlite3.connect(journal)) as database, database:
            damage = "UPDATE events SET body = ?, type = 'provider_failed' WHERE seq = 1"
            database.execute(damage, [b'{"ty\n\npe'])
        assert await served.api.get("providers")
        async with served.api.request("GET", f"events?after=0{query}") as response:
            with anyio.fail_after(60):
                read = (event async for _, event in frames(response) if event)
                seen = [await anext(read) for _ in range(3)]
    assert [event["type"] for event in seen] == ["events_missed", "turn_committed", "run_finished"]
