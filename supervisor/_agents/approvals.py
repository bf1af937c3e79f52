"""The requests for approval of a launched run and all of its descendants.

They are kept together, and announced as the launched run's events, since that is the run which a person
holds, watches and can reach from another process. A request is *pending* until it has an outcome, and *open*
until its call has taken that outcome.
"""

import math
import re
import time
from collections.abc import Iterator

from msgspec.structs import replace

from supervisor._events.feed import Signal
from supervisor._journal.records import Approval
from supervisor._turn.session import Session
from supervisor.errors import ConfigError, UsageError
from supervisor.events import ApprovalDecided, ApprovalOutcome, ApprovalRequested
from supervisor.messages import ToolCall

MAX_REASON_CHARS = 10_000
_PLAIN_ID = re.compile(r"\w[\w.:-]{0,127}", re.ASCII)
_FATES = {
    "approved": "was already approved",
    "denied": "was already denied",
    "expired": "was denied when its time ran out",
    "withdrawn": "no longer waits for approval",
}


class Approvals:
    """`session` is the launched run's."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self._all: dict[str, tuple[int, Approval]] = {}
        """By call id, with the keys of their records. A closed one stays, so that its id is never reused."""
        self._open: dict[str, None] = {}
        self._taken: set[str] = set()
        """The open ones that a call in this process is waiting on."""
        self.changed = Signal()

    def restore(self, stored: list[tuple[int, Approval]]) -> None:
        self._all = {each.request.call_id: (number, each) for number, each in stored}
        self._open = {each.request.call_id: None for _, each in stored if not each.closed}

    def __getitem__(self, call_id: str) -> Approval:
        return self._all[call_id][1]

    @property
    def has_open(self) -> bool:
        return bool(self._open)

    @property
    def pending(self) -> tuple[ApprovalRequested, ...]:
        return tuple(each.request for each in self._each_open() if each.outcome is None)

    def take_back(self, key: str) -> str | None:
        """Return the id of the request that this call made before a resume."""
        for each in self._each_open():
            if each.key == key and each.request.call_id not in self._taken:
                self._taken.add(each.request.call_id)
                return each.request.call_id
        return None

    def ask(self, caller: Session, call: ToolCall, key: str, signature: str, seconds: float | None) -> str:
        """Announce a request, and return its id. Raises `JournalError` if it cannot be stored."""
        request = self.session.reporter.emit(
            ApprovalRequested,
            call_id=self._unused_id(call.id),
            tool=call.name,
            arguments=call.arguments,
            caller=caller.reporter.agent,
            caller_run=caller.reporter.run,
            expires=None if seconds is None or math.isinf(seconds) else time.time() + seconds,
        )
        if request is None:
            assert self.session.recorder.error is not None
            raise self.session.recorder.error
        self._store(Approval(request=request, key=key, signature=signature))
        self._taken.add(request.call_id)
        return request.call_id

    def decide(self, call_id: str, approved: bool, reason: str) -> None:
        """Take a person's answer. The same answer again does nothing, and any other raises `UsageError`."""
        if not isinstance(call_id, str):
            raise ConfigError("call_id: expected the call_id of an approval_requested event")
        if not isinstance(reason, str) or len(reason) > MAX_REASON_CHARS:
            raise ConfigError(f"reason: expected text of at most {MAX_REASON_CHARS:,} characters")
        if call_id not in self._all:
            waiting = ", ".join(each.call_id for each in self.pending)
            raise UsageError(
                f"run {self.session.reporter.run} has not asked for approval of {call_id!r:.140}; "
                + (f"it waits for: {waiting}" if waiting else "it waits for none")
            )
        outcome: ApprovalOutcome = "approved" if approved else "denied"
        if (expires := self[call_id].request.expires) is not None and time.time() > expires:
            self.settle(call_id, "expired")
        self.settle(call_id, outcome, reason.strip() or None)
        if (actual := self[call_id].outcome) != outcome:
            raise UsageError(f"call {call_id} {_FATES[str(actual)]}")

    def settle(self, call_id: str, outcome: ApprovalOutcome, reason: str | None = None) -> None:
        """Give a request its outcome, unless it has one."""
        approval = self[call_id]
        if approval.outcome is not None:
            return
        self._store(replace(approval, outcome=outcome, reason=reason))
        if outcome != "withdrawn":
            self.session.budget.note_answer(approval.signature, denied=outcome != "approved")
        tool = approval.request.tool
        self.session.reporter.emit(
            ApprovalDecided, call_id=call_id, tool=tool, outcome=outcome, detail=reason
        )
        self.changed.notify()

    def close(self, call_id: str) -> None:
        """No call can use the request after this."""
        if call_id in self._open:
            self.settle(call_id, "withdrawn")
            approval = self[call_id]
            self._store(replace(approval, request=replace(approval.request, arguments=""), closed=True))
        self._taken.discard(call_id)

    def close_those_of(self, run: str) -> None:
        """The end of the launched run closes those of its descendants too."""
        for each in list(self._each_open()):
            if run in (each.request.caller_run, each.request.run):
                self.close(each.request.call_id)

    def _each_open(self) -> Iterator[Approval]:
        return (self[call_id] for call_id in self._open)

    def _unused_id(self, given: str) -> str:
        """Providers repeat their ids, and a late answer to one call must never reach another."""
        call_id = stem = given if _PLAIN_ID.fullmatch(given) else "call"
        number = len(self._all)
        while call_id in self._all:
            call_id = f"{stem}.{(number := number + 1)}"
        return call_id

    def _store(self, approval: Approval) -> None:
        call_id = approval.request.call_id
        number = self._all[call_id][0] if call_id in self._all else len(self._all)
        self._all[call_id] = number, approval
        if approval.closed:
            self._open.pop(call_id, None)
        else:
            self._open[call_id] = None
        self.session.recorder.put("approval", number, approval)
