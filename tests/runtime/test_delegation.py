"""An agent as another's tool, and the bounds on children."""

from itertools import count

import anyio
import pytest

from supervisor import Agent, ConfigError, Policy, ProviderError, Supervisor, UsageError, tool
from supervisor.stop import Time, Turns
from supervisor.testing import Reply, Scripted, call
from tests.journal.kit import until
from tests.runtime.kit import ANSWER, LOOPING, add, forever, read, watch

pytestmark = pytest.mark.anyio

ASK = call("scout", task="Look under the porch.")


async def lead(script, scout_script, *, task="Find the dog.", scout=None, **settings):
    """Return how the lead's run went, its model, and the runs that were started."""
    async with Supervisor() as sup, sup.subscribe("run_started", buffer=9999) as starts:
        sup.register_provider("lead", model := Scripted(script))
        sup.register_provider("scout", Scripted(scout_script))
        scout = scout or Agent("scout", provider="scout", description="Searches one place.", tools=[add])
        played = await watch(
            await sup.launch(Agent("lead", provider="lead", tools=[scout], **settings), task)
        )
        started = []
        with anyio.move_on_after(1):
            async for event in starts:
                started.append(event)
    return played, model, started


async def test_a_call_launches_a_child_and_its_answer_is_the_result():
    played, model, started = await lead([ASK, ANSWER], [lambda request: f"Did: {request.messages[0].text}"])
    [schema] = model.requests[0].tools
    assert (schema.name, schema.description) == ("scout", "Searches one place.")
    assert schema.parameters["required"] == ["task"]
    assert model.requests[1].messages[-1].text == "Did: Look under the porch."
    assert [(each.agent, each.parent) for each in started] == [("lead", None), ("scout", played.run.id)]


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (LOOPING, "The agent 'scout' was halted before it finished (loop): "),
        (
            ProviderError("auth", "bad key"),
            "The agent 'scout' failed before it finished (providers_unavailable)",
        ),
    ],
)
async def test_a_child_that_does_not_finish_comes_back_as_an_error_that_says_why(step, words):
    played, model, _ = await lead([ASK, ANSWER], [step])
    result = model.requests[1].messages[-1]
    assert (played.result.status, result.is_error) == ("completed", True)
    assert result.text.startswith(words)


async def test_a_child_that_runs_out_of_restarts_fails_only_its_call():
    async def broken(ctx):
        raise ConnectionError

    scout = Agent("scout", main=broken, restart="transient", max_restarts=1)
    played, model, _ = await lead([ASK, ANSWER], [ANSWER], scout=scout)
    assert played.result.status == "completed"
    assert "failed before it finished (restart_limit)" in model.requests[1].messages[-1].text


@pytest.mark.parametrize("ending", ["unpause", "cancel"])
async def test_no_time_is_spent_on_waiting_for_a_paused_child(ending):
    runs = []

    async def scout(ctx):
        runs.append(ctx.run)
        ctx.run.pause()
        await ctx.report_progress()

    async def main(ctx):
        await ctx.call("middle", task="Find it.")
        await forever(ctx)

    middle = Agent(
        "middle", main=lambda ctx: ctx.call("scout", task="Look."), tools=[Agent("scout", main=scout)]
    )
    async with Supervisor() as sup:
        run = await sup.launch(Agent("lead", main=main, tools=[middle], stop=Time(60)))
        await anyio.sleep(3600)
        assert run.status == "running"
        getattr(runs[0], ending)()
        began = anyio.current_time()
        assert ((await run.result()).status, round(anyio.current_time() - began)) == ("halted", 60)


async def test_a_child_spends_from_its_parents_budget():
    numbers = count()
    played, _, _ = await lead(
        [ASK, ANSWER], [lambda _: call("add", a=0, b=7 ** next(numbers))], stop=Turns(5)
    )
    assert (played.result.reason, next(numbers)) == ("max_turns", 4)


async def test_a_child_may_take_longer_than_a_tool_and_children_work_side_by_side():
    async def slow(ctx):
        await anyio.sleep(7200)
        return {"searched": ctx.task}

    began, calls = anyio.current_time(), [call("scout", task=place) for place in ("barn", "field")]
    _, model, _ = await lead([Reply(calls=calls), ANSWER], [ANSWER], scout=Agent("scout", main=slow))
    assert [each.text for each in model.requests[1].messages[-2:]] == [
        '{"searched":"barn"}',
        '{"searched":"field"}',
    ]
    assert anyio.current_time() - began < 7300


@pytest.mark.parametrize(
    ("made", "words"), [(call("scout"), "'task' is missing"), (call("scout", task=" "), "empty")]
)
async def test_a_call_with_no_task_starts_no_child(made, words):
    _, model, started = await lead([made, ANSWER], [ANSWER])
    assert (words in model.requests[1].messages[-1].text, len(started)) == (True, 1)


async def test_passing_the_whole_task_to_a_specialist_is_no_loop():
    played, _, started = await lead([call("scout", task="Find the dog."), ANSWER], ["Found."])
    assert (played.actions, len(started)) == ([], 2)


async def test_a_model_that_hands_its_task_to_its_own_kind_is_stopped():
    twin = tool(Agent("lead", provider="scout"), name="helper")
    played, _, started = await lead([call("helper", task="find the  DOG")], [ANSWER], scout=twin)
    assert (played.result.reason, len(started)) == ("loop", 1)
    assert played.of("loop_detected")[0].kind == "circular_delegation"


async def test_a_model_may_start_only_so_many_children():
    calls = [call("scout", task=f"Search the {place}.") for place in ("barn", "field", "attic")]
    _, model, started = await lead([*calls, ANSWER], ["No.", "Only hay."], policy=Policy(max_children=2))
    assert (len(started), "max_children is 2" in model.requests[3].messages[-1].text) == (3, True)


@pytest.mark.parametrize(
    ("same_agent", "same_task", "policy", "levels", "words"),
    [
        (True, True, Policy(), 1, "the very task that it is working on"),
        (False, True, Policy(), 3, "handed down once more"),
        (True, False, Policy(), 9, "max_depth is 8"),
        (True, False, Policy(max_depth=20), 21, "max_depth is 20"),
        (True, True, Policy(observe_only=True), 9, "max_depth is 8"),
    ],
)
async def test_handing_down_ends(same_agent, same_task, policy, levels, words):
    runs = []

    async def main(ctx):
        runs.append(ctx.run)
        agent = Agent("a" if same_agent else f"a{len(runs)}", main=main)
        result = await (await ctx.launch(agent, ctx.task if same_task else f"Part {len(runs)}")).result()
        return result.detail or result.output

    async with Supervisor(policy=policy) as sup:
        result = await (await sup.launch(Agent("a", main=main), "Do it all.")).result()
        loops = await read(runs[-1].subscribe("loop_detected"))
    assert (len(runs), words in (result.detail or result.output), bool(loops)) == (levels, True, same_task)


async def test_code_may_launch_any_number_in_turn_but_not_at_once():
    async def quick(ctx):
        return ctx.task

    async def nested(ctx):
        await ctx.launch(Agent("idle", main=forever))
        await forever(ctx)

    async def main(ctx):
        for number in range(10):
            await (await ctx.launch(Agent("quick", main=quick), number)).result()
        for _ in range(2):
            await ctx.launch(Agent("nested", main=nested))
        await anyio.sleep(1)
        with pytest.raises(UsageError, match="max_children is 4"):
            await ctx.launch(Agent("quick", main=quick))

    async with Supervisor(policy=Policy(max_children=4)) as sup:
        assert (await (await sup.launch(Agent("a", main=main))).result()).status == "completed"


async def test_a_call_that_is_given_up_cancels_its_child():
    children = []

    async def child(ctx):
        children.append(ctx.run)
        await forever(ctx)

    async def main(ctx):
        with anyio.move_on_after(5):
            await ctx.call("scout", task="Look.")
        return (await children[0].result()).status

    async with Supervisor() as sup:
        run = await sup.launch(Agent("a", main=main, tools=[Agent("scout", main=child)]))
        assert (await run.result()).output == "cancelled"


async def test_a_call_to_an_agent_can_need_approval():
    tasks = []

    async def child(ctx):
        tasks.append(ctx.task)

    async with Supervisor() as sup:
        sup.register_provider("p", Scripted([ASK, ANSWER]))
        run = await sup.launch(
            Agent("a", provider="p", tools=[tool(Agent("scout", main=child), approval=True)]), "Go."
        )
        request = await until(run, "approval_requested")
        await anyio.sleep(60)
        assert not tasks
        await run.approve(request.call_id)
        await run.result()
    assert tasks == ["Look under the porch."]


async def test_a_specialist_that_cannot_run_is_found_at_the_launch():
    middle = Agent("middle", main=forever, tools=[Agent("scout", provider="typo")])
    async with Supervisor() as sup:
        with pytest.raises(ConfigError, match=r"agent 'scout'.*'typo'"):
            await sup.launch(Agent("a", main=forever, tools=[middle]))


def test_an_agent_that_would_never_return_is_no_tool():
    for settings in ({"interactive": True}, {"restart": "permanent"}):
        with pytest.raises(ConfigError, match="would never return"):
            Agent("a", provider="p", tools=[Agent("scout", provider="p", **settings)])
    with pytest.raises(ConfigError, match="stop condition"):
        tool(Agent("scout", provider="p"), timeout_seconds=5)
