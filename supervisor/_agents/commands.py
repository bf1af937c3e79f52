"""A person's commands to a run. They go through the journal, so they reach the run in any process."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import takewhile
from operator import methodcaller

import anyio

from supervisor._agents import delivery, queued, resume
from supervisor._agents.agent import Agent, stand_in
from supervisor._agents.approvals import Approvals
from supervisor._agents.mailbox import Envelope
from supervisor._agents.run import handle_of
from supervisor._agents.runner import Runner
from supervisor._agents.runtime import Runtime
from supervisor._agents.state import RunState
from supervisor._journal.codec import decode, encode
from supervisor._journal.journal import Journal
from supervisor._journal.records import Approval, Order
from supervisor._journal.store import Fenced, StoredRun
from supervisor.errors import ConfigError, JournalError, UsageError

ANSWER_SECONDS = 10.0
_FLEET_SECONDS = 30 * 86400.0
_CANCEL_SECONDS = 5.0
_POLL_SECONDS = 0.05
_WAKE_SECONDS = 1.0
_DONE = encode(None)
_AT_REST = ("pause", "continue", "message", "approve", "deny")

Wake = Callable[[StoredRun], Awaitable[object]]
"""Asks for some process to take up a run that no process has."""


class ControlCommands:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._busy: set[str] = set()
        """The runs whose commands are being read."""
        self._tasks: set[asyncio.Task[None]] = set()

    @property
    def _journal(self) -> Journal:
        assert self._runtime.journal is not None
        return self._runtime.journal

    async def standing(self, run: str) -> tuple[StoredRun, bool]:
        """Return a run as it is stored, and whether earlier commands may yet change that."""
        # In this order, since a command's effect is stored no later than its answer.
        waiting, stored = await self._journal.call(lambda store: (store.unanswered(run), store.run(run)))
        if stored is None:
            raise UsageError(f"run {run} has been pruned")
        return stored, bool(waiting)

    async def awaits(self, run: StoredRun, answer: Order) -> bool:
        """Say whether a launched run still needs this answer. Raises `UsageError` if it cannot take it.

        It only reads, so that a late or mistaken answer disturbs no run.
        """
        records = await self._journal.call(lambda store: store.records(run.id, "approval"))
        approvals = Approvals(self._runtime.session(run.id, run.head.agent))
        approvals.restore([(number, decode(body, Approval)) for number, body in records])
        if any(request.call_id == answer.call_id for request in approvals.pending):
            return True
        approvals.decide(answer.call_id, answer.action == "approve", answer.text)
        return False

    async def send(self, run: StoredRun, command: Order, wake: Wake) -> bool:
        """Return true once the command's effect is durable. Raises `UsageError` if the run refuses it.

        If no process answers in time, a fleet's run keeps the command for its next worker, and this returns
        false. For any other it is withdrawn, with a `TimeoutError`.
        """
        journal, body, answer = self._journal, self._journal.encode(command), None
        seconds = _FLEET_SECONDS if run.queue else ANSWER_SECONDS
        number = await journal.call(lambda store: store.order(run.id, body, seconds))
        try:
            unstarted = run.status == "queued" and command.action == "cancel"
            if unstarted and await journal.call(lambda store: queued.end(store, run.id, "cancelled")):
                return True  # The command stays, or an earlier one that still waits would reopen the run.
            answer = await self._await_answer(run.id, number, wake)
            if answer is None and run.queue:
                return False
        except BaseException:
            await journal.call(lambda store: store.withdraw(number))
            raise
        untouched = await journal.call(lambda store: store.withdraw(number))
        if answer is None:
            fate = "nothing was done" if untouched else "it took the order, and may yet carry it out"
            raise TimeoutError(f"the process that has run {run.id} gave no answer in {seconds:g} s; {fate}")
        if refusal := decode(answer, str | None):
            raise UsageError(refusal)
        return True

    def notice(self, run: str) -> None:
        """If the run is in this process, start a task that carries out its commands."""

        async def work() -> None:
            try:
                with suppress(JournalError):  # which the run meets too
                    given = await self._journal.call(lambda store: store.take_orders(run))
                    if state := self._runtime.active.get(run):
                        await self._carry_out(state, given, loaded=False)
            finally:
                self._busy.discard(run)

        if run in self._runtime.active and run not in self._busy and not self._runtime.closing:
            self._busy.add(run)
            self._tasks.add(task := asyncio.create_task(work(), name="commands"))
            task.add_done_callback(self._tasks.discard)

    async def take_up(self, run: str, agent: Agent, ticket: float | None = None) -> Runner:
        """Claim a run, and carry out its commands before its first step. An ended run may stay ended."""
        if run in self._busy:
            raise UsageError(f"run {run} is already running here")
        self._busy.add(run)
        try:
            async with resume.claimed(self._runtime, run, agent, ticket) as runner:
                given = await self._journal.call(lambda store: store.take_orders(run))
                if not runner.run.life.result:
                    runner.resume()
                await self._carry_out(runner.run, given, loaded=True)
            return runner
        finally:
            self._busy.discard(run)

    async def carry_out_at_rest(self, run: str, agent: str) -> None:
        """Carry out a run's commands without starting it. One that they reopen is left for a resume.

        It stops at the first that needs `take_up`. Raises `UsageError` if another process has the run.
        """
        if run in self._busy:
            raise UsageError(f"run {run} is already running here")
        self._busy.add(run)
        try:
            async with resume.claimed(self._runtime, run, stand_in(agent)) as runner:
                life = runner.run.life
                stored, _ = await self.standing(run)
                if life.started and not (life.result and stored.queue):  # Only its fleet can reopen that.
                    given = await self._journal.call(lambda store: store.take_orders(run))
                    possible = list(takewhile(lambda each: decode(each[1], Order).action in _AT_REST, given))
                    with suppress(Fenced):  # A worker has claimed the run, and will find the commands.
                        await self._carry_out(runner.run, possible, loaded=True, at_rest=True)
        finally:
            self._busy.discard(run)

    async def _await_answer(self, run: str, number: int, wake: Wake) -> bytes | None:
        deadline, woken = anyio.current_time() + ANSWER_SECONDS, -math.inf
        while (answer := await self._journal.call(lambda store: store.collect(number))) is None:
            if (now := anyio.current_time()) > deadline:
                break
            self.notice(run)
            if now > woken + _WAKE_SECONDS and run not in self._busy:
                stored, _ = await self.standing(run)
                if not stored.owned:
                    woken = now
                    await wake(stored)
            await anyio.sleep(_POLL_SECONDS)
        return answer

    async def _carry_out(
        self, run: RunState, given: list[tuple[int, bytes]], *, loaded: bool, at_rest: bool = False
    ) -> None:
        """A command that finds its run ending is left for whoever takes the run up next."""
        recorder, answers, cancel = run.session.recorder, {}, None
        for number, body in given:
            leaving = run.life.ending or run.life.resumable or self._runtime.closing
            if cancel is not None or leaving or (run.life.result and not loaded):
                break
            try:
                command = decode(body, Order)
                _apply(self._runtime, run, command, at_rest=at_rest)
            except (ConfigError, JournalError, UsageError) as refusal:
                answers[number] = encode(str(refusal))
            else:
                if command.action == "cancel":
                    cancel = number  # It is answered later, so that a crash meanwhile does not lose it.
                else:
                    recorder.answer(number, _DONE)
        if cancel is not None:
            with anyio.move_on_after(_CANCEL_SECONDS):
                await handle_of(run).result()
            # A fleet's run that is slow to stop keeps the command, in case another worker has to finish this.
            if run.life.result or run.parent or not run.scheduled:
                answers[cancel] = _DONE
        run.control.seal_descendants()
        await recorder.commit()
        await run.approvals.session.recorder.commit()
        for number, answer in answers.items():
            await self._journal.call(methodcaller("answer", number, answer))


def _apply(runtime: Runtime, run: RunState, command: Order, *, at_rest: bool) -> None:
    if command.action in ("approve", "deny"):
        run.approvals.decide(command.call_id, command.action == "approve", command.text)
        return
    envelope = None
    if command.letter:
        envelope = delivery.addressed(run, Envelope.load(command.letter).opened())
    elif command.action == "message":
        written = Envelope(command.text, "person", steering=True, sent=run.receipts.next_key)
        envelope = delivery.addressed(run, written)
    if run.life.result:
        if command.action == "continue" or (envelope and envelope.source == "person"):
            resume.reopen(runtime, run, envelope, at_rest=at_rest)
        elif command.action != "cancel":
            raise UsageError(f"run {run.id} has ended")
    elif envelope:
        if run.mailbox_full:
            raise UsageError(f"run {run.id} has a full mailbox; send the message again when it has read some")
        delivery.deliver(runtime, run, envelope)
    else:
        handle = handle_of(run)
        actions = {
            "pause": handle.pause,
            "continue": handle.unpause,
            "escalate": handle.escalate,
            "cancel": handle.cancel,
        }
        actions[command.action]()
    if command.action == "message":
        run.receipts.add(command.text)
