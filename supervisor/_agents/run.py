"""The caller's handle on a launched agent."""

import difflib
from typing import Any, Generic, cast

import anyio.lowlevel

from supervisor._agents import delivery
from supervisor._agents.handle import Handle
from supervisor._agents.mailbox import Envelope
from supervisor._agents.outcome import OutputT, RunResult, RunStatus
from supervisor._agents.runtime import Runtime
from supervisor._agents.state import RunState
from supervisor._events import items
from supervisor._events.feed import Subscription
from supervisor.errors import ConfigError, UsageError
from supervisor.events import ApprovalRequested
from supervisor.messages import Item, Message


class Run(Handle, Generic[OutputT]):
    """An agent at work. `Supervisor.launch`, `Supervisor.resume` and `Context.launch` make one."""

    def __init__(self, runtime: Runtime, state: RunState) -> None:
        super().__init__(state.session)
        self._runtime = runtime
        self._state = state

    def __repr__(self) -> str:
        return f"<Run {self.id} of {self.agent!r}: {self.status}>"

    @property
    def agent(self) -> str:
        """The name of its agent."""
        return self._state.agent.name

    @property
    def status(self) -> RunStatus:
        """The run's state. It is `waiting` for a message or an approval. A child is `paused` while its parent
        is.
        """
        return self._state.status

    @property
    def approvals(self) -> tuple[ApprovalRequested, ...]:
        """The requests that wait for `approve` or `deny`. A run and its children share one list."""
        return self._state.approvals.pending

    def stream(self) -> Subscription[Item | Message]:
        """Live text, retractions and markers, with the committed `Message` at the end of each turn."""
        return Subscription(self._state.items, items.BUFFER)

    async def result(self) -> RunResult[OutputT]:
        """Wait for the run to end. An agent's failure is in the result, and is never raised."""
        return await self._state.control.result()

    async def send(self, message: Any, *, background: bool = False) -> None:
        """Put a message in the run's mailbox, waiting while that is full.

        Unless it is marked as `background` it counts as a person's: it resets the ladder, and reopens a
        run that halted or found no provider. Raises `UsageError` if the run will never read it.
        """
        envelope = Envelope(message, "background" if background else "person")
        await delivery.send(self._runtime, self._state, envelope)

    async def steer(self, message: Any) -> None:
        """Put a person's message before the model, ahead of its next request, whatever the agent's code does.

        Calls that the model has asked for, and that have not begun, are not run.
        """
        await delivery.send(self._runtime, self._state, Envelope(message, "person", steering=True))

    async def approve(self, call_id: str) -> None:
        """Let the call of an `approval_requested` event run, once. This returns when that is durable.

        Raises `UsageError` if there is no such request, or it has had another outcome.
        """
        await self._answer(call_id, True, "")

    async def deny(self, call_id: str, reason: str = "") -> None:
        """Refuse such a call. The model is told the reason, and goes on."""
        await self._answer(call_id, False, reason)

    async def _answer(self, call_id: str, approved: bool, reason: str) -> None:
        await anyio.lowlevel.checkpoint_if_cancelled()
        *_, launched = self._state.lineage
        life = launched.life
        if launched.approvals.pending and (life.over or life.resumable):
            if life.ending and life.outcome and (status := life.outcome.status) != "suspended":
                raise UsageError(f"run {launched.id} is ending as {status}, so its requests are withdrawn")
            raise UsageError(f"run {launched.id} has stopped here; answer where it is resumed")
        launched.approvals.decide(call_id, approved, reason)
        await launched.session.recorder.commit()

    def pause(self) -> None:
        """Hold the run and its children before their next request or tool call. Those in flight finish."""
        if not self._state.life.paused:
            self._state.control.pause("requested")

    def unpause(self) -> None:
        """Let a paused run continue. If a halt paused it, its ladder and budget start afresh."""
        self._state.control.unpause()

    def escalate(self) -> None:
        """Give the next attempt to the next fallback. Raises `UsageError` if there is none.

        A reply in flight may finish, unless it has been silent for 2 seconds.
        """
        if self._state.life.over:
            raise UsageError(f"run {self.id} has ended, so it cannot be escalated")
        self._session.escalate()

    def satisfy(self, name: str) -> None:
        """Mark the checklist's `Marked(name)` item as satisfied."""
        marks = self._state.agent._checklist.marks
        if name not in marks:
            choices = difflib.get_close_matches(str(name), marks, 1) or sorted(marks)
            fix = f"use {' or '.join(map(repr, choices))}" if choices else f"add Marked({name!r}) to it"
            raise ConfigError(f"the checklist has no item {name!r} to mark; {fix}")
        self._state.completion.satisfied.add(name)
        self._session.recorder.touch()

    def finish(self) -> None:
        """Say that no more messages will come. A waiting agent answers those it has, and completes."""
        self._state.finish()

    def cancel(self) -> None:
        """Stop the run and its children now. Does nothing if it has ended.

        A sync tool that has begun cannot be stopped, so it may run to its end. The run does not wait for it.
        """
        self._state.cancel_requested = True
        self._state.control.interrupt(RunResult("cancelled", None, reason="cancelled"))


def handle_of(run: RunState) -> Run:
    return cast(Run, run.driver.handle)
