"""Seeded conversations with edits, trims, forks and restarts. CONVERSATIONS=2000 plays more of them."""

import copy
import os
import random

import pytest

from supervisor import Policy
from supervisor.testing import Reply, call
from tests.conformance.adapters import ADAPTERS, ToolNode
from tests.conformance.client import World, add_default_argument
from tests.conformance.front_ends import EVERY, OWNERS, Direct, scan
from tests.conformance.test_cases import PLACES, STORY, news

pytestmark = pytest.mark.anyio

SEEDS = range(int(os.environ.get("CONVERSATIONS", "6")))
STEPS = 18
WORDS = "amber brook cedar dune ember fern glade heath isle jade knoll larch moss north oak pine reed".split()  # noqa: SIM905


def sentence(rng):
    return f"{' '.join(rng.sample(WORDS, 7)).capitalize()}."


def new_world(rng):
    """A model that works, answers, and now and then falls into a loop of some kind."""
    script, answers = [], [sentence(rng)]
    while len(script) < 8 * STEPS:
        places = [f"{rng.choice(PLACES)}-{word}" for word in rng.sample(WORDS, 3)]
        one, two, three = (call("look", at=at) for at in places)
        answers.append(sentence(rng))
        script += rng.choice(
            [
                [one, Reply(sentence(rng), [two, three])],
                [one, answers[-1]],
                [answers[-1]],
                [answers[-2]] * rng.randint(1, 3),
                [one] * rng.randint(2, 6),
                [one, two] * rng.randint(2, 4),
                [STORY, one],
            ]
        )
    return World(script, news, Policy(preset=rng.choice(["agent", "chat"])))


def mask_old_results(history):
    for message in history[:-3]:
        if message["role"] == "tool":
            message["content"] = "(omitted)"


def trim(history):
    replies = [at for at, message in enumerate(history) if message["role"] == "assistant"]
    del history[2 : replies[-2] if len(replies) > 2 else 2]


def tick(history):
    history[0]["content"] += " Now it is later."


def conversation(seed, *, owned):
    async def play(client):
        rng, earlier = random.Random(seed), []
        if owned:
            client.say("You look for dogs.", "system")
        client.say(sentence(rng))
        for _ in range(STEPS):
            earlier.append(copy.deepcopy(client.history))
            forks = owned and rng.random() < 0.12
            # A Guard does not judge the same history twice, so it would miss a wait before an equal reply.
            called = await client.step(tool_seconds=0 if forks else rng.choice([0, 0, 0, 1, 90]))
            if client.halted:
                return
            if not called or rng.random() < 0.1:
                # Straight after results, only a launched run can tell a person's "Go on" from a program's.
                client.say(rng.choice([sentence(rng), "Go on." if owned or not called else sentence(rng)]))
            if not owned:
                continue
            if rng.random() < 0.3:
                rng.choice([add_default_argument, mask_old_results, trim, tick])(client.history)
            if forks:
                del earlier[rng.randrange(max(len(earlier) - 4, 0), len(earlier)) + 1 :]
                client.history = earlier.pop()
            if rng.random() < 0.15:
                await client.front_end.restart()

    return play


@pytest.mark.parametrize("seed", SEEDS)
async def test_front_ends_agree_on_a_history_that_is_edited(play, seed):
    front_ends = (*OWNERS, *ADAPTERS)
    first, *_ = await play(new_world(random.Random(seed)), conversation(seed, owned=True), front_ends)
    assert first.got


@pytest.mark.parametrize("seed", SEEDS)
async def test_a_tool_node_agrees_on_a_model_that_loops_only_in_its_calls(play, seed):
    """It never sees a reply without calls, so it cannot agree on a loop in those."""
    world = new_world(rng := random.Random(seed))
    world.script = [
        f"It is {rng.randbytes(4).hex()}." if isinstance(step, str) else step for step in world.script
    ]
    first, _ = await play(world, conversation(seed, owned=seed % 4 > 0), (Direct, ToolNode))
    assert first.got


@pytest.mark.parametrize("seed", SEEDS)
async def test_front_ends_agree_on_a_history_that_only_grows(play, seed, tmp_path):
    world = new_world(random.Random(seed))
    adapter = ADAPTERS[
        seed % len(ADAPTERS)
    ]  # They are slow, and each has every seed of the harder test above.
    first, *_ = await play(world, conversation(seed, owned=False), (*EVERY, adapter))

    world.policy = Policy(preset=world.policy.preset, observe_only=True)
    (logged,) = await play(world, conversation(seed, owned=False), [Direct])
    assert scan(world, logged.history, logged.times) == next(iter(first.front_end.verdicts), None)


async def test_the_generated_conversations_meet_every_action(play):
    actions = set()
    for seed in range(20):
        (client,) = await play(new_world(random.Random(seed)), conversation(seed, owned=True), [Direct])
        actions |= {action for _, action in client.front_end.verdicts}
    assert actions == {"steer", "block", "abort", "halt"}
