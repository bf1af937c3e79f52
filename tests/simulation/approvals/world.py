"""A family of agents, in which each level can call the next, and some calls need approval."""

import math
from contextlib import suppress
from itertools import pairwise

import anyio
from msgspec.structs import replace

from supervisor import UsageError, tool
from supervisor.messages import ToolCall
from supervisor.stop import Time
from supervisor.testing import Reply
from tests.simulation.plan import USUAL, Plan
from tests.simulation.world import POISON, Model, World

LEVELS = ["root", "middle", "leaf"]
LARGE = 50
"""A `refund` of this amount needs approval."""
AMPLE_SECONDS = 4000
"""A time budget that no work uses up, but one absence of the person's would."""
ABSENT_SECONDS = 5000
FROM_CODE = "from code"
_NAMES = ["apples", "the boiler", "tax returns"]
_MOVES = [
    *[{**USUAL, "work": 2, "same": 1, "answer": 9, "ask": 8, "ask again": 1, "delegate": 6}] * 3,
    *[{"answer": 5, "ask": 4, "delegate": 3}] * 6,
    {"answer": 1, "ask again": 6, "delegate": 1},
]


class FamilyPlan(Plan):
    children_at_once = math.inf

    def __init__(self, rng):
        super().__init__(rng)
        for endpoint in self.endpoints:
            endpoint.moves = rng.choice(_MOVES)
        self.policy = replace(
            self.policy, max_children=rng.choice([2, 6]), max_depth=rng.choice([1, 5, 5, 5])
        )
        self.seconds = self.seconds or AMPLE_SECONDS
        self.turns = self.turns or 40
        self.restart = rng.choice([self.restart, "transient"])
        self.child_restart = rng.choice([self.child_restart, "transient"])
        self.custom_levels = [name for name in LEVELS[1:] if rng.random() < 0.3]
        self.guarded_levels = [name for name in LEVELS[1:] if rng.random() < 0.4]
        """A call to one of these agents needs approval."""
        self.approval_seconds = rng.choice([None, None, None, 2, 60])
        self.repeats_ids = rng.random() < 0.4
        self.denies = rng.choice([0, 0.3, 0.3, 0.9])
        self.absences = rng.choice([0, 1, 2])
        self.reopenings = rng.choice([0, 1, 2])
        self.journal = rng.random() < 0.75
        losses = rng.choices(
            ["shutdown", "shutdown", "loss", "loss", "loss", "disk full"], k=rng.randint(0, 5)
        )
        self.interruptions = losses if self.journal else ["shutdown"] * (rng.random() < 0.1)


class Family(World):
    def __init__(self, seed):
        super().__init__(seed, FamilyPlan)

    def model(self, name, endpoint):
        return FamilyModel(self, name, endpoint)

    def needs_approval(self, name, arguments):
        return name in ("pay", *self.plan.guarded_levels) or (
            name == "refund" and arguments["amount"] >= LARGE
        )

    async def pay(self, item: str) -> str:
        return await self._use("pay", item)

    async def refund(self, item: str, amount: int) -> str:
        return await self._use("refund", item, amount=amount)

    async def _use(self, name, item, **more):
        self.note("began", (name, {"item": item, **more}))
        try:
            return await super()._use(name, item)
        except (ValueError, SystemExit):
            self.note("raised", (name, item))
            raise
        except anyio.get_cancelled_exc_class():
            if anyio.current_effective_deadline() != -math.inf:  # The tool raised it by itself.
                self.note("raised", (name, item))
            raise

    async def _is_large(self, amount):
        await anyio.sleep(self.rng.choice([0, self.rng.random()]))
        return amount >= LARGE

    def _tools(self, agent):
        plan = self.plan
        settings = {"timeout_seconds": 30, "approval_seconds": plan.approval_seconds}
        tools = [
            *super()._tools(agent),
            tool(self.pay, approval=True, **settings),
            tool(self.refund, approval=self._is_large, idempotent=True, **settings),
        ]
        if name := _below(agent):
            main = self._specialist if name in plan.custom_levels else None
            child = self._agent(name, main=main, restart=plan.child_restart, stop=Time(AMPLE_SECONDS))
            seconds = plan.approval_seconds if (guarded := name in plan.guarded_levels) else None
            tools.append(tool(child, approval=guarded, approval_seconds=seconds))
        return tools

    async def _lead(self, ctx):
        for number in range(ctx.saved or 0, self.plan.rounds):
            item, kind, child = f"{FROM_CODE} {_NAMES[number]}", self.plan.children[number], None
            if kind == "built-in":
                with suppress(UsageError):  # past max_children
                    child = await ctx.launch(self._agent("leaf"), f"Do part {number}.")
            await self._call(ctx, "work", item)
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._call, ctx, "pay", item)
                if kind == "custom":
                    tasks.start_soon(self._call, ctx, "middle", item)
            self._fail_at_times()
            await ctx.answer(f"Plan part {number}.")
            self._fail_at_times()
            if child and number != 1:  # one is left running, for its parent's end to stop
                await child.result()
            await ctx.checkpoint(number + 1)
        return (await ctx.answer("Sum up.")).text

    async def _call(self, ctx, name, item):
        if not (await ctx.call(name, **{"task" if name in LEVELS else "item": item})).is_error:
            self.note("returned", (name, item))

    async def _specialist(self, ctx):
        await self._call(ctx, "pay", f"{FROM_CODE} {ctx.run.id}")
        self._fail_at_times()
        reply = await ctx.answer()
        self._fail_at_times()
        return reply.text


class FamilyModel(Model):
    def _reply(self, move, request):
        world, rng = self._world, self._world.rng
        agents = [schema.name for schema in request.tools if schema.name in LEVELS]
        if move == "ask again":
            reply = Reply(world.words(2), [self._call("pay", item="again")])
        elif move in ("ask", "delegate"):
            names = (
                agents * 3 + ["pay"]
                if agents and move == "delegate"
                else ["pay", "pay", "refund", "refund", "work"]
            )
            calls = [self._new_call(name) for name in rng.choices(names, k=rng.choice([1, 1, 2, 3]))]
            reply = Reply(world.words(2), calls)
        else:
            reply = super()._reply(move, request)
        if not isinstance(reply, Reply):
            return reply
        calls = list(reply.calls)
        if calls and POISON in calls[0].arguments:
            calls.append(self._call("pay", item=POISON))
        if world.plan.repeats_ids:
            calls = [ToolCall(f"call_{at}", each.name, each.arguments) for at, each in enumerate(calls)]
            reply = replace(reply, text=reply.text or world.words(bool(calls)))  # so that no two are equal
        return replace(reply, calls=calls)

    def _new_call(self, name):
        world = self._world
        if name in LEVELS:
            return self._call(name, task=world.words(3))
        more = {"amount": world.rng.randrange(2 * LARGE)} if name == "refund" else {}
        return self._call(name, item=world.words(), **more)


def _below(agent):
    return dict(pairwise(LEVELS)).get(agent)
