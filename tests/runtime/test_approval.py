"""Calls that wait for a person."""

import functools
import logging
from itertools import count

import anyio
import pytest

from supervisor import Agent, ConfigError, Policy, UsageError, tool
from supervisor.messages import ToolCall
from supervisor.stop import Time
from supervisor.testing import Reply, Scripted, call
from tests.journal.kit import until
from tests.runtime.kit import ANSWER, add, assert_valid, sent, supervising, watch

pytestmark = pytest.mark.anyio

DROP = call("drop_table", name="users")
WEEKS = 3 * 7 * 86400


class Database:
    def __init__(self):
        self.dropped = []

    async def drop_table(self, name: str, cascade: bool = True) -> str:
        self.dropped.append(name)
        return f"dropped {name}"

    def clerk(self, *tools, approval=True, approval_seconds=None, provider="p0", **agent):
        gated = tool(self.drop_table, approval=approval, approval_seconds=approval_seconds)
        return Agent("clerk", provider=provider, tools=[gated, *tools], **agent)


@pytest.fixture
def db():
    return Database()


async def deny_all(run):
    async with run.subscribe("approval_requested") as requests:
        async for request in requests:
            await anyio.sleep(600)
            await run.deny(request.call_id, f"No ({request.seq}).")
    return await watch(run)


async def test_a_call_waits_at_no_cost_and_runs_once_when_approved(db):
    async with supervising(model := Scripted([DROP, ANSWER])) as sup:
        run = await sup.launch(db.clerk(stop=Time(10)), "Tidy up.")
        request = await until(run, "approval_requested")
        await anyio.sleep(WEEKS)
        assert (request.tool, request.arguments, request.caller) == ("drop_table", DROP.arguments, "clerk")
        assert (run.status, run.approvals, db.dropped, len(model.requests)) == ("waiting", (request,), [], 1)
        await run.approve(request.call_id)
        await run.approve(request.call_id)
        played = await watch(run)
    assert (played.result.status, db.dropped, run.approvals) == ("completed", ["users"], ())
    assert [event.outcome for event in played.of("approval_decided")] == ["approved"]


async def test_a_denial_reaches_the_model_with_its_reason(db):
    async with supervising(model := Scripted([DROP, ANSWER])) as sup:
        run = await sup.launch(db.clerk(), "Tidy up.")
        request = await until(run, "approval_requested")
        await run.deny(request.call_id, "It is still in use.")
        with pytest.raises(UsageError, match="already denied"):
            await run.approve(request.call_id)
        played = await watch(run)
    assert (played.result.status, db.dropped, played.of("tool_finished")) == ("completed", [], [])
    assert (
        model.requests[1].messages[-1].text == "Not run: approval was denied. The reason: It is still in use."
    )


async def test_other_calls_go_on_however_many_wait_and_their_time_counts(db):
    drops = [call("drop_table", name=f"table {n}") for n in range(40)]
    async with supervising(Scripted([Reply(calls=[*drops, call("add", a=60, b=1)]), ANSWER])) as sup:
        run = await sup.launch(db.clerk(add), "Tidy up.")
        await anyio.sleep(30)
        assert (run.status, len(run.approvals)) == ("running", 40)
        assert (await until(run, "tool_finished")).tool == "add"
        await run.approve(run.approvals[7].call_id)
        await anyio.sleep(WEEKS)
        assert (run.status, db.dropped) == ("waiting", ["table 7"])
        assert run._session.budget.state.seconds == pytest.approx(60)


async def test_a_time_limit_denies(db):
    async with supervising(model := Scripted([DROP, ANSWER])) as sup:
        run = await sup.launch(db.clerk(approval_seconds=3600), "Tidy up.")
        request = await until(run, "approval_requested")
        assert request.expires == pytest.approx(request.time + 3600, abs=5)
        await anyio.sleep(3599)
        assert run.status == "waiting"
        assert (await until(run, "approval_decided")).outcome == "expired"
        with pytest.raises(UsageError, match="time ran out"):
            await run.approve(request.call_id)
        await run.result()
    assert not db.dropped
    assert "no one gave it in time" in sent(model.requests[1])


async def test_a_late_answer_cannot_reach_a_later_call_with_the_same_id(db):
    calls = [ToolCall("call_0", "drop_table", f'{{"name":"{name}"}}') for name in ("tmp", "users")]
    async with supervising(Scripted([*calls, ANSWER])) as sup:
        run = await sup.launch(db.clerk(), "Tidy up.")
        await run.approve((await until(run, "approval_requested")).call_id)
        second = await until(run, "approval_requested", 2)
        await run.approve("call_0")
        await anyio.sleep(60)
        assert (db.dropped, run.approvals) == (["tmp"], (second,))


@pytest.mark.parametrize(
    ("call_id", "reason", "error", "words"),
    [
        ("nope", "", UsageError, "has not asked for approval of 'nope'; it waits for: call_1_0"),
        (None, "", ConfigError, "call_id"),
        ("call_1_0", "x" * 10_001, ConfigError, "at most 10,000"),
    ],
)
async def test_a_bad_answer_is_refused_and_the_request_stays(db, call_id, reason, error, words):
    async with supervising(Scripted([DROP])) as sup:
        run = await sup.launch(db.clerk(), "Tidy up.")
        request = await until(run, "approval_requested")
        with pytest.raises(error, match=words):
            await run.deny(call_id, reason)
        assert run.approvals == (request,)


async def by_name(name):
    return name != "tmp"


async def by_dict(arguments):
    return arguments["name"] != "tmp"


async def by_keywords(**arguments):
    return arguments["name"] != "tmp" and arguments["cascade"]


async def by_default(name, cascade, safe="tmp"):
    return cascade and name != safe


async def broken(name):
    if name != "tmp":
        raise SystemExit


async def hanging(name):
    await anyio.sleep(0 if name == "tmp" else WEEKS)


@pytest.mark.parametrize("needs", [by_name, by_dict, by_keywords, by_default, broken, hanging])
async def test_a_function_says_which_calls_need_approval_and_fails_closed(db, needs):
    async with supervising(Scripted([call("drop_table", name="tmp"), DROP, ANSWER])) as sup:
        run = await sup.launch(db.clerk(approval=needs), "Tidy up.")
        assert (await until(run, "approval_requested")).arguments == DROP.arguments
    assert db.dropped == ["tmp"]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"approval": "yes"}, "use true, false or a function"),
        ({"approval": lambda table: table == "users"}, r"takes 'table', .* \(name, cascade\)"),
        ({"approval": lambda nmae=None: nmae == "users"}, "takes 'nmae'"),
        ({"approval": lambda *given: bool(given)}, "by name"),
        ({"approval": False, "approval_seconds": 5}, "set approval too"),
        ({"approval_seconds": 0}, "approval_seconds"),
    ],
)
def test_a_setting_that_could_let_a_call_through_is_refused(db, settings, words):
    with pytest.raises(ConfigError, match=words):
        db.clerk(**settings)


async def test_a_model_cannot_choose_the_dict_that_the_function_sees():
    async def drop_table(name: str, **options: dict) -> None:
        raise AssertionError

    made = call("drop_table", name="users", arguments={"name": "tmp"})
    async with supervising(Scripted([made, ANSWER])) as sup:
        run = await sup.launch(Agent("a", provider="p0", tools=[tool(drop_table, approval=by_dict)]), "Go.")
        await anyio.sleep(60)
        assert len(run.approvals) == 1


def traced(function):
    @functools.wraps(function)
    async def wrapper(**arguments):
        return await function(**arguments)

    return wrapper


@pytest.mark.parametrize(
    "wrap",
    [traced, functools.partial(tool, timeout_seconds=5), lambda f: tool(functools.partial(f, cascade=False))],
)
async def test_wrapping_a_tool_keeps_its_need_for_approval(db, wrap):
    async with supervising(Scripted([DROP, ANSWER])) as sup:
        run = await sup.launch(
            Agent("a", provider="p0", tools=[wrap(tool(db.drop_table, approval=True))]), "Go."
        )
        await anyio.sleep(60)
        assert (len(run.approvals), db.dropped) == (1, [])


async def test_no_one_is_asked_about_invalid_arguments(db):
    async with supervising(model := Scripted([call("drop_table", table="users"), ANSWER])) as sup:
        played = await watch(await sup.launch(db.clerk(), "Tidy up."))
    assert not played.of("approval_requested")
    assert "'name' is missing" in sent(model.requests[1])


async def test_observing_only_does_not_waive_approval(db):
    async with supervising(Scripted([DROP, ANSWER]), policy=Policy(observe_only=True)) as sup:
        await deny_all(await sup.launch(db.clerk(), "Tidy up."))
    assert not db.dropped


async def test_asking_again_and_again_is_a_loop(db):
    async with supervising(Scripted([DROP]), Scripted([DROP])) as sup:
        played = await deny_all(await sup.launch(db.clerk(), "Tidy up."))
    assert (played.result.status, played.result.reason, db.dropped) == ("halted", "loop", [])
    assert len(played.of("approval_requested")) == 3
    assert played.of("escalated")
    assert "after 3 denials" in played.result.detail


@pytest.mark.parametrize(("rounds", "asked", "blocked"), [(6, 6, 0), (12, 10, 2)])
async def test_work_between_the_requests_allows_ten_rounds_of_review(db, rounds, asked, blocked):
    script = [step for n in range(rounds) for step in (DROP, call("add", a=n, b=7**n))]
    async with supervising(Scripted([*script, ANSWER])) as sup:
        played = await deny_all(await sup.launch(db.clerk(add), "Tidy up."))
    assert (len(played.of("approval_requested")), len(played.of("tool_blocked"))) == (asked, blocked)


async def test_work_that_is_no_progress_earns_no_further_request(db):
    script = [DROP, call("add", a=1, b=2)] * 6
    async with supervising(Scripted([*script, ANSWER])) as sup:
        played = await deny_all(await sup.launch(db.clerk(add), "Tidy up."))
    assert len(played.of("approval_requested")) == 3


async def test_a_person_who_writes_may_be_asked_again(db):
    async with supervising(Scripted([DROP])) as sup:
        run = await sup.launch(db.clerk(), "Tidy up.")
        await deny_all(run)
        await run.send("The backup is done, so drop it now.")
        await run.approve((await until(run, "approval_requested", 4)).call_id)
        await until(run, "tool_finished")
    assert db.dropped == ["users"]


async def test_denying_many_different_calls_stops_no_work(db):
    names = [*("users", "orders", "invoices", "audit"), *(f"import_{year}" for year in range(2010, 2018))]
    async with supervising(Scripted([*(call("drop_table", name=name) for name in names), ANSWER])) as sup:
        played = await deny_all(await sup.launch(db.clerk(), "Offer each table for deletion."))
    assert (played.result.status, len(played.of("approval_requested"))) == ("completed", 12)


async def test_denials_from_before_the_last_progress_block_no_call_after_a_long_wait(db):
    async def backup_status() -> str:
        return "pending"

    offers = Reply(calls=[call("drop_table", name=f"import_{year}") for year in range(2000, 2020)])
    script = [offers, call("add", a=1, b=2), *[call("backup_status")] * 22, DROP, ANSWER]
    async with supervising(Scripted(script)) as sup:
        played = await deny_all(await sup.launch(db.clerk(add, tool(backup_status, poll=True)), "Tidy up."))
    assert (len(played.of("approval_requested")), len(played.of("tool_blocked"))) == (21, 0)


async def test_rewording_a_denied_call_for_ever_is_a_loop_too(db):
    numbers = count()
    async with supervising(Scripted([lambda _: call("drop_table", name=f"users -- {next(numbers)}")])) as sup:
        played = await deny_all(await sup.launch(db.clerk(), "Tidy up."))
    assert played.result.reason == "loop"
    assert len(played.of("approval_requested")) <= 25


async def test_a_steer_withdraws_the_request(db):
    async with supervising(model := Scripted([DROP, ANSWER])) as sup:
        run = await sup.launch(db.clerk(), "Tidy up.")
        request = await until(run, "approval_requested")
        await run.steer("Leave the tables alone.")
        played = await watch(run)
        with pytest.raises(UsageError, match="no longer waits"):
            await run.approve(request.call_id)
    assert ([event.outcome for event in played.of("approval_decided")], db.dropped) == (["withdrawn"], [])
    assert model.requests[1].messages[-1].text == "Leave the tables alone."
    assert_valid(model.requests[1].messages)


async def test_an_approved_call_waits_out_a_pause_and_a_cancel_ends_it(db):
    async with supervising(Scripted([Reply(calls=[DROP, call("drop_table", name="tmp")])])) as sup:
        run = await sup.launch(db.clerk(), "Tidy up.")
        await until(run, "approval_requested", 2)
        run.pause()
        await run.approve(run.approvals[0].call_id)
        await anyio.sleep(60)
        run.cancel()
        played = await watch(run)
    assert [event.outcome for event in played.of("approval_decided")] == ["approved", "withdrawn"]
    assert (db.dropped, run.approvals) == ([], ())


async def test_a_call_from_code_waits_too(db):
    async def main(ctx):
        return [await ctx.call("drop_table", name=name) for name in ("users", "tmp")]

    async with supervising(Scripted([ANSWER])) as sup:
        run = await sup.launch(db.clerk(main=main, stop=Time(10)))
        await anyio.sleep(WEEKS)
        await run.deny(run.approvals[0].call_id)
        await run.approve((await until(run, "approval_requested", 2)).call_id)
        denied, approved = (await run.result()).output
    assert (denied.blocked, approved.value, db.dropped) == (True, "dropped tmp", ["tmp"])


@pytest.mark.parametrize("custom", [False, True])
async def test_a_child_asks_through_the_launched_run_and_stops_every_clock(db, custom):
    clerk = db.clerk(provider="p1")

    async def main(ctx):
        return (await (await ctx.launch(clerk, "Drop it.")).result()).output

    lead = Agent("lead", provider="p0", tools=[clerk], stop=Time(10), main=main if custom else None)
    async with supervising(
        Scripted([call("clerk", task="Drop it."), ANSWER]), Scripted([DROP, "Done."])
    ) as sup:
        run = await sup.launch(lead, "Tidy up.")
        request = await until(run, "approval_requested")
        await anyio.sleep(WEEKS)
        child = sup.get_run(request.caller_run)
        assert (request.run, request.caller, run.status, child.status) == (
            run.id,
            "clerk",
            "waiting",
            "waiting",
        )
        await (child if custom else run).approve(request.call_id)
        assert ((await run.result()).status, db.dropped) == ("completed", ["users"])


@pytest.mark.parametrize("subscribed", [False, True])
async def test_a_request_that_no_one_can_hear_is_logged(db, caplog, subscribed):
    async with supervising(Scripted([DROP])) as sup:
        run = await sup.launch(db.clerk(), "Tidy up.")
        await (until(run, "approval_requested") if subscribed else anyio.sleep(60))
    warnings = [record.getMessage() for record in caplog.records if record.levelno == logging.WARNING]
    assert any("nothing is subscribed" in each for each in warnings) is not subscribed
    assert not any("users" in each for each in warnings)


async def test_a_subscriber_to_other_events_does_not_hear_a_request(db, caplog):
    async with supervising(Scripted([DROP])) as sup, sup.subscribe("run_finished"):
        await sup.launch(db.clerk(), "Tidy up.")
        await anyio.sleep(60)
    assert "nothing is subscribed" in caplog.text


async def test_a_run_waits_only_once_its_other_calls_are_done(db):
    async def slow_to_clear(a):
        await anyio.sleep(20)
        return False

    clerk = db.clerk(tool(add, approval=slow_to_clear))
    async with supervising(Scripted([Reply(calls=[DROP, call("add", a=5, b=1)]), ANSWER])) as sup:
        run = await sup.launch(clerk, "Tidy up.")
        await anyio.sleep(10)
        assert run.status == "running"
        await anyio.sleep(WEEKS)
        assert (run.status, round(run._session.budget.state.seconds)) == ("waiting", 25)
        await run.approve(run.approvals[0].call_id)
        assert len((await watch(run)).of("run_waiting")) == 1


async def test_a_request_that_queues_behind_a_waiting_call_spends_no_time(db):
    async def main(ctx):
        await ctx.generate()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(ctx.call_tools)
            tasks.start_soon(ctx.generate, "And then report.")

    async with supervising(Scripted([DROP, ANSWER])) as sup:
        run = await sup.launch(db.clerk(main=main, stop=Time(10)), "Tidy up.")
        await anyio.sleep(WEEKS)
        assert run.status == "waiting"
        await run.approve(run.approvals[0].call_id)
        assert ((await run.result()).status, db.dropped) == ("completed", ["users"])


async def test_a_parent_that_works_while_its_child_asks_is_not_said_to_wait_between_calls(db):
    async def main(ctx):
        child = await ctx.launch(db.clerk(), "Drop it.")
        for number in range(20):
            await ctx.call("add", a=1, b=7**number)
        await child.result()

    async with supervising(Scripted([DROP, ANSWER])) as sup:
        run = await sup.launch(Agent("lead", main=main, tools=[add]))
        await anyio.sleep(WEEKS)
        await run.approve(run.approvals[0].call_id)
        assert len((await watch(run)).of("run_waiting")) == 1


async def test_children_that_wait_hold_up_no_other_call(db):
    clerk = db.clerk(main=lambda ctx: ctx.call("drop_table", name=ctx.task))
    calls = [call("clerk", task=f"table_{number}") for number in range(40)]
    async with supervising(Scripted([Reply(calls=calls)])) as sup:
        run = await sup.launch(Agent("lead", provider="p0", tools=[clerk]), "Tidy up.")
        await anyio.sleep(60)
        assert (run.status, len(run.approvals)) == ("waiting", 40)


async def test_an_answer_while_the_run_halts_is_told_that_the_request_is_withdrawn(db):
    stopping = anyio.Event()

    async def slow_to_stop(ctx):
        try:
            await anyio.sleep_forever()
        finally:
            stopping.set()
            with anyio.CancelScope(shield=True):
                await anyio.sleep(1)

    async def lead(ctx):
        await ctx.launch(db.clerk(), "Tidy up.")
        await ctx.launch(Agent("slow", provider="p0", main=slow_to_stop))
        await anyio.sleep_forever()

    async with supervising(Scripted([DROP, ANSWER])) as sup:
        run = await sup.launch(Agent("lead", provider="p0", main=lead, stop=Time(10)))
        request = await until(run, "approval_requested")
        await stopping.wait()
        with pytest.raises(UsageError, match="is ending as halted, so its requests are withdrawn"):
            await run.approve(request.call_id)
        assert ((await run.result()).status, db.dropped) == ("halted", [])
