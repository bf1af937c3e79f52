"""Adds a person who answers requests: soon, late, twice, through the journal, and between two processes."""

import asyncio
import time
from contextlib import suppress
from typing import NamedTuple
from unittest import mock

import anyio

from supervisor import JournalError, Supervisor, UsageError
from supervisor._agents.runner import Runner
from supervisor._journal.codec import decode_event
from supervisor._journal.records import Order, pending_approvals
from tests.simulation.approvals.world import ABSENT_SECONDS, Family
from tests.simulation.driver import Simulation

_EPOCH = 1_800_000_000.0


class Answer(NamedTuple):
    call_id: str
    outcome: str
    reason: str
    status: str
    """The run's, or "at rest" if no process had it."""


class FamilySimulation(Simulation):
    def __init__(self, seed):
        super().__init__(seed, Family)
        self._epochs = [_EPOCH]
        """The system's time at the start of each life."""
        self._absences, self._reopenings = self.plan.absences, self.plan.reopenings
        self._sup = self._loop = None
        self._known = []

    def play(self):
        launch = Runner.launch_child

        def launch_and_note(runner, agent, task):
            child = launch(runner, agent, task)
            self.world.note("launched", (child.id, task))  # A custom child's history may never have its task.
            return child

        with (
            mock.patch.object(time, "time", self._now),
            mock.patch.object(Runner, "launch_child", launch_and_note),
        ):
            return super().play()

    def when(self, entry):
        """An entry's time, on the clock that events are stamped with."""
        return self._epochs[entry.life] + entry.time

    def _now(self):
        return self._epochs[-1] + (self._loop.time() if self._loop else 0)

    async def _live(self, interruption):
        if self._loop:
            self._epochs.append(self._now() + self.world.rng.choice([0, 0, 5, ABSENT_SECONDS]))
        self._loop, self._disk_full = asyncio.get_running_loop(), False
        if self.root:
            await self._between_processes()
        return await super()._live(interruption)

    async def _between_processes(self):
        async with Supervisor(journal=self._journal) as self._sup:

            def read(store):
                events = [decode_event(body) for body in store.events(self.root, 0, 10**6)]
                return store.run(self.root).head, events, pending_approvals(store, self.root)

            head, events, pending = await self._sup._runtime.journal.call(read)
            self.world.note("stored", (head.approvals, events[-1].seq, _ids(pending)))
            for request in pending:
                if self.world.rng.random() < 0.3:
                    await self._answer(None, request.call_id)

    async def _start(self, sup):
        self._sup, resumed = sup, self.root is not None
        runs = await super()._start(sup)
        if resumed and runs:
            (run,) = runs
            self.world.note("resumed", (run._state.session.reporter.published, _ids(run.approvals)))
        return runs

    async def _meddle(self, run):
        async with anyio.create_task_group() as tasks, self._sup.subscribe("approval_requested") as requests:
            tasks.start_soon(super()._meddle, run)
            for call_id in (waiting := _ids(run.approvals)):
                tasks.start_soon(self._consider, run, call_id)
            async for request in requests:
                if request.call_id not in waiting:
                    tasks.start_soon(self._consider, run, request.call_id)

    async def _consider(self, run, call_id):
        world, rng = self.world, self.world.rng
        self._known.append(call_id)
        if self._absences and rng.random() < 0.2:
            self._absences -= 1
            await anyio.sleep(ABSENT_SECONDS)
            world.note("back", run.status)
        elif rng.random() < 0.8:
            await world.moment()
        await self._answer(run, call_id)
        if rng.random() < 0.3:
            await world.moment()
            await self._answer(run, rng.choice([call_id, rng.choice(self._known)]))

    async def _answer(self, run, call_id):
        world, rng = self.world, self.world.rng
        denies = rng.random() < self.plan.denies
        reason = f"Not {world.words(2)}." if denies else ""
        answer = Answer(call_id, "denied" if denies else "approved", reason, run.status if run else "at rest")
        world.note("answer", answer)
        try:
            if run is None or (self._journal and rng.random() < 0.2):
                await self._order(Order("deny" if denies else "approve", reason, call_id=call_id), run)
            else:
                await (run.deny(call_id, reason) if denies else run.approve(call_id))
        except UsageError as refusal:
            world.note("refused", (answer, str(refusal)))
        except (JournalError, TimeoutError):
            world.note("unanswered", answer)
        else:
            world.note("taken", answer)

    async def _order(self, order, run):
        commands = self._sup._commands

        async def wake(stored):
            if run is None:
                await commands.carry_out_at_rest(stored.id, stored.head.agent)

        stored, _ = await commands.standing(self.root)
        await commands.send(stored, order, wake)

    async def _ended(self, run, person):
        world = self.world
        while (await run.result()).status == "halted" and self._reopenings:
            self._reopenings -= 1
            world.note(act := world.rng.choice(["steer", "send"]))
            with suppress(UsageError, JournalError):
                await getattr(run, act)(f"Mind the {world.words(2)}.")
                if world.rng.random() < 0.5:
                    await world.moment()
                run.finish()
        person.cancel()


def _ids(requests):
    return [request.call_id for request in requests]
