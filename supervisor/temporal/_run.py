"""The caller's handle on a run that is on some worker."""

from contextlib import suppress
from functools import partial
from typing import Any, Generic

import anyio

from supervisor._agents.approvals import MAX_REASON_CHARS
from supervisor._agents.commands import ControlCommands, Wake
from supervisor._agents.mailbox import Envelope
from supervisor._agents.outcome import OutputT, RunResult
from supervisor._agents.output_type import OutputType, result_in_journal
from supervisor._events import reporter
from supervisor._events.reporter import EventTypes
from supervisor._journal.codec import decode
from supervisor._journal.journal import Journal
from supervisor._journal.records import OUTPUT, Order, Packed, pending_approvals
from supervisor._journal.store import Store, StoredRun, Unreachable
from supervisor.errors import ConfigError, UsageError
from supervisor.events import ApprovalRequested
from supervisor.temporal._following import Following, OneRun

_LONGEST_POLL_SECONDS = 1.0


class FleetRun(Generic[OutputT]):
    """Made by `Fleet.submit` and `Fleet.get_run`. Its methods are those of `Run`, but all wait.

    A command returns once its effect is durable, and raises `UsageError` if the run refuses it. If no worker
    has answered in 10 seconds it returns too, and the run's next worker carries the command out.
    """

    def __init__(
        self,
        run: str,
        journal: Journal,
        commands: ControlCommands,
        wake: Wake,
        kind: OutputType | None = None,
    ) -> None:
        self._output_type = kind
        self._id, self._journal, self._commands, self._wake = run, journal, commands, wake

    def __repr__(self) -> str:
        return f"<FleetRun {self._id}>"

    @property
    def id(self) -> str:
        """The id of the run, as in its events and in the journal."""
        return self._id

    def subscribe(self, types: EventTypes = None, *, after: int = 0) -> Following:
        """This run's events, from its start or from `after` that `seq`, to its end."""
        if type(after) is not int or not 0 <= after < 2**62:
            raise ConfigError(f"after: {after!r} is not valid; use the seq of an event, or 0")
        return OneRun(self._journal, reporter.wanted(types, None), self._id, after)

    async def result(self) -> RunResult[OutputT]:
        """Wait for the run to end. The result has no `error`, which stays on the worker."""
        seconds = 0.05
        while True:
            with suppress(Unreachable):  # The run will go on once the database is back.
                if result := await self._journal.browse(self._result):
                    return result
            await anyio.sleep(seconds := min(seconds * 1.2, _LONGEST_POLL_SECONDS))

    async def send(self, message: Any, *, background: bool = False) -> None:
        """Put a message in the run's mailbox, as `Run.send` does."""
        envelope = Envelope(message, "background" if background else "person")
        await self._give(Order("letter", letter=envelope.stored()))

    async def steer(self, message: Any) -> None:
        """Put a person's message before the model, ahead of its next request."""
        await self._give(Order("letter", letter=Envelope(message, "person", steering=True).stored()))

    async def approvals(self) -> tuple[ApprovalRequested, ...]:
        """The requests that wait for `approve` or `deny`, with those of the run's children."""
        return tuple(await self._journal.browse(partial(pending_approvals, run=self._id)))

    async def approve(self, call_id: str) -> None:
        """Let the call of an `approval_requested` event run, once.

        Raises `UsageError` if there is no such request, or it has had another outcome.
        """
        await self._answer(Order("approve", call_id=call_id))

    async def deny(self, call_id: str, reason: str = "") -> None:
        """Refuse such a call. The model is told the reason, and goes on."""
        await self._answer(Order("deny", reason, call_id=call_id))

    async def pause(self) -> None:
        """Hold the run and its children before their next request or tool call."""
        await self._give(Order("pause"))

    async def unpause(self) -> None:
        """Let a paused run continue, or reopen one that has failed or was cancelled."""
        await self._give(Order("continue"))

    async def escalate(self) -> None:
        """Give the next attempt to the next fallback."""
        await self._give(Order("escalate"))

    async def cancel(self) -> None:
        """Stop the run and its children now."""
        await self._give(Order("cancel"))

    async def _answer(self, answer: Order) -> None:
        """It is checked first, or it could wait for a worker and then meet a later request with its id."""
        if not isinstance(answer.call_id, str):
            raise ConfigError("call_id: expected the call_id of an approval_requested event")
        if not isinstance(answer.text, str) or len(answer.text) > MAX_REASON_CHARS:
            raise ConfigError(f"reason: expected text of at most {MAX_REASON_CHARS:,} characters")
        if await self._commands.awaits(await self._journal.call(self._stored), answer):
            await self._give(answer)

    async def _give(self, command: Order) -> None:
        await self._commands.send(await self._journal.call(self._stored), command, self._wake)

    def _stored(self, store: Store) -> StoredRun:
        if (stored := store.run(self._id)) is None:
            raise UsageError(f"run {self._id} has been pruned")
        return stored

    def _result(self, store: Store) -> RunResult | None:
        head = self._stored(store).head
        outputs = store.records(self._id, "value", OUTPUT, OUTPUT + 1) if head.status == "completed" else []
        output = next((decode(body, Packed) for _, body in outputs), None)
        return result_in_journal(head, output, self._output_type)
