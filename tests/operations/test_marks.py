"""An operator's marks, from the API to `supervisor calibrate`."""

import json

import pytest

from supervisor import Agent
from supervisor.testing import Reply, Scripted, call
from tests.operations.kit import ANSWER, LOOP, command, fixer, recovering, server, stuck

pytestmark = pytest.mark.anyio


async def export(served, journal):
    async with served.api.request("GET", "marks") as response:
        (journal.parent / "marks.jsonl").write_bytes(data := await response.read())
    return {record["id"]: record for record in map(json.loads, data.splitlines())}


async def mark(served, run, number, verdict):
    await served.api.post(f"runs/{run}/interventions/{number}/mark", {"verdict": verdict})


async def test_marks_are_kept_and_calibrate_finds_the_same_stops_in_them(journal):
    thinker = Scripted([Reply(reasoning=LOOP * 60), ANSWER])
    async with server(journal, recovering(), thinker, stuck()) as served:
        writer = await served.finished(Agent("writer", provider="p0"))
        thought = await served.finished(Agent("writer", provider="p1"))
        fixing = await served.finished(fixer("p2"))
        assert await export(served, journal) == {}
        await mark(served, writer, 1, "right")
        await mark(served, writer, 1, "wrong")
        await mark(served, thought, 1, "right")
        for number in (1, 2, 3):
            await mark(served, fixing, number, "right")
        await mark(served, fixing, 2, None)
    async with server(journal) as served:
        records = await export(served, journal)
        timeline = await served.api.get(f"runs/{fixing}/timeline")
    assert [each["verdict"] for each in timeline["interventions"][:3]] == ["right", None, "right"]
    assert {name: record["label"] for name, record in records.items()} == {
        f"{writer}/1": "productive",
        f"{thought}/1": "stuck",
        f"{fixing}/1": "stuck",
        f"{fixing}/3": "stuck",
    }
    assert "(Note" not in json.dumps(records)
    _, out, _ = await command(journal.parent, "calibrate", "marks.jsonl", "--json")
    result = json.loads(out)
    assert (result["bad"], result["current"]["caught"], result["current"]["false_stops"]) == (0, 3, 1)
    assert result["proposed"]["false_stops"] == 0


async def test_a_false_alarm_is_not_blamed_for_an_earlier_loop(journal):
    def look(place: str) -> str:
        """Look somewhere."""
        return {"shed": "Only tools.", "attic": "Old letters in a trunk.", "porch": "A tail wags."}[place]

    places = ["shed"] * 3 + ["attic"] + ["porch"] * 3
    async with server(
        journal, Scripted([*(call("look", place=place) for place in places), ANSWER])
    ) as served:
        run = await served.finished(Agent("finder", provider="p0", tools=[look]), "Find the dog")
        await mark(served, run, 2, "wrong")
        [record] = (await export(served, journal)).values()
    calls = [
        json.loads(c["function"]["arguments"]) for m in record["messages"] for c in m.get("tool_calls", ())
    ]
    assert [each["place"] for each in calls] == places[3:]
    assert record["messages"][0] == {"role": "user", "content": "Find the dog"}
