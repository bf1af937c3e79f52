"""Restarts, shutdown, and agents that loop together."""

import asyncio
import itertools

import anyio
import pytest

from supervisor import Agent, ConfigError, ProviderError, Supervisor
from supervisor.testing import Scripted, call
from tests.runtime.kit import ANSWER, LOOPING, play, supervising, watch

pytestmark = pytest.mark.anyio


async def crash(ctx):
    raise ValueError("broken")


@pytest.mark.parametrize(
    ("restart", "starts", "status"), [("temporary", 1, "failed"), ("transient", 3, "completed")]
)
async def test_a_failed_agent_restarts_with_its_checkpoint_and_mailbox(restart, starts, status):
    seen = []

    async def main(ctx):
        seen.append(ctx.saved)
        await ctx.checkpoint([*(ctx.saved or []), await ctx.receive()])
        if len(ctx.saved) < 3:
            raise ValueError("broken")
        return ctx.saved

    async with Supervisor() as sup:
        run = await sup.launch(Agent("a", main=main, restart=restart))
        run.pause()
        for letter in "abc":
            await run.send(letter)
        run.unpause()
        played = await watch(run)
    assert (played.result.status, seen) == (status, [None, ["a"], ["a", "b"]][:starts])
    assert [(e.reason, e.detail) for e in played.of("run_restarted")] == [
        ("failed", "ValueError: broken")
    ] * (starts - 1)
    assert len(played.of("run_finished")) == 1


async def test_a_permanent_agent_restarts_until_it_is_told_to_finish():
    async def main(ctx):
        await anyio.sleep(200)
        return "done"

    async with Supervisor() as sup:
        run = await sup.launch(Agent("a", main=main, restart="permanent"))
        await anyio.sleep(2100)
        run.finish()
        played = await watch(run)
    assert (played.result.output, len(played.of("run_restarted"))) == ("done", 10)


async def test_the_built_in_loop_goes_on_from_its_failure_or_is_given_its_task_again():
    ran = []

    async def pay() -> str:
        ran.append(1)
        return "Paid."

    provider = Scripted([call("pay"), ProviderError("auth", "expired"), ANSWER])
    played = await play(provider, tools=[pay], restart="transient")
    assert (played.result.output, ran, len(played.run.history)) == (ANSWER, [1], 4)

    played = await play(
        Scripted(["Sunny.", "Rain now."]), task="Weather?", restart="permanent", max_restarts=1
    )
    assert [message.text for message in played.run.history] == ["Weather?", "Sunny.", "Weather?", "Rain now."]


@pytest.mark.parametrize(("limit", "window"), [(5, 300), (40, 1)])
async def test_restarts_back_off_and_reach_their_limit(limit, window):
    times = []

    async def main(ctx):
        times.append(anyio.current_time())
        await crash(ctx)

    played = await play(
        Scripted([ANSWER]), main=main, restart="transient", max_restarts=limit, restart_seconds=window
    )
    assert (played.result.reason, len(times)) == ("restart_limit", limit + 1)
    assert isinstance(played.result.error, ValueError)
    assert [b - a for a, b in itertools.pairwise(times)][:8] == [0.5, 1, 2, 4, 8, 16, 30, 30][:limit]


async def test_a_halt_or_a_cancellation_is_not_undone():
    assert (await play(Scripted([LOOPING]), restart="permanent")).result.status == "halted"
    async with Supervisor() as sup:
        run = await sup.launch(Agent("a", main=crash, restart="permanent"))
        await anyio.sleep(0.1)  # in its first backoff
        run.cancel()
        played = await watch(run)
    assert (played.result.status, len(played.of("run_restarted"))) == ("cancelled", 1)


async def test_a_restart_limit_fails_upward_and_siblings_restart_only_with_their_parent():
    siblings = []

    async def parent(ctx):
        siblings.append(await ctx.launch(Agent("steady", main=lambda ctx: ctx.receive())))
        await ctx.launch(Agent("flaky", main=crash, restart="transient", max_restarts=2))
        await anyio.sleep_forever()

    async def root(ctx):
        await ctx.launch(Agent("parent", main=parent, restart="transient", max_restarts=1))
        await anyio.sleep_forever()

    played = await play(Scripted([ANSWER]), main=root)
    assert played.result.reason == "child_failed"
    assert "'flaky'" in played.result.detail
    assert [(await run.result()).reason for run in siblings] == ["parent_ended"] * 2
    assert not (await watch(siblings[0])).of("run_restarted")


async def test_a_temporary_childs_failure_is_only_a_result():
    async def main(ctx):
        return (await (await ctx.launch(Agent("c", main=crash))).result()).status

    assert (await play(Scripted([ANSWER]), main=main)).result.output == "failed"


async def test_shutdown_goes_from_the_newest_run_to_the_oldest():
    order = []

    async def main(ctx):
        for name in ctx.task or ():
            await ctx.launch(Agent(name, main=main))
        try:
            await anyio.sleep_forever()
        finally:
            with anyio.CancelScope(shield=True):
                order.append(ctx.run.agent)
                await anyio.sleep(1)
                order.append(ctx.run.agent)

    with anyio.move_on_after(5):  # even when the host itself is cancelled
        async with Supervisor() as sup:
            await sup.launch(Agent("a", main=main))
            await sup.launch(Agent("b", main=main), "cd")
            await anyio.sleep_forever()
    assert "".join(order) == "bbddccaa"


async def test_an_agent_that_will_not_stop_is_left_behind_at_the_deadline():
    release = anyio.Event()

    async def stubborn(ctx):
        while not release.is_set():
            with anyio.CancelScope(shield=True), pytest.raises(asyncio.CancelledError):  # noqa: PT012
                await release.wait()
                raise asyncio.CancelledError

    async def parent(ctx):
        await ctx.launch(Agent("stubborn", main=stubborn))
        await anyio.sleep_forever()

    async with Supervisor(shutdown_seconds=3) as sup:
        runs = [await sup.launch(Agent("a", main=main)) for main in (lambda c: c.receive(), parent, stubborn)]
        await anyio.sleep(1)
        start = anyio.current_time()
    assert anyio.current_time() - start == 5
    release.set()
    await anyio.sleep(1)
    for run in runs:
        assert [event.status for event in (await watch(run)).of("run_finished")] == ["cancelled"]


async def rally(reply, *, players=2, rounds=50, pause=0, progress=False):
    """Agents in a ring, each of which answers with `reply(round)`. Returns how each ended."""

    async def player(ctx):
        await anyio.sleep(1)
        to = runs[(runs.index(ctx.run) + 1) % players]
        for number in range(rounds):
            if number or ctx.run is not runs[0]:
                await ctx.receive()
            await anyio.sleep(pause)
            if progress and ctx.run is runs[-1]:
                await ctx.report_progress()
            await ctx.send(to.id, reply(number))
        await anyio.sleep(1000)

    async with supervising() as sup:
        runs = [await sup.launch(Agent("player", main=player)) for _ in range(players)]
        return [await watch(run) for run in runs]


@pytest.mark.parametrize("players", [2, 3])
@pytest.mark.parametrize("reply", [lambda _: "Thanks!", lambda n: {"ball": n % 2}])
async def test_agents_that_bounce_the_same_messages_are_halted(reply, players):
    ends = await rally(reply, players=players)
    assert [(end.result.status, end.result.reason) for end in ends] == [("halted", "loop")] * players
    assert {event.kind for end in ends for event in end.of("loop_detected")} == {"bounced_message"}


@pytest.mark.parametrize(
    "how",
    [
        {"reply": lambda n: n},
        {"reply": lambda _: "ping", "pause": 60},
        {"reply": lambda _: "next", "progress": True},
    ],
)
async def test_new_messages_heartbeats_and_work_are_no_loop(how):
    assert [(end.result.status, end.actions) for end in await rally(**how)] == [("completed", [])] * 2


@pytest.mark.parametrize("setting", [{"restart": "always"}, {"max_restarts": -1}, {"restart_seconds": 0}])
def test_a_bad_setting_is_named(setting):
    with pytest.raises(ConfigError, match=f"{next(iter(setting))}: "):
        Agent("a", main=crash, **setting)


@pytest.mark.parametrize(("batch", "status"), [(lambda n: n, "completed"), (lambda _: 7, "halted")])
@pytest.mark.parametrize("thanks", [False, True])
async def test_stock_replies_are_a_loop_only_if_all_between_them_repeats_too(batch, status, thanks):
    async def consumer(ctx):
        while True:
            if await ctx.receive() == "flush":
                await ctx.send(ctx.parent, "ok")

    async def producer(ctx):
        child = await ctx.launch(Agent("consumer", main=consumer))
        for number in range(30):
            await ctx.send(child, {"row": batch(number)})
            await ctx.send(child, "flush")
            await ctx.receive()
            if thanks:
                await ctx.send(child, "thanks")

    assert (await play(Scripted([ANSWER]), main=producer)).result.status == status


async def test_thanking_several_workers_for_different_jobs_is_no_loop():
    async def worker(ctx):
        while await ctx.receive(int):
            await ctx.send(ctx.parent, "done")

    async def lead(ctx):
        workers = [await ctx.launch(Agent("worker", main=worker)) for _ in range(2)]
        for job, each in enumerate(workers, 1):
            await ctx.send(each, job)
        for job in range(3, 40):
            await ctx.receive()
            await ctx.send(workers[job % 2], "thanks")
            await ctx.send(workers[job % 2], job)

    played = await play(Scripted([ANSWER]), main=lead)
    assert (played.result.status, played.actions) == ("completed", [])
