"""What holds a launched run up: pauses, halts and its time limit."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from supervisor._agents.outcome import RunResult
from supervisor.errors import Halted, HaltReason
from supervisor.events import RunContinued, RunPaused, RunWaiting

if TYPE_CHECKING:
    from supervisor._agents.runner import Runner


class Control:
    def __init__(self, run: "Runner") -> None:
        self._run, self._session, self._gate = run, run.session, run.gate
        self._timer: asyncio.TimerHandle | None = None
        self._ticking = False
        self._children_at_work = 0

    async def ready(self, *, drawing: bool = False) -> None:
        """Wait until the run may act. One that is `drawing` on the budget needs its ancestors' too."""
        while True:
            await self._gate.wait()
            with self.halting():
                if drawing:
                    self._draw_on_ancestors()
                self._session.ensure_running()
            if not self._gate.closed:
                return

    @contextmanager
    def halting(self) -> Iterator[None]:
        """Turn a halt into a pause or a cancellation. The caller's next `ready` waits for either."""
        try:
            yield
        except Halted as halt:
            if self._session.policy.on_halt == "pause" and not self._run.parent:
                self.pause(halt.reason, str(halt))
            else:
                self._run.interrupt(RunResult("halted", None, reason=halt.reason, detail=str(halt)))

    def halt(self, reason: HaltReason, detail: str) -> None:
        with self.halting():
            self._session.halt(reason, detail)

    def pause(self, reason: str, detail: str | None = None) -> None:
        if not (self._run.ending or self._run.result or self._gate.paused == reason):
            self._gate.paused = reason
            self._session.reporter.emit(RunPaused, reason=reason, detail=detail)
            self.keep_time(family=True)

    def unpause(self) -> None:
        if self._gate.paused and not (self._run.ending or self._run.result):
            if self._session.halt_error:
                self._session.reopen()
            self._gate.open()
            self._session.reporter.emit(RunContinued)
            self.keep_time(family=True)

    def set_waiting(self, waiting: bool) -> None:
        if waiting != self._run.waiting:
            self._run.waiting = waiting
            if waiting:
                self._session.reporter.emit(RunWaiting, waiting_for="message")
                self._session.rest()
            self.keep_time()

    def keep_time(self, *, family: bool = False) -> None:
        """Run the budget's clock while the run or a child of it may be at work, and wake at its limits."""
        run, budget = self._run, self._session.budget
        waiting = run.waiting and not self._children_at_work
        idle = run.context is None or bool(self._gate.closed) or (waiting and not run.context._scopes)
        budget.tick(not idle)
        if idle == self._ticking:
            self._ticking = not idle
            if run.parent:
                run.parent.control._children_at_work += -1 if idle else 1
                run.parent.control.keep_time()
        if self._timer:
            self._timer.cancel()
        left = None if idle else budget.seconds_left(self._session.loopy_value)
        self._timer = None if left is None else asyncio.get_running_loop().call_later(left + 1e-3, self._wake)
        for child in self._run.children.values() if family else ():
            child.control.keep_time(family=True)

    def _wake(self) -> None:
        # A mention completes the run, at its next request.
        if halt := self._session.budget.exhausted(self._session.loopy_value, mentions=False):
            self.halt(halt.reason, str(halt))
        self.keep_time()

    def _draw_on_ancestors(self) -> None:
        run = self._run.parent
        while run:
            budget, loopy_value = run.session.budget, run.session.loopy_value
            # One that has said its closing words is left to complete, but its limits still bind its children.
            concluded = budget.concluded(loopy_value)
            if halt := budget.exhausted(loopy_value, mentions=not concluded):
                if not concluded:
                    run.control.halt(halt.reason, str(halt))
                if not run.gate.paused:
                    self._session.halt(halt.reason, f"in the budget of run {run.id}, {halt}")
            run = run.parent
