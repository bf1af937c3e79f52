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
        self._may_leave = self._has_left = False
        """Whether the person leaves a run that has ended early, to reopen it in the next process."""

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
        self._may_leave = bool(interruption and self._journal)
        return await super()._live(interruption) or self._has_left

    async def _moment_to_interrupt(self):
        kind = self.world.rng.choice([None, None, "answer", "answer", "launched"])
        await (self.world.just_after(kind) if kind else self.world.moment())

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
        if self._has_left:
            self._has_left = False
            self.world.note("steer", "at rest")
            runs = await sup.resume(self.world.root(), run=self.root, message=f"Try {self.world.words(2)}.")
        else:
            runs = await super()._start(sup)
        if resumed and runs:
            (run,) = runs
            self.world.note("resumed", (run._state.session.reporter.published, _ids(run.approvals)))
        return runs

    async def _meddle(self, run):
        """The messages come from this very task, since a cancellation reaches its group a step later."""
        async with anyio.create_task_group() as tasks, self._sup.subscribe("approval_requested") as requests:
            for call_id in (waiting := _ids(run.approvals)):
                tasks.start_soon(self._consider, run, call_id)

            async def listen():
                async for request in requests:
                    if request.call_id not in waiting:
                        tasks.start_soon(self._consider, run, request.call_id)

            tasks.start_soon(listen)
            await super()._meddle(run)

    async def _consider(self, run, call_id):
        world, rng = self.world, self.world.rng
        self._known.append(call_id)
        if self._absences and rng.random() < 0.35:
            self._absences -= 1
            await anyio.sleep(ABSENT_SECONDS)
            world.note("back", run.status)
        elif rng.random() < 0.8:
            await world.moment()
        if rng.random() < 0.1:
            await self._meddle_with_the_caller(run, call_id)
        await self._answer(run, call_id)
        if rng.random() < 0.3:
            await world.moment()
            await self._answer(run, rng.choice([call_id, rng.choice(self._known)]))

    async def _meddle_with_the_caller(self, run, call_id):
        world = self.world
        callers = [each.caller_run for each in run.approvals if each.call_id == call_id]
        with suppress(IndexError, KeyError, UsageError, JournalError):  # A child may be yet to be resumed.
            caller = self._sup.get_run(callers[0])
            if caller is not run and world.rng.random() < 0.4:
                world.note("cancel a child", caller.id)
                caller.cancel()
            else:
                world.note("steer" if caller is run else "steer a child", caller.id)
                await caller.steer(f"Mind the {world.words(2)}.")
        await world.moment()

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
        while (result := await run.result()).status != "completed" and self._reopenings:
            self._reopenings -= 1
            if self._may_leave and result.reason != "journal_failed" and world.rng.random() < 0.7:
                self._has_left = True
                break
            world.note(act := world.rng.choice(["steer", "send"]))
            with suppress(UsageError, JournalError):
                await getattr(run, act)(f"Mind the {world.words(2)}.")
                if world.rng.random() < 0.5:
                    await world.moment()
                run.finish()
        person.cancel()


def _ids(requests):
    return [request.call_id for request in requests]
