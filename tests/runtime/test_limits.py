"""Stop conditions, prices and spend caps."""

import math
import re

import anyio
import pytest

from supervisor import Agent, ConfigError, Halted, Policy, ProviderError
from supervisor._turn import budget
from supervisor.messages import Usage
from supervisor.providers import Price
from supervisor.stop import Cost, Mentions, Time, Tokens, Turns, When
from supervisor.testing import Reply, Scripted, call
from tests.runtime.kit import ANSWER, LOOPING, next_reply, play, supervising, watch

pytestmark = pytest.mark.anyio


async def page(number: int) -> str:
    await anyio.sleep(10)
    return " ".join(
        f"w{hash((number, at)):x}".translate(str.maketrans("0123456789", "ghijklmnop")) for at in range(9)
    )


def reader(**settings):
    """Works well for ever. A turn takes 10 seconds and 110 tokens, and at `PRICE` costs 1."""
    numbers = iter(range(10**6))

    def step(_):
        number = next(numbers)
        return Reply("DONE" if number == 3 else "", [call("page", number=number)], usage=Usage(100, 10))

    return Scripted([step], **settings)


PRICE = Price(input=5000, output=50_000)


@pytest.mark.parametrize(
    ("stop", "turns", "reason"),
    [
        (Turns(3), 3, "max_turns"),
        (Tokens(500), 5, "max_tokens"),
        (Cost(2), 2, "max_cost"),
        (Time(25), 3, "max_time"),
        (lambda spent: spent.turns == 7, 7, "stop_condition"),
        (Turns(9) | Cost(4), 4, "max_cost"),
        (Turns(9) & Cost(4), 9, "max_turns"),
        ((Turns(9) & Time(15)) | (Cost(6) & Tokens(1)), 6, "max_cost"),
        ((lambda spent: spent.reply == "DONE") | Turns(9), 4, "stop_condition"),
        (When(lambda spent: 1 / (2 - spent.turns) < 0), 2, "stop_condition"),
    ],
)
async def test_a_condition_halts_the_run_when_it_is_met(stop, turns, reason):
    played = await play(reader(price=PRICE), tools=[page], stop=stop)
    assert (played.result.status, played.result.reason) == ("halted", reason)
    assert played.result.cost == sum(event.cost for event in played.of("turn_committed")) == turns


@pytest.mark.parametrize("custom", [False, True])
@pytest.mark.parametrize(
    ("stop", "turns"), [(Mentions("DONE"), 4), (Mentions(re.compile("d.ne", re.I)) & Turns(6), 6)]
)
async def test_a_mention_completes_the_run(stop, turns, custom):
    main = (lambda ctx: ctx.answer()) if custom else None
    played = await play(reader(), tools=[page], stop=stop, main=main)
    assert (played.result.status, len(played.of("tool_finished"))) == ("completed", turns)


async def test_a_mention_ends_a_chat_that_would_wait():
    played = await play(Scripted(["Goodbye."]), interactive=True, stop=Mentions("Goodbye"))
    assert (played.result.status, played.result.output) == ("completed", "Goodbye.")


async def test_time_interrupts_a_tool_or_the_agents_own_code():
    for agent in ({"tools": [page]}, {"main": lambda ctx: anyio.sleep_forever()}):
        start = anyio.current_time()
        assert (await play(reader(), stop=Time(4), **agent)).result.reason == "max_time"
        assert anyio.current_time() - start == pytest.approx(4, abs=0.01)


async def test_the_defaults_are_finite_and_a_limit_of_the_same_kind_replaces_one(monkeypatch):
    assert (await play(reader(), main=lambda ctx: anyio.sleep_forever())).result.reason == "max_time"
    monkeypatch.setattr(budget, "DEFAULTS", (Turns(5), Tokens(1000)))
    for stop, turns in [(None, 5), (Cost(50), 5), (Turns(7), 7), (Turns(math.inf), 10)]:
        assert len((await play(reader(price=PRICE), tools=[page], stop=stop)).of("turn_committed")) == turns


async def test_limits_count_from_a_persons_message_and_not_while_waiting_for_one():
    replies = Scripted([f"It is {word}." for word in ("red", "far", "old", "wet", "new", "big")])
    async with supervising(replies) as sup:
        run = await sup.launch(Agent("a", provider="p0", interactive=True, stop=Turns(2) | Time(5)))
        async with run.stream() as items:
            for question in ("Colour?", "Distance?", "Age?"):
                await anyio.sleep(1000)
                await run.send(question)
                assert await next_reply(items)
        await run.send("tick", background=True)
        await run.send("tock", background=True)
        assert ((await run.result()).reason, len(replies.requests)) == ("max_turns", 4)


async def test_a_conversation_has_limits_for_each_message():
    messages = [{"role": "user", "content": "Read."}]
    async with supervising(reader()) as sup, sup.conversation("c", provider="p0", stop=Turns(2)) as chat:

        async def step():
            async with chat.turn(messages) as turn:
                messages.append(await turn.result())
            made = turn.message["tool_calls"][0]["id"]
            messages.append({"role": "tool", "tool_call_id": made, "content": await page(len(messages))})

        await step()
        await step()
        with pytest.raises(Halted, match=r"Turns\(2\)"):
            await step()
        messages.append({"role": "user", "content": "Go on with chapter two."})
        await step()


async def test_loopy_value_moves_a_soft_limit_and_never_a_hard_one():
    async def turns(provider, stop):
        played = await play(provider, tools=[page], stop=stop, policy=Policy(observe_only=True))
        return len(played.of("turn_committed"))

    async def fast(number: int) -> str:
        return "The same."

    assert 30 < await turns(reader(), Turns(20, soft=True)) <= 40
    assert await turns(reader(), Turns(20, soft=True) | Turns(25)) == 25
    observed = {"tools": [fast], "policy": Policy(observe_only=True)}
    for stop, expected in [(Turns(20, soft=True), range(10, 14)), (Turns(20), [20])]:
        played = await play(Scripted([call("fast", number=1)]), stop=stop, **observed)
        assert len(played.of("turn_committed")) in expected


async def test_aborted_attempts_count_by_estimate():
    played = await play(provider := Scripted([LOOPING], price=Price(1e6, 1e6)), stop=Cost(100))
    usage = played.result.usage
    assert (played.result.reason, usage.estimated) == ("max_cost", True)
    assert played.result.cost == usage.input_tokens + usage.output_tokens
    assert len(provider.requests) < 4


async def test_cached_input_has_its_own_price():
    reply = Reply(ANSWER, usage=Usage(1_000_000, 500_000, cached_tokens=800_000))
    assert (await play(Scripted([reply], price={"input": 10, "output": 2, "cached": 1}))).result.cost == 3.8
    assert (await play(Scripted([reply], price=Price(10, 2)))).result.cost == 11


async def test_children_draw_on_their_parents_budget():
    async def main(ctx):
        children.extend([await ctx.launch(Agent("c", provider="p0", tools=[page]), "Read.") for _ in "ab"])
        await anyio.sleep_forever()

    children = []
    played = await play(provider := reader(price=PRICE), main=main, stop=Cost(6))
    assert (played.result.reason, len(provider.requests)) == ("max_cost", 6)
    assert "max_cost" in [(await child.result()).reason for child in children]


async def test_many_short_children_do_not_use_up_the_default_on_turns(monkeypatch):
    async def main(ctx):
        runs = [await ctx.launch(Agent("c", provider="p0"), "Say it.") for _ in range(9)]
        return [(await run.result()).status for run in runs], (await ctx.answer()).text

    monkeypatch.setattr(budget, "DEFAULTS", (Turns(5),))
    assert (await play(Scripted([ANSWER]), main=main)).result.output == (["completed"] * 9, ANSWER)


async def test_a_cost_limit_needs_a_price_on_every_provider_that_might_answer():
    with pytest.raises(ConfigError, match="needs a price for provider 'p1'"):
        await play(reader(price=PRICE), reader(), stop=Turns(5) | Cost(1))

    async with supervising(reader()) as sup:
        parent = Agent("a", main=lambda ctx: ctx.launch(Agent("c", provider="p0"), "Read."), stop=Cost(1))
        assert "needs a price" in (await (await sup.launch(parent)).result()).detail


async def test_a_dead_server_cannot_run_up_the_fallbacks_bill():
    dead, big = Scripted([ProviderError("connection", "refused")]), reader(price=PRICE, spend_cap=5)
    async with supervising(dead, big) as sup:
        for _ in range(2):
            played = await watch(await sup.launch(Agent("a", provider="p0", tools=[page]), "Read."))
            assert (played.result.reason, len(big.requests)) == ("providers_unavailable", 5)
            assert "its spend_cap is 5" in played.result.detail


async def test_a_capped_provider_is_passed_over():
    assert (
        await play(reader(price=PRICE, spend_cap=2), Scripted([ANSWER]), tools=[page])
    ).result.output == ANSWER


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Turns(0), "turns: 0"),
        (lambda: Cost("5"), "cost: '5'"),
        (lambda: Time(math.nan), "seconds: nan"),
        (lambda: Mentions(""), "text: ''"),
        (lambda: Turns(1) or Cost(1), "not with `or`"),
        (lambda: Turns(1) | 5, "not a condition"),
        (lambda: Agent("a", provider="p", stop=page), "not a condition"),
        (lambda: Agent("a", provider="p", stop=Turns), "not a condition"),
        (lambda: Price(-1, 0), "price.input"),
        (lambda: reader(price={"in": 1}), "give input and output"),
        (lambda: reader(spend_cap=5), "without a price"),
        (lambda: reader(context_window="8k"), "context_window"),
    ],
)
def test_a_bad_limit_is_named(make, words):
    with pytest.raises(ConfigError, match=words):
        make()


async def test_a_mention_completes_a_run_whose_least_time_passes_during_a_tool():
    played = await play(reader(), tools=[page], stop=Mentions("DONE") & Time(55))
    assert (played.result.status, len(played.of("tool_finished"))) == ("completed", 6)


async def test_a_permanent_agent_has_to_say_its_closing_words_each_time():
    provider = Scripted(["Sunny. DONE", "Rain now. DONE"])
    played = await play(provider, stop=Mentions("DONE"), restart="permanent", max_restarts=1)
    assert [event.text for event in played.of("turn_committed")] == ["Sunny. DONE", "Rain now. DONE"]


@pytest.mark.parametrize(("working", "status"), [(10, "completed"), (1000, "halted")])
async def test_a_family_that_is_all_waiting_uses_no_time(working, status):
    async def worker(ctx):
        await anyio.sleep(working)
        await ctx.receive()

    async def manager(ctx):
        await ctx.launch(Agent("worker", main=worker))
        await ctx.receive()

    async def main(ctx):
        await ctx.launch(Agent("manager", main=manager))
        await ctx.receive()

    async with supervising() as sup:
        run = await sup.launch(Agent("a", main=main, stop=Time(100)))
        await anyio.sleep(5000)
        if run.status == "waiting":
            await run.send("Enough.", background=True)
        assert (await run.result()).status == status


async def test_time_counts_while_one_task_listens_and_another_works():
    async def main(ctx):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(ctx.receive)
            await anyio.sleep(1)
            await ctx.answer()

    played = await play(reader(), main=main, tools=[page], stop=Time(35) | Turns(20))
    assert (played.result.reason, len(played.of("turn_committed"))) == ("max_time", 4)
