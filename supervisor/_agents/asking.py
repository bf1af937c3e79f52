"""One call's wait for a person, and the loop of asking again for what was denied."""

import logging
import time
from collections.abc import Callable

import anyio
from msgspec.structs import replace

from supervisor._agents.state import RunState
from supervisor._secrets import HIDDEN
from supervisor._turn.transcript import DENIED, EXPIRED, STEERED
from supervisor.detect import call_signature
from supervisor.detect._types import Finding
from supervisor.events import ApprovalRequested
from supervisor.messages import Message, ToolCall, ToolResult
from supervisor.tools._approval import ApprovalRule

DENIALS = 3
"""How often one call may be denied before asking for it again is a loop."""
ROUNDS = 10
"""The same for an agent that has made progress since its last denial, as in rounds of review."""
FRUITLESS = 20
"""The same for calls that differ, as reworded ones do: this many denials and turns since any progress."""
_CLOCK_SECONDS = 60.0
"""A time limit is by the system's clock, and the event loop's stands still while a laptop sleeps."""
_SECRET_LOST = (
    f"Not run: the run was resumed, and {HIDDEN} in this call's arguments may stand for a secret that was "
    "not stored. Make the call again, with the real value if it was one."
)
_log = logging.getLogger("supervisor")


class Permission:
    """What stands between a call and its start. Use it as a context manager, around `wait` and `spend`.

    `name` tells the call from the run's others with the same arguments, also after a resume.
    """

    def __init__(self, run: RunState, call: ToolCall, name: str) -> None:
        self._run, self._call, self._name = run, call, name
        self._approvals = run.approvals
        self._request: str | None = None

    def __enter__(self) -> "Permission":
        return self

    def __exit__(self, raised: object, *_: object) -> None:
        if self._request is None or self._run.life.resumable:
            return
        if raised:  # What stopped the call is yet to be written, and takes this with it.
            self._approvals.close(self._request)
        else:
            self.close()

    async def writable(self) -> None:
        """Wait until `close` can make its one write."""
        own, launched = self._run.session.recorder, self._approvals.session.recorder
        while self._request and (own.held or launched.held):
            await (own if own.held else launched).released()

    def close(self) -> None:
        """The request is the launched run's record, so it is written together with what came of the call."""
        if self._request:
            self._approvals.close(self._request)
            self._request = None
            self._run.session.recorder.seal()
            self._approvals.session.recorder.seal()

    async def wait(self, is_superseded: Callable[[], bool], *, intact: bool) -> ToolResult | None:
        """Return None if the call may run, or else what the model is told.

        A call is not `intact` if the journal may have given it back without a secret. It never runs.
        """
        run, call, approvals = self._run, self._call, self._approvals
        toolbox = run.agent._toolbox
        if intact and not (toolbox.may_need_approval(call.name) or approvals.has_open):
            return None
        signature = signature_without_secrets(run, call)
        key = f"{run.id} {self._name} {signature}"
        # What was put to a person stays theirs to decide, whatever the tool's settings say by now.
        self._request = approvals.take_back(key)
        was_denied = self._request is not None and approvals[self._request].outcome in ("denied", "expired")
        if not (intact or was_denied):
            return ToolResult(call, _SECRET_LOST, is_error=True)
        seconds = None
        if self._request is None:
            if not isinstance(rule := await toolbox.screen(call), ApprovalRule):
                return rule
            seconds = rule.seconds
            await run.session.recorder.commit()  # or a resume could find the request without its call
            await run.control.ready()
            if is_superseded():
                return self._refusal(STEERED)
            self._request = approvals.ask(run.session, call, key, signature, seconds)
        if approvals[self._request].outcome is None:
            self._warn_if_unheard(approvals[self._request].request)
            with run.control.blocked(on_person=True):
                await self._until_settled(self._request, is_superseded, seconds)
        approval = approvals[self._request]
        if approval.outcome == "approved":
            return None
        if approval.outcome == "withdrawn":
            return self._refusal(STEERED)
        run.session.budget.note_denied_turn(run.session.guard.state.turns)
        if approval.outcome == "expired":
            return self._refusal(EXPIRED)
        why = f" The reason: {approval.reason}" if approval.reason else " No reason was given."
        return self._refusal(DENIED + why)

    async def spend(self) -> None:
        """Use the approval up, durably, just before the call starts."""
        if self._request:
            self.close()
            await self._approvals.session.recorder.commit()

    async def _until_settled(
        self, request: str, is_superseded: Callable[[], bool], seconds: float | None
    ) -> None:
        approvals, expires = self._approvals, self._approvals[request].request.expires
        with anyio.move_on_after(seconds):
            while approvals[request].outcome is None:
                left = None if expires is None else expires - time.time()
                if is_superseded():
                    approvals.settle(request, "withdrawn")
                elif left is not None and left <= 0:
                    break
                else:
                    with anyio.move_on_after(left and min(left, _CLOCK_SECONDS)):
                        await approvals.changed.wait(self._run.mailbox.changed)
        approvals.settle(request, "expired")

    def _refusal(self, text: str) -> ToolResult:
        return ToolResult(self._call, text, is_error=True, blocked=True)

    def _warn_if_unheard(self, request: ApprovalRequested) -> None:
        """Unlike an event's log line, this reaches standard error in a program that has set up no logging."""
        reporter = self._approvals.session.reporter
        if not reporter.has_reader_of(request):
            _log.warning(
                "run %s waits for approval of call %s to %s, and nothing is subscribed to its requests; "
                "answer with run.approve(call_id) or run.deny(call_id, reason)",
                reporter.run,
                self._request,
                self._call.name,
            )


def denied_again(run: RunState, reply: Message) -> Finding | None:
    """The count is the whole family's, so a fresh child that asks for the same call is caught too."""
    if not (denials := run.approvals.session.budget.state.denials):
        return None
    state, denied_turns = run.session.guard.state, run.session.budget.state.denied_turns
    limit = ROUNDS if denied_turns and state.progress_turn > denied_turns[-1] else DENIALS
    counts = {call.id: denials.count(signature_without_secrets(run, call)) for call in reply.tool_calls}
    ids = tuple(call_id for call_id, count in counts.items() if count >= limit)
    most = max(counts.values(), default=0)
    evidence = f"approval of the same call was asked for again after {most} denials"
    fruitless = sum(turn > state.progress_turn for turn in denied_turns)
    if not ids and min(len(denials), fruitless, state.turns - state.progress_turn) >= FRUITLESS:
        ids = tuple(call.id for call in reply.tool_calls if run.agent._toolbox.may_need_approval(call.name))
        evidence = f"approval was asked for again after {FRUITLESS} denials, with no progress"
    return Finding("denied_call", evidence, "stop", "signature", ids) if ids else None


def signature_without_secrets(run: RunState, call: ToolCall) -> str:
    """It is the same after a resume, although the journal gives a call back without its secrets."""
    return call_signature(replace(call, arguments=run.session.reporter.secrets.hide(call.arguments)))[:32]
