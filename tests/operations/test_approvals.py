"""Requests for approval through the API, and what a transcript says of each call."""

import anyio
import pytest

from supervisor import Agent, Policy, UsageError, tool
from supervisor.messages import ToolCall
from supervisor.testing import Reply, Scripted, call
from tests.operations.kit import ANSWER, Stepper, run_tests, server

pytestmark = pytest.mark.anyio


class Database:
    def __init__(self, **settings):
        self.dropped = []

        async def drop(table: str, rows: int = 0) -> str:
            """Drop a table."""
            self.dropped.append((table, rows) if rows else table)
            return f"Dropped {table}."

        self.drop = tool(drop, approval=True, **settings)

    def clerk(self, *tools, provider="p0"):
        return Agent("clerk", provider=provider, tools=[self.drop, *tools])


async def asked(run, number=1):
    with anyio.fail_after(60):
        while len(run.approvals) < number:
            await anyio.sleep(0.01)
    return run.approvals[number - 1].call_id


async def requests_of(api, run, number=1):
    with anyio.fail_after(60):
        while len(found := (await api.get(f"runs/{run}"))["approval_requests"]) != number:
            await anyio.sleep(0.02)
    return found


def calls_in(page):
    return [each for message in page["messages"] for each in message["calls"]]


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.fleet)])
def either_journal(request):
    return request.getfixturevalue("journal" if request.param == "sqlite" else "database")


async def test_a_request_is_listed_exactly_and_an_approval_runs_it_once(journal):
    arguments = '{ "table":"b",\n"rows": 9007199254740993}'
    database = Database()
    async with server(journal, Scripted([ToolCall("c1", "drop", arguments), ANSWER])) as served:
        api, run = served.api, await served.supervisor.launch(database.clerk(), "Tidy up")
        [request] = await requests_of(api, run.id)
        assert (request["call_id"], request["arguments"], request["caller"]) == ("c1", arguments, "clerk")

        path = f"runs/{run.id}/approve"
        assert "call_id" in await api.post(path, {}, 400)
        assert "call_id" in await api.post(path, {"call_id": ""}, 400)
        assert "10,000" in await api.post(path, {"call_id": "c1", "reason": "x" * 10_001}, 400)
        assert "c1" in await api.post(path, {"call_id": "c2\0"}, 409)
        await api.post("runs/nothing/approve", {"call_id": "c1"}, 404)
        assert database.dropped == []

        assert (await api.post(path, {"call_id": "c1", "reason": None}))["approvals"] == 0
        page = await api.until(run.id, "completed")
        await api.post(path, {"call_id": "c1"})
        assert "already approved" in await api.post(f"runs/{run.id}/deny", {"call_id": "c1"}, 409)
    assert (database.dropped, page["approval_requests"]) == ([("b", 9007199254740993)], [])


async def test_a_run_needs_attention_for_as_long_as_it_asks_even_while_it_works(either_journal):
    database, stepper = Database(), Stepper()
    script = Scripted([Reply(calls=[call("drop", table="a"), call("step")]), ANSWER])
    async with server(either_journal, script) as served:
        api = served.api
        bystander = await served.supervisor.launch(
            Agent("b", main=lambda ctx: ctx.receive()), ',"approvals":1'
        )
        run = await served.supervisor.launch(database.clerk(stepper.step), "Tidy up")
        [request] = await requests_of(api, run.id)
        await api.until(run.id, "running")
        for query in ("attention=1", "approval=1", "approval=1&search=tidy&status=running"):
            listed = await api.get(f"runs?{query}")
            assert [(each["id"], each["approvals"]) for each in listed["runs"]] == [(run.id, 1)]
            assert (listed["attention"], listed["approval"]) == (1, 1)
        await api.post(f"runs/{run.id}/deny", {"call_id": request["call_id"]})
        listed = await api.get("runs?attention=1")
        assert (listed["runs"], listed["attention"], listed["approval"]) == ([], 0, 0)
        bystander.cancel()
        run.cancel()


async def test_each_call_has_its_own_fate_though_the_provider_repeats_an_id(journal):
    database, same = Database(), ToolCall("call_0", "drop", '{"table": "a"}')
    hurried = tool(Database().drop.function, name="hurried", approval=True, approval_seconds=0.01)
    script = Scripted([same, same, call("hurried", table="b"), same, ANSWER])
    async with server(journal, script) as served:
        api, run = served.api, await served.supervisor.launch(database.clerk(hurried), "Tidy up")
        for action, reason in (("deny", "Not yet"), ("approve", None)):
            [request] = await requests_of(api, run.id)
            await api.post(f"runs/{run.id}/{action}", {"call_id": request["call_id"], "reason": reason})
        with anyio.fail_after(60):
            while len(script.requests) < 4:
                await anyio.sleep(0.01)
        await requests_of(api, run.id)
        assert calls_in(await api.get(f"runs/{run.id}"))[-1]["approval"]["outcome"] == "waiting"
        await api.post(f"runs/{run.id}/message", {"text": "Leave it"})
        page = await api.until(run.id, "completed")
        [counted] = (await api.get(f"runs/{run.id}/calls"))["calls"].values()
    fates = [(each["approval"]["outcome"], each["approval"]["reason"]) for each in calls_in(page)]
    assert fates == [("denied", "Not yet"), ("approved", None), ("expired", None), ("withdrawn", None)]
    results = [message for message in page["messages"] if message["role"] == "tool"]
    assert [message["is_denial"] for message in results] == [True, False, True, False]
    assert (counted["ran"], counted["denied"], counted["blocked"]) == (1, 1, 0)


async def test_a_call_to_an_agent_leads_to_its_child_which_has_only_its_own_requests(journal):
    database = Database()

    def clerk_says(request):
        last = request.messages[-1]
        return ANSWER if last.role == "tool" else call("drop", table=last.text)

    lead_says = Scripted([Reply(calls=[call("ask", task="a"), call("ask", task="b")]), ANSWER])
    lead = Agent("lead", provider="p0", tools=[tool(database.clerk(provider="p1"), name="ask")])
    async with server(journal, lead_says, Scripted([clerk_says])) as served:
        api, run = served.api, await served.supervisor.launch(lead, "Tidy up")
        await requests_of(api, run.id, 2)
        children = [each["child"]["id"] for each in calls_in(await api.get(f"runs/{run.id}"))]
        for child, table in zip(children, "ab", strict=True):
            [request] = await requests_of(api, child)
            assert (request["arguments"], request["caller_run"]) == (f'{{"table":"{table}"}}', child)
            await api.post(f"runs/{child}/approve", {"call_id": request["call_id"]})
            [made] = calls_in(await api.until(child, "completed"))
            assert made["approval"]["outcome"] == "approved"
        await api.until(run.id, "completed")
    assert database.dropped == ["a", "b"]


async def denied_until_halted(served, database):
    run = await served.supervisor.launch(database.clerk(), "Tidy up")
    for _ in range(3):
        await run.deny(await asked(run), "No")
    await run.result()
    return run.id


async def marked_wrong(api, run, kind):
    """Return the evidence of a run's first intervention of that kind, which no setting or fit may claim."""
    found = next(
        each for each in (await api.get(f"runs/{run}/timeline"))["interventions"] if each["kind"] == kind
    )
    path = f"runs/{run}/interventions/{found['number']}"
    await api.post(f"{path}/mark", {"verdict": "wrong"})
    setting = await api.get(f"{path}/setting")
    assert (setting["toml"], setting["passes"], "no threshold" in setting["why"]) == (None, False, True)
    async with api.request("GET", "marks") as export:
        assert (await export.text(), export.headers["x-supervisor-left-out"]) == ("", "1")
    return await api.get(path)


async def test_asking_again_after_denials_is_shown_with_its_call_and_has_no_setting(journal):
    async with server(journal, Scripted([call("drop", table="a")])) as served:
        run = await denied_until_halted(served, Database())
        [shown] = (await marked_wrong(served.api, run, "denied_call"))["calls"]
    assert (shown["tool"], shown["times"], shown["result"]) == ("drop", 4, None)


@pytest.mark.parametrize("observe_only", [False, True])
async def test_a_circular_delegation_shows_only_the_call_that_made_it(journal, observe_only):
    inner = Agent("lead", provider="p1")
    script = Scripted([call("run_tests"), call("lead", task="Tidy up"), ANSWER])
    lead = Agent("lead", provider="p0", tools=[inner, run_tests], policy=Policy(observe_only=observe_only))
    async with server(journal, script, Scripted([ANSWER])) as served:
        run = await served.finished(lead, "Tidy up")
        shown = await marked_wrong(served.api, run, "circular_delegation")
    assert [each["tool"] for each in shown["calls"]] == ["lead"]


async def test_a_circular_launch_by_code_is_not_blamed_on_a_reply(journal):
    async def main(ctx):
        await ctx.generate("Look around")
        with pytest.raises(UsageError, match="loop"):
            await ctx.launch(Agent("lead", provider="p0"), ctx.task)
        await ctx.generate("Try something else")

    async with server(journal, Scripted([call("run_tests"), ANSWER])) as served:
        run = await served.finished(Agent("lead", provider="p0", main=main, tools=[run_tests]), "Tidy up")
        shown = await marked_wrong(served.api, run, "circular_delegation")
    assert (shown["calls"], "own code" in shown["missing"]) == ([], True)
