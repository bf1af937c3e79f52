"""What a custom agent does not do again after a restart or a halt, and the steer that comes too late."""

from functools import partial

import anyio
import pytest

from supervisor import Agent, Supervisor, tool
from supervisor._agents import effects, lifecycle, runtime
from supervisor.stop import Turns
from supervisor.testing import Reply, Scripted, call
from tests.journal.kit import crash_image, until
from tests.runtime.kit import ANSWER, Gated, assert_valid, supervising

pytestmark = pytest.mark.anyio


@pytest.fixture(autouse=True)
def no_backoff(monkeypatch):
    monkeypatch.setattr(lifecycle, "FIRST_BACKOFF", 0.0)


@pytest.fixture(params=["no journal", "journal"])
def journal(request, tmp_path):
    return tmp_path / "runs.db" if request.param == "journal" else None


class Shop:
    def __init__(self):
        self.done, self.starts = [], 0

    async def charge(self, order: str) -> dict:
        self.done.append(order)
        if order == "flaky" and self.done.count(order) == 1:
            raise ConnectionError
        if order == "slow":
            await anyio.sleep_forever()
        return {"order": order, "receipt": len(self.done)}

    def agent(self, main, **settings):
        async def counted(ctx):
            self.starts += 1
            return await main(ctx)

        tools = [tool(self.charge, timeout_seconds=0.2), tool(self.charge, name="look", idempotent=True)]
        return Agent("a", main=counted, tools=tools, **settings)

    async def play(self, main, journal, restart="transient"):
        async with Supervisor(journal=journal) as sup:
            return await (await sup.launch(self.agent(main, restart=restart))).result()


@pytest.fixture
def shop():
    return Shop()


async def test_a_restart_runs_only_what_is_idempotent_or_failed_again(shop, journal):
    async def main(ctx):
        made = [
            ("charge", "tea"),
            ("charge", "tea"),
            ("look", "stock"),
            ("charge", "flaky"),
            ("charge", "slow"),
        ]
        results = [await ctx.call(name, order=order) for name, order in made]
        assert shop.starts == 3
        return [each.value and each.value["receipt"] for each in results]

    assert (await shop.play(main, journal)).output == [1, 2, 8, 7, None]
    assert shop.done == ["tea", "tea", "stock", "flaky", "slow", "stock", "flaky", "stock"]


async def test_a_checkpoint_makes_the_same_call_a_new_one(shop, journal):
    async def main(ctx):
        for number in range(ctx.saved or 0, 3):
            await ctx.call("charge", order="tea")
            assert number != 1 or shop.starts == 2
            await ctx.checkpoint(number + 1)

    assert ((await shop.play(main, journal)).status, shop.done) == ("completed", ["tea"] * 3)


async def test_a_new_message_makes_the_same_call_a_new_one(shop, journal):
    async def main(ctx):
        await ctx.call("charge", order="setup")
        message = await ctx.receive()
        await ctx.call("charge", order="tea")
        assert message == "second"

    async with Supervisor(journal=journal) as sup:
        run = await sup.launch(shop.agent(main, restart="transient"))
        await run.send("first")
        await run.send("second")
        assert ((await run.result()).status, shop.done) == ("completed", ["setup", "tea", "tea"])


async def test_each_round_of_a_permanent_agent_is_new_work(shop, journal):
    async def main(ctx):
        await ctx.call("charge", order="tea")
        if shop.starts == 2:
            ctx.run.finish()

    await shop.play(main, journal, "permanent")
    assert shop.done == ["tea", "tea"]


async def test_past_the_bound_an_old_call_is_known_only_to_have_run(shop, monkeypatch):
    monkeypatch.setattr(effects, "KEPT_BYTES", 1000)

    async def main(ctx):
        results = [await ctx.call("charge", order=word * 20) for word in ("tea", "coffee", "milk", "jam")]
        assert shop.starts == 2
        return results

    first, *_, last = (await shop.play(main, None)).output
    assert ("no longer kept" in first.text, last.value["receipt"], len(shop.done)) == (True, 4, 4)


async def test_an_agent_with_no_checkpoint_keeps_only_so_many_calls_and_says_so(shop, monkeypatch, caplog):
    monkeypatch.setattr(effects, "KEPT_STEPS", 2)

    async def main(ctx):
        for order in ("tea", "milk", "jam"):
            await ctx.call("charge", order=order)
        assert shop.starts == 2

    await shop.play(main, None)
    assert shop.done == ["tea", "milk", "jam", "tea"]
    assert "a restart repeats the first 1;" in caplog.text


TEA = call("charge", order="tea")


@pytest.mark.parametrize(
    ("prompt", "again", "done"),
    [
        ("Charge it.", [TEA], ["tea"]),
        ("Charge it.", [Reply(calls=[TEA, call("charge", order="jam"), TEA])], ["tea", "jam"]),
        ("Charge it.", [TEA, TEA], ["tea", "tea"]),
        ("Charge the next customer.", [TEA], ["tea", "tea"]),
    ],
)
async def test_a_model_that_is_prompted_again_repeats_a_call_only_if_it_insists(
    shop, journal, prompt, again, done
):
    async def main(ctx):
        await ctx.answer("Charge it." if shop.starts == 1 else prompt)
        assert shop.starts == 2

    async with supervising(model := Scripted([TEA, "Charged.", *again, ANSWER]), journal=journal) as sup:
        result = await (await sup.launch(shop.agent(main, provider="p0", restart="transient"))).result()
    assert (result.status, shop.done) == ("completed", done)
    assert_valid(model.requests[-1].messages)
    told = model.requests[3].messages[-1].text
    assert (told.startswith("[Not run again") and '"receipt":1' in told) == (prompt == "Charge it.")


async def test_a_prompt_that_main_gives_twice_is_two_pieces_of_work(shop, journal):
    async def main(ctx):
        for number in range(2):
            await ctx.answer("Charge it.")
            assert (shop.starts, number) != (1, 0)

    script = [TEA, "Charged.", TEA, "That was done before.", TEA, ANSWER]
    async with supervising(Scripted(script), journal=journal) as sup:
        result = await (await sup.launch(shop.agent(main, provider="p0", restart="transient"))).result()
    assert (result.status, shop.done) == ("completed", ["tea", "tea"])


@pytest.mark.parametrize("kept", [0, 1000])
async def test_a_restart_starts_no_child_again_that_has_completed_with_an_effect(
    shop, journal, monkeypatch, kept
):
    monkeypatch.setattr(runtime, "KEPT_RUNS", kept)

    async def worker(ctx):
        name, order = ctx.task.split()
        result = await ctx.call(name, order=order)
        if order == "letter":
            await ctx.send(ctx.parent, "Posted.")
        return result.value["receipt"]

    async def manager(ctx):
        return (await (await ctx.launch(child, "charge cake")).result()).output

    async def main(ctx):
        jobs = [(child, "charge tea"), (child, "look stock"), (child, "charge letter")]
        jobs.append((Agent("manager", main=manager), None))
        outputs = [(await (await ctx.launch(*job)).result()).output for job in jobs]
        await ctx.receive()
        assert shop.starts == 3
        return outputs

    child = Agent("worker", main=worker, tools=[shop.charge, tool(shop.charge, name="look", idempotent=True)])
    assert (await shop.play(main, journal)).output == [1, 7, 8, 4]
    assert shop.done == ["tea", "stock", "letter", "cake", *["stock", "letter"] * 2]


async def test_what_a_halt_keeps_of_children_and_a_models_calls_outlives_the_process(shop, path):
    child = Agent("worker", main=lambda ctx: ctx.call("charge", order="cake"), tools=[shop.charge])

    async def main(ctx):
        await (await ctx.launch(child, "Bake.")).result()
        await ctx.answer("Charge it.")
        if shop.starts == 1:
            await ctx.generate("Write the receipt.")

    agent = shop.agent(main, provider="p0", stop=Turns(2))
    async with supervising(Scripted([TEA, "Charged."]), journal=path) as sup:
        run = await sup.launch(agent)
        assert (await run.result()).status == "halted"
    async with supervising(Scripted([TEA, ANSWER]), journal=path) as sup:
        [run] = await sup.resume(agent, run=run.id, message="Please go on.")
        assert ((await run.result()).status, shop.done) == ("completed", ["cake", "tea"])


async def test_a_halt_among_concurrent_calls_repeats_none_of_them(shop, journal):
    async def main(ctx):
        async with anyio.create_task_group() as tasks:
            for order in ("tea", "slow", "tea"):
                tasks.start_soon(partial(ctx.call, "charge", order=order))
            while shop.starts == 1:
                await ctx.generate(f"Write line {len(ctx.run.history)}.")
                while len(shop.done) < 3:
                    await anyio.sleep(0.001)

    async with supervising(Scripted([ANSWER]), journal=journal) as sup:
        run = await sup.launch(shop.agent(main, provider="p0", stop=Turns(1)))
        assert (await run.result()).status == "halted"
        await run.send("Please go on.")
        assert ((await run.result()).status, sorted(shop.done)) == ("completed", ["slow", "tea", "tea"])


@pytest.mark.parametrize("way", ["send", "steer", "resume"])
async def test_a_reopened_halt_charges_nothing_twice(shop, path, way):
    async def main(ctx):
        paid = await ctx.call("charge", order="tea")
        for number in range(2 if shop.starts == 1 else 1):
            await ctx.generate(f"Write line {number} of the receipt.")
        return paid.value

    agent = shop.agent(main, provider="p0", stop=Turns(1))
    async with supervising(Scripted(["One.", ANSWER]), journal=path) as sup:
        run = await sup.launch(agent)
        assert (await run.result()).status == "halted"
        if way != "resume":
            await getattr(run, way)("Please go on.")
            result = await run.result()
    if way == "resume":
        async with supervising(Scripted([ANSWER]), journal=path) as sup:
            [run] = await sup.resume(agent, run=run.id, message="Please go on.")
            result = await run.result()
    assert (result.output, shop.done) == ({"order": "tea", "receipt": 1}, ["tea"])


@pytest.mark.parametrize(
    ("finish", "output"),
    [(lambda reply: reply.text, "Cats, then."), (lambda reply: len(reply.text), len(ANSWER))],
)
async def test_a_steer_during_the_last_reply_is_answered(shop, journal, finish, output):
    async def main(ctx):
        return finish(await ctx.answer())

    model = Gated([ANSWER, call("charge", order="cat"), "Cats, then."])
    async with supervising(model, journal=journal) as sup:
        run = await sup.launch(shop.agent(main, provider="p0"), "Tell me about the dog.")
        async with run.stream() as items:
            await anext(items)
        await run.steer("Make it a cat.")
        model.gate.set()
        assert ((await run.result()).output, shop.starts, shop.done) == (output, 1, ["cat"])
    assert model.requests[1].messages[-1].text == "Make it a cat."
    assert_valid(model.requests[2].messages)


async def test_a_crash_while_a_late_steer_is_answered_does_not_lose_it(path):
    async def main(ctx):
        reply = await ctx.answer()
        if not resumed:
            await ctx.run.steer("Make it a cat.")
        return reply.text

    async def wait() -> None:
        await anyio.sleep_forever()

    agent, resumed = Agent("a", provider="p0", main=main, tools=[wait]), False
    async with supervising(Scripted([ANSWER, call("wait")]), journal=path, shutdown_seconds=0) as sup:
        await until(await sup.launch(agent, "Tell me about the dog."), "turn_committed", 2)
        image, resumed = crash_image(path), True
    async with supervising(Scripted(["Cats, then."]), journal=image, shutdown_seconds=0) as sup:
        [run] = await sup.resume(Agent("a", provider="p0", main=main))
        assert (await run.result()).output == "Cats, then."
