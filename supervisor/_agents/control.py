"""Keeps a run's life cycle, and holds the run up for pauses, halts and its time limit.

A parent's pause holds its children, but only the parent emits `run_paused`. A child's own pause outlasts it.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

import anyio

from supervisor._agents.approvals import Approvals
from supervisor._agents.lifecycle import Input, Interrupted, Life, Paused, Phase, Restarts, Trigger, advance
from supervisor._agents.outcome import RunResult, halted
from supervisor._events.feed import Signal
from supervisor._turn.session import Session
from supervisor.errors import Halted, HaltReason
from supervisor.events import RunContinued, RunPaused, RunWaiting


class Control:
    """Once the run has started, `life` changes only in `apply`. A child is held while its parent is."""

    def __init__(
        self, session: Session, restarts: Restarts, approvals: Approvals, parent: "Control | None"
    ) -> None:
        self.life = Life()
        self.changed = Signal()
        """Is notified when the run has stopped, and again when it has a result."""
        self._session = session
        self._restarts = restarts
        self._approvals = approvals
        self._parent = parent
        self._children: dict[Control, None] = {}
        self._children_at_work = 0
        self._busy = 0
        """How many tool calls, and other calls on its context, it has in hand."""
        self._blocked = 0
        """How many of those wait for a person or a child."""
        self._asking = 0
        """How many tool calls, its own or its descendants', wait for a person."""
        self.awaits_approval = False
        """Whether it has nothing else to do meanwhile."""
        self._announcement: asyncio.Handle | None = None
        self._paused_below = 0
        self._counted_as_paused = False
        self._ticking = False
        self._calls_in_flight = 0
        self._gate_changed = Signal()
        """Is notified when a pause or a tool call ends."""
        self._scope: anyio.CancelScope | None = None
        self._timer: asyncio.TimerHandle | None = None

    def apply(self, happened: Input) -> bool:
        """Advance the life cycle, and say whether the input applied."""
        before = self.life
        self.life = advance(before, happened, self._restarts)
        if self.life.interruption and self._scope:
            self._scope.cancel()
        if self.life.phase is not before.phase:
            self._keep_time()
            if self.life.stopped:
                self.changed.notify()
            if self._parent and self.life.result:
                del self._parent._children[self]
            elif self._parent:
                self._parent._children[self] = None
        self._count_pause()
        return self.life is not before

    def _count_pause(self) -> None:
        """A run that only waits for a call to a paused child spends no time either."""
        paused = bool(self.life.paused) and not self.life.result
        if paused != self._counted_as_paused:
            self._counted_as_paused = paused
            for each in self._lineage()[1:]:
                each._paused_below += 1 if paused else -1
                each._keep_time()

    def new_scope(self) -> anyio.CancelScope:
        """Make the scope for one start of the agent, which an interruption cancels."""
        self._scope = anyio.CancelScope()
        if self.life.interruption:
            self._scope.cancel()
        return self._scope

    async def result(self) -> RunResult:
        while (result := self.life.result) is None:
            await self.changed.wait()
        return result

    def interrupt(self, result: RunResult) -> None:
        self.apply(Interrupted(result))

    @property
    def held_by(self) -> "Control | None":
        """The nearest run, of this one and its ancestors, that is paused or stopping."""
        if self.life.paused or self.life.stopping:
            return self
        return self._parent.held_by if self._parent else None

    @property
    def under_a_pause(self) -> bool:
        """Whether one of its ancestors is paused."""
        return self._parent is not None and (bool(self._parent.life.paused) or self._parent.under_a_pause)

    def _descendants(self) -> Iterator["Control"]:
        for child in self._children:
            yield child
            yield from child._descendants()

    def count_descendants(self) -> int:
        return sum(1 + child.count_descendants() for child in self._children)

    def _lineage(self) -> list["Control"]:
        return [self, *(self._parent._lineage() if self._parent else ())]

    async def ready(self, *, drawing: bool = False) -> None:
        """Wait until the run may act. If it is `drawing` on the budget, check its ancestors' budgets too."""
        while True:
            while holder := self.held_by:
                await holder._gate_changed.wait()
            try:
                if drawing:
                    self._draw_on_ancestors()
                self._session.ensure_running()
            except Halted as halt:
                self._on_halt(halt)
            if not self.held_by:
                return

    @contextmanager
    def halting(self) -> Iterator[None]:
        """Turn a halt into a pause or a cancellation. The caller's next `ready` waits for either."""
        try:
            yield
        except Halted as halt:
            self._on_halt(halt)

    def _on_halt(self, halt: Halted) -> None:
        if self._session.policy.on_halt == "pause" and not self._parent:
            self.pause(halt.reason, str(halt))
        else:
            self.interrupt(halted(halt))

    def halt(self, reason: HaltReason, detail: str) -> None:
        with self.halting():
            self._session.halt(reason, detail)

    def pause(self, reason: str, detail: str | None = None) -> None:
        if self.apply(Paused(reason)):
            self._session.reporter.emit(RunPaused, reason=reason, detail=detail)
            self._pause_changed()

    def unpause(self) -> None:
        if self.apply(Trigger.UNPAUSE):
            if self._session.halt_error:
                self._session.reopen()
            self._gate_changed.notify()
            self._session.reporter.emit(RunContinued)
            self._pause_changed()

    def _pause_changed(self) -> None:
        """A pause stops the clocks of the whole family, and is in the stored status of each."""
        for each in (self, *self._descendants()):
            each._keep_time()
            each._session.recorder.touch()

    def seal_descendants(self) -> None:
        """Have their changes written together with this run's."""
        for each in self._descendants():
            each._session.recorder.seal()

    def set_waiting(self, waiting: bool) -> None:
        if self.apply(Trigger.WAIT if waiting else Trigger.WAKE):
            if waiting:
                self._session.reporter.emit(RunWaiting, waiting_for="message")
                self._session.rest()
            self._keep_time()

    def count_calls(self, change: int) -> None:
        self._calls_in_flight += change
        self._gate_changed.notify()

    @contextmanager
    def busy(self) -> Iterator[None]:
        """One call is in hand. It counts as work, except while it is `blocked`."""
        self._busy += 1
        self._work_changed()
        try:
            yield
        finally:
            self._busy -= 1
            self._work_changed()

    @contextmanager
    def blocked(self, *, on_person: bool) -> Iterator[None]:
        """A call is waiting. If that is for a person, no clock in the family runs for its sake."""

        def count(change: int) -> None:
            self._blocked += change
            lineage = self._lineage() if on_person else [self]
            for each in lineage:
                each._asking += change * on_person
            for each in lineage:
                each._keep_time()

        count(1)
        try:
            yield
        finally:
            count(-1)

    async def drained(self) -> None:
        """Wait until no tool call is in flight."""
        while self._calls_in_flight:
            await self._gate_changed.wait()

    def _work_changed(self) -> None:
        """Work keeps the clock running even while the agent waits."""
        if self._waits:
            self._keep_time()

    @property
    def _waits(self) -> bool:
        """For a message, an approval, or the end of a child's pause."""
        return bool(self.life.waiting or self._asking or (self._blocked and self._paused_below))

    def _keep_time(self) -> None:
        """Run the budget's clock while the run or a child of it may be at work, and wake at its limits."""
        budget = self._session.budget
        at_work = self._children_at_work or self._busy > self._blocked
        idle = self._waits and not at_work
        may_act = self.life.phase is Phase.RUNNING and not self.held_by
        ticking = may_act and not idle
        budget.tick(ticking)
        awaited, self.awaits_approval = self.awaits_approval, may_act and idle and self._asking > 0
        if self.awaits_approval and not awaited:
            # Not at once, since the reply's next call, or the agent's, may be just about to start.
            self._announcement = asyncio.get_running_loop().call_soon(self._announce_wait)
        elif self._announcement and awaited and not self.awaits_approval:
            self._announcement.cancel()
            self._session.recorder.touch()
        if self._parent and ticking != self._ticking:
            self._parent._children_at_work += 1 if ticking else -1
            self._parent._work_changed()
        self._ticking = ticking
        if self._timer:
            self._timer.cancel()
        left = budget.seconds_left(self._session.loopy_value) if ticking else None
        self._timer = None if left is None else asyncio.get_running_loop().call_later(left + 1e-3, self._wake)

    def _announce_wait(self) -> None:
        if self._approvals.pending:  # A subscriber may have answered already.
            self._session.reporter.emit(RunWaiting, waiting_for="approval")

    def _wake(self) -> None:
        # A mention completes the run, at its next request.
        if halt := self._session.budget.exhausted(self._session.loopy_value, mentions=False):
            self.halt(halt.reason, str(halt))
        self._keep_time()

    def _draw_on_ancestors(self) -> None:
        ancestor = self._parent
        while ancestor:
            session = ancestor._session
            budget, loopy_value = session.budget, session.loopy_value
            # One that has said its closing words is left to complete, but its limits still bind its children.
            concluded = budget.concluded(loopy_value)
            if halt := budget.exhausted(loopy_value, mentions=not concluded):
                if not concluded:
                    ancestor.halt(halt.reason, str(halt))
                if not ancestor.life.paused:
                    self._session.halt(halt.reason, f"in the budget of run {session.reporter.run}, {halt}")
            ancestor = ancestor._parent
