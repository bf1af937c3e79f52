"""The caller's handle on a launched agent."""

import difflib
from typing import TYPE_CHECKING, Any

from supervisor._agents import delivery
from supervisor._agents.handle import Handle
from supervisor._agents.mailbox import Envelope
from supervisor._agents.outcome import RunResult, RunStatus
from supervisor._events import items
from supervisor._events.feed import Subscription
from supervisor.errors import ConfigError, UsageError
from supervisor.messages import Item, Message

if TYPE_CHECKING:
    from supervisor._agents.runner import Runner


class Run(Handle):
    """Made by `Supervisor.launch`, `Supervisor.resume` and `Context.launch`."""

    def __init__(self, runner: "Runner") -> None:
        super().__init__(runner.session)
        self._runner = runner

    def __repr__(self) -> str:
        return f"<Run {self.id} of {self.agent!r}: {self.status}>"

    @property
    def agent(self) -> str:
        return self._runner.agent.name

    @property
    def status(self) -> RunStatus:
        """`waiting` means that it is idle until a message comes."""
        return self._runner.status

    def stream(self) -> Subscription[Item | Message]:
        """Live text, retractions and markers, with the committed `Message` at the end of each turn."""
        return Subscription(self._runner.items, items.BUFFER)

    async def result(self) -> RunResult:
        """Wait for the run to end. An agent's failure is in the result, and is never raised."""
        while self._runner.result is None:
            await self._runner.changed.wait()
        return self._runner.result

    async def send(self, message: Any, *, background: bool = False) -> None:
        """Put a message in the run's mailbox, waiting while that is full.

        Unless it is marked as `background` it counts as a person's: it resets the ladder, and reopens a
        run that halted or found no provider. Raises `UsageError` if the run will never read it.
        """
        await delivery.send(self._runner, Envelope(message, "background" if background else "person"))

    async def steer(self, message: Any) -> None:
        """Put a person's message before the model, ahead of its next request, whatever the agent's code does.

        Calls that the model has asked for, and that have not begun, are not run.
        """
        await delivery.send(self._runner, Envelope(message, "person", steering=True))

    def pause(self) -> None:
        """Hold the run and its children before their next request or tool call. Those in flight finish."""
        if not self._runner.gate.paused:
            self._runner.control.pause("requested")

    def unpause(self) -> None:
        """Let a paused run continue. If a halt paused it, its ladder and budget start afresh."""
        self._runner.control.unpause()

    def escalate(self) -> None:
        """Give the next attempt to the next fallback. Raises `UsageError` if there is none."""
        if self._runner.ending or self._runner.result:
            raise UsageError(f"run {self.id} has ended, so it cannot be escalated")
        self._session.escalate()

    def satisfy(self, name: str) -> None:
        """Mark the checklist's `Marked(name)` item as satisfied."""
        marks = self._runner.agent._checklist.marks
        if name not in marks:
            choices = difflib.get_close_matches(str(name), marks, 1) or sorted(marks)
            fix = f"use {' or '.join(map(repr, choices))}" if choices else f"add Marked({name!r}) to it"
            raise ConfigError(f"the checklist has no item {name!r} to mark; {fix}")
        self._runner.completion.satisfied.add(name)
        self._session.recorder.touch()

    def finish(self) -> None:
        """Say that no more messages will come. A waiting agent answers those it has, and completes."""
        if self._runner.result is None:
            self._runner.finishing = True
            self._runner.mailbox.close()
            self._session.recorder.touch()

    def cancel(self) -> None:
        """Stop the run and its children now. Does nothing if it has ended."""
        self._runner.interrupt(RunResult("cancelled", None, reason="cancelled"))
