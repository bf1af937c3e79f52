"""Seeded runs that mix loops, faults, crashes and cancellation, checked against the guarantees."""

import asyncio
import os
import random

import anyio
import pytest

from supervisor import Agent, Finding, Message, Policy, ProviderError
from supervisor.testing import Reply, Scripted, call
from tests.runtime.kit import assert_grows, assert_valid, on_screen, read, supervising, watch

pytestmark = pytest.mark.anyio

SEEDS = range(int(os.environ.get("SIMULATED_RUNS", 150)))
POISON = "This sentence must never come back. "
FAULTS = ["connection", "rate_limit", "server", "truncated", "quota", "bad_request", "context_overflow"]


class World:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.requests = []
        self.ran = []

    def word(self):
        return "".join(self.rng.choices("abcdefghijklmnopqrstuvwxyz", k=7))

    def step(self, request):
        """What a provider does next. A doomed attempt holds POISON, and calls the tool with it."""
        self.requests.append(request)
        rng, doomed = self.rng, [call("work", item=POISON)]
        error = ProviderError(rng.choice(FAULTS), "down", retry_after=rng.choice([None, 5]))
        steps = {
            "work": Reply(
                self.word(), calls=[call("work", item=self.word()) for _ in range(rng.randint(1, 3))]
            ),
            "same": call("work", item="same"),
            "copies": Reply(calls=[call("work", item="copy")] * 4),
            "bad": call(rng.choice(["work", "unknown"]), wrong=1),
            "answer": self.word(),
            "empty": "",
            "loop": Reply(calls=doomed, forever=POISON),
            "thought": Reply(reasoning=POISON * 60, calls=doomed),
            "fault": Reply(POISON, calls=doomed, error=error, fail_at=rng.randint(0, 5)),
            "stall": Reply(POISON, calls=doomed, fail_at=rng.randint(0, 5)),
        }
        return steps[rng.choices(list(steps), [6, 6, 1, 1, 1.5, 1, 3, 1, 2, 1])[0]]

    async def work(self, item: str) -> str:
        self.ran.append(item)
        await anyio.sleep(self.rng.random())
        if self.rng.random() < 0.1:
            raise self.rng.choice([ValueError("broken"), SystemExit(), asyncio.CancelledError()])
        return f"Nothing more is known of {item}."

    async def detector(self, draft):
        luck = self.rng.random()
        if luck < 0.03:
            raise RuntimeError("a bug")
        return Finding("odd", "it looks odd", self.rng.choice(["hint", "warn"])) if luck > 0.93 else None


@pytest.mark.parametrize("seed", SEEDS)
async def test_the_guarantees_hold_and_the_run_ends(seed):
    random.seed(seed)  # the jitter of backoffs
    world, tasks = World(seed), asyncio.all_tasks()
    rng = world.rng
    providers = [Scripted([world.step], chunk_chars=16, chunk_seconds=0.01) for _ in range(rng.randint(1, 3))]
    policy = Policy(
        preset=rng.choice(["chat", "agent"]), buffered=rng.random() < 0.2, strict=rng.random() < 0.2
    )
    agent = Agent("a", provider="p0", tools=[world.work], detectors=[world.detector], policy=policy)
    async with supervising(*providers) as sup:
        run = await sup.launch(agent, "Work.")
        live = asyncio.create_task(read(run.stream()))
        with anyio.move_on_after(rng.choice([rng.uniform(0, 5), 1e6])) as patience:
            await run.result()
        run.cancel()
        played, items = await watch(run), await live

    assert (played.result.status == "cancelled") == patience.cancelled_caught
    assert played.result.reason != "error", played.result.detail
    assert asyncio.all_tasks() == tasks
    assert [event.seq for event in played.events] == list(range(1, len(played.events) + 1))
    assert played.events[-1].type == "run_finished"

    for request in world.requests:
        assert_valid(request.messages)
    assert_grows(world.requests, len(played.of("history_compacted")))
    assert POISON[:12] not in repr((world.requests, world.ran, run.history))

    committed = [item for item in items if isinstance(item, Message)]
    assert on_screen(items) == "".join(message.text for message in committed)
    asked = [made.id for message in committed for made in message.tool_calls]
    settled = [event.call_id for event in played.events if event.type in ("tool_finished", "tool_blocked")]
    assert len(settled) <= len(asked)
    assert len(settled) == len(asked) or played.result.status in ("cancelled", "halted")
