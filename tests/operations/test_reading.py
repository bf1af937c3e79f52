"""What the API says of runs and providers, and to whom."""

import io
import json
from urllib.parse import quote

import pytest

from supervisor import Agent, Policy, ProviderError
from supervisor.stop import Cost, Turns
from supervisor.testing import Reply, Scripted, call
from tests.operations.kit import ANSWER, FAILURE, LOOP, fixer, recovering, server, stuck, supervisor_of

pytestmark = pytest.mark.anyio
WRITER = Agent("writer", provider="p0")
TOKEN = "a-token-of-sixteen-or-more"


async def test_pages_of_runs_hold_each_once_while_more_are_launched(journal):
    async with server(journal) as served:
        launched = [await served.finished(WRITER) for _ in range(7)]
        seen, cursor = [], ""
        while cursor is not None:
            page = await served.api.get(f"runs?limit=3&cursor={cursor}")
            seen, cursor = seen + [run["id"] for run in page["runs"]], page["next"]
            await served.finished(WRITER)
    assert seen == launched[::-1]
    assert page["counts"]["completed"] == 9


async def test_filters_find_the_runs_of_other_processes(journal):
    async with supervisor_of(journal, stuck(), Scripted([Reply(fail_at=0)])) as other:
        halted = await other.launch(fixer(stop=Turns(2)), "Fix it")
        await halted.result()
        left = await other.launch(Agent("100%_done", provider="p1"), "Wait")
        async with server(journal) as served:
            assert [r["id"] for r in (await served.api.get("runs?status=running"))["runs"]] == [left.id]
    async with server(journal) as served:
        for query, wanted in {
            "status=interrupted": [left],
            "status=running": [],
            "status=halted,interrupted": [left, halted],
            "agent=fixer": [halted],
            "search=FIX": [halted],
            "search=%25_": [left],
            f"search={halted.id[2:11]}": [halted],
        }.items():
            page = await served.api.get(f"runs?{query}")
            assert [run["id"] for run in page["runs"]] == [run.id for run in wanted], query
    assert {name: n for name, n in page["counts"].items() if n} == {"halted": 1, "interrupted": 1}


async def test_a_halted_run_says_what_it_repeated_what_was_done_and_what_that_saved(journal):
    # The two scripts use the same call ids, as some servers do.
    first = Scripted([call("missing_tool"), call("run_tests", path="tests")], price={"input": 1, "output": 1})
    async with server(journal, first, stuck(price={"input": 2, "output": 2})) as served:
        run = await served.finished(fixer(stop=Turns(100) | Cost(50)))
        page, timeline = await served.api.get(f"runs/{run}"), await served.api.get(f"runs/{run}/timeline")
        last = timeline["interventions"][-1]
        evidence = await served.api.get(f"runs/{run}/interventions/{last['number']}")
    assert (page["status"], page["reason"], page["task"]) == ("halted", "loop", "Fix the failing test")
    assert {"block", "escalate", "halt"} <= {each["action"] for each in timeline["interventions"]}
    [repeated] = evidence["calls"]
    assert (repeated["tool"], repeated["times"]) == ("run_tests", page["turns"] - 1)
    assert FAILURE in repeated["result"]
    left = 100 - last["turn"]
    assert f"the {left} turns left" in last["saved"]["method"]
    assert page["saved_tokens"] == last["saved"]["tokens"]
    assert last["saved"]["cost"] == pytest.approx(2e-6 * page["saved_tokens"])
    assert page["trend"] == [point[2] for point in timeline["turns"]]
    assert [page["messages"][point[1]]["role"] for point in timeline["turns"]] == ["assistant"] * page[
        "turns"
    ]


@pytest.mark.parametrize(
    ("options", "limit", "whose"), [({}, 4096, "an assumed"), ({"max_tokens": 900}, 900, "its")]
)
async def test_a_cut_reply_is_kept_whole_and_saves_the_rest_of_its_limit(journal, options, limit, whose):
    async with server(journal, recovering(options=options)) as served:
        run = await served.finished(WRITER)
        [found] = (await served.api.get(f"runs/{run}/timeline"))["interventions"]
        evidence = await served.api.get(f"runs/{run}/interventions/1")
        page = await served.api.get(f"runs/{run}")
    assert evidence["text"].startswith("Anna looked at the empty garden. " + LOOP * 3)
    assert evidence["text"].endswith(evidence["quarantined"])
    assert found["dropped"]
    assert abs(found["saved"]["tokens"] - (limit - len(evidence["text"]) // 4)) <= 1
    assert f"{whose} limit of {limit:,}" in found["saved"]["method"]
    assert [message["text"] for message in page["messages"]] == ["Fix the failing test", ANSWER]
    assert len(page["messages"][0]["notes"]) == 1


async def test_observing_saves_nothing(journal):
    async with server(journal, Scripted([LOOP * 40]), policy=Policy(observe_only=True)) as served:
        run = await served.finished(WRITER)
        [found] = (await served.api.get(f"runs/{run}/timeline"))["interventions"]
        evidence = await served.api.get(f"runs/{run}/interventions/1")
    assert (found["enforced"], found["saved"], evidence["text"]) == (False, None, LOOP * 40)


async def test_a_transcript_comes_in_pages_and_a_huge_message_is_clipped(journal):
    async with server(journal, stuck()) as served:
        run = await served.finished(fixer(), "Fix " + "é" * 50_000)
        last = await served.api.get(f"runs/{run}?limit=3")
        pages = [await served.api.get(f"runs/{run}?limit=3&start={at}") for at in range(0, last["length"], 3)]
    assert [m["position"] for page in pages for m in page["messages"]] == list(range(last["length"]))
    assert last["start"] == last["length"] - 3
    assert "[30,004 characters left out]" in pages[0]["messages"][0]["text"]


@pytest.mark.parametrize("name", ["team/user 42?#%", "ünï", "a+b"])
async def test_a_conversation_of_any_name_is_shown_and_has_no_controls(journal, name):
    async with server(journal) as served:
        async with served.supervisor.conversation(name, provider="p0") as chat:
            async with chat.turn([{"role": "user", "content": "Hello"}]) as turn:
                _ = [item async for item in turn]
            path = f"runs/{quote(name, safe='')}"
            refusal = await served.api.post(f"{path}/pause", status=409)
        page = await served.api.get(path)
    assert (page["id"], page["controls"], page["messages"][-1]["text"]) == (name, [], ANSWER)
    assert "its client runs this conversation" in refusal


async def test_providers_show_their_breakers_spend_and_last_fault(journal):
    dead = Scripted([ProviderError("auth", "bad key")])
    async with server(journal, dead, Scripted([ANSWER], price={"input": 1e6, "output": 0})) as served:
        run = await served.finished(WRITER)
        first, second = (await served.api.get("providers"))["providers"]
    assert (first["breaker"], first["fallbacks"], first["last_fault"]["run"]) == ("open", ["p1"], run)
    assert (second["breaker"], second["last_fault"], second["spent"] > 1) == ("closed", None, True)


async def test_bad_requests_name_their_cause(journal):
    async with server(journal, agents=[WRITER]) as served:
        run = await served.finished(WRITER)
        for path, status, cause in [
            ("runs?limit=0", 400, "limit: '0'"),
            ("runs?limit=" + "9" * 30, 400, "from 1 to 500"),
            ("runs?status=haltd", 400, "halted"),
            ("runs?staus=halted", 400, "status"),
            ("runs?cursor=zz", 400, "cursor"),
            ("runs?search=%00", 400, "search"),
            ("runs/nope", 404, "no run 'nope'"),
            ("runs/%00", 404, "no run"),
            (f"runs/{run}?start=-1", 400, "start"),
            (f"runs/{run}/interventions/1", 404, "intervention 1"),
            (f"runs/{run}/pause", 405, "POST"),
            ("events?type=loop_detcted", 400, "loop_detected"),
            ("events?after=x", 400, "after"),
            ("events?after=999", 409, "another journal"),
            ("nothing", 404, "/api/runs"),
        ]:
            assert cause in await served.api.get(path, status), path
        for path, body, status, cause in [
            ("runs", {}, 400, "agent"),
            ("runs", {"agent": "writr"}, 400, "writer"),
            ("runs", {"agent": "writer", "task": " "}, 400, "task"),
            ("runs", {"agent": "writer", "tools": []}, 400, "tools"),
            ("runs", {"agent": "writer", "task": "x" * 2**22}, 413, "4 MiB"),
            (f"runs/{run}/message", {"text": ""}, 400, "text"),
            (f"runs/{run}/message", {"text": "More"}, 409, "completed"),
            (f"runs/{run}/interventions/1/mark", {"verdict": "maybe"}, 400, "verdict"),
        ]:
            async with served.api.request(
                "POST", path, data=io.BytesIO(json.dumps(body).encode())
            ) as response:
                assert (response.status, cause in await response.text()) == (status, True), cause
        assert (await served.api.get("runs"))["counts"]["completed"] == 1


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "http://other.test"},
        {"origin": "null"},
        {"sec-fetch-site": "same-site"},
        {"host": "other.test"},
    ],
)
async def test_another_origin_is_refused(journal, headers):
    async with server(journal, agents=[WRITER]) as served:
        for path in ("runs", "events", "marks", "providers"):
            await served.api.get(path, 403, headers=headers)
        await served.api.post("runs", {"agent": "writer"}, 403, headers=headers)
        assert (await served.api.get("runs"))["runs"] == []


async def test_with_a_token_only_the_empty_page_is_open(journal, monkeypatch):
    monkeypatch.setenv("SUPERVISOR_TOKEN", TOKEN)
    async with server(journal, agents=[WRITER]) as served:
        run = await served.finished(WRITER)
        for path in ("runs", f"runs/{run}", "events", "marks", "agents", "providers"):
            await served.api.get(path, 401)
        assert await served.api.get("runs", headers={"authorization": f"Bearer {TOKEN}"})
        async with served.api.http.get(served.api.url, headers={"sec-fetch-site": "cross-site"}) as page:
            assert (page.status, run in await page.text()) == (200, False)
