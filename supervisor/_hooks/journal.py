"""A hook's report, as the messages and events of a conversation in the journal.

The journal numbers turns and interventions itself, since it may lack a conversation's start, and a session
that is resumed starts counting again.
"""

from typing import Any

from msgspec.structs import replace

from supervisor import events
from supervisor._guard.ladder import Ladder
from supervisor._guard.notes import Notes
from supervisor._hooks.transcript import Found, Reopened, Report, Said
from supervisor._journal.changes import Batch, Change, Link, Put
from supervisor._journal.codec import encode
from supervisor._journal.records import BudgetState, State
from supervisor._journal.redaction import bare_event, bare_head
from supervisor._journal.store import Head, Store, StoredRun
from supervisor._journal.tally import TASK_CHARS, Spent, Tally, task_in
from supervisor._secrets import Secrets
from supervisor.detect import call_signature
from supervisor.errors import JournalError
from supervisor.events import Event, Loopy
from supervisor.messages import Usage

_TREND_TURNS = 30
_MAX_ID_CHARS = 200
_STATE = State(Ladder(), Notes("00000000"), BudgetState())
"""No process resumes such a run. Its real state is the hook's."""


def store_report(
    store: Store, report: Report, name: str, secrets: Secrets, *, transcripts: bool = True
) -> list[Event]:
    """Return the events that were added. A report whose `name` is already stored adds none."""
    if store.linked([link := f"hook/{name}"]):
        return []
    run = "".join(filter(str.isprintable, report.run))[:_MAX_ID_CHARS]
    stored = store.run(run)
    draft = _Draft(report, run, stored, store.extent(run, "message"), secrets)
    head, changes, stored_events = draft.head, draft.changes, draft.events
    if not transcripts:
        head, changes, stored_events = bare_head(head), [], [*map(bare_event, draft.events)]
    batch = Batch(
        run=run,
        version=stored.version if stored else 0,
        head=encode(head),
        state=encode(_STATE),
        changes=[*changes, Link(link, b"null")],
        events=[(event.seq, event.type, encode(event)) for event in stored_events],
    )
    if store.write([batch]):
        raise JournalError(f"run {run} was changed by another process")
    return stored_events


class _Draft:
    def __init__(self, report: Report, run: str, stored: StoredRun | None, position: int, secrets: Secrets):
        cli = report.options.cli
        self.head = stored.head if stored else Head(cli, "waiting", conversation=True)
        self.head = replace(self.head, provider=report.model or cli, answered=report.is_last)
        self.head = replace(self.head, model=self.head.model or report.model)
        self.changes: list[Change] = []
        self.events: list[Event] = []
        self._run, self._position, self._secrets, self._model = run, position, secrets, report.model
        self._seq, self._time, self._began = stored.seq if stored else 0, 0.0, 0.0
        self._halt: str | None = None
        for entry in report.entries:
            self._time = entry.time
            if not self._seq:
                self._emit(events.RunStarted, provider=self.head.provider, preset=report.preset)
            match entry:
                case Said():
                    self._add_message(entry)
                case Found():
                    self._add_intervention(entry)
                case Reopened():
                    self._finish_halt()
        self._finish_halt()
        if report.is_last and self.head.status != "halted":  # A hook is not shown the answer itself.
            self._tally(self.head.tally.replied(self.head.turns, 0, Spent(), is_answer=True))

    def _tally(self, tally: Tally) -> None:
        self.head = replace(self.head, tally=tally)

    def _add_message(self, said: Said) -> None:
        message = said.message
        if self.head.task is None and (task := task_in([message])):
            self.head = replace(self.head, task=self._secrets.hide(task)[:TASK_CHARS])
        if message.role == "user" and self.head.status == "halted":
            self.head = replace(self.head, status="waiting", reason=None, detail=None)
            self._emit(events.RunRestarted, reason="reopened")
        elif message.role == "assistant":
            self._add_turn(said)
        elif message.role == "tool" and not said.blocked:
            self._emit(
                events.ToolFinished,
                tool=message.name,
                call_id=message.tool_call_id,
                is_error=message.is_error,
                seconds=round(said.time - self._began, 3),
            )
        self.changes.append(Put("message", self._position, self._secrets.hide_in_json(encode(message))))
        self._position += 1

    def _add_turn(self, said: Said) -> None:
        head, loopy, self._began = self.head, said.loopy or Loopy(), said.time
        self._emit(
            events.TurnCommitted,
            turn=head.turns,
            provider=head.provider,
            text="",
            tools=tuple(call.name for call in said.message.tool_calls),
            finish="tool_calls",
            usage=Usage(),
            loopy_value=loopy.value,
            loopy=loopy,
            model=self._model,
            position=self._position,
        )
        trend = (*head.trend, round(loopy.value, 2))[-_TREND_TURNS:]
        self.head = replace(head, turns=head.turns + 1, loopy_value=loopy.value, trend=trend)

    def _add_intervention(self, found: Found) -> None:
        made, finding = found.intervention, found.intervention.finding
        turn, tool = max(self.head.turns - found.is_after, 0), found.tool
        self._tally(
            self.head.tally.intervened(made.decided, made.action is not None, turn, finding.kind, tool)
        )
        if made.is_moot:
            return
        self.head = replace(self.head, interventions=self.head.interventions + 1)
        shared = {
            "intervention": f"{self._run}/{self.head.interventions}",
            "turn": turn,
            "monitor": finding.monitor,
            "kind": finding.kind,
            "evidence": finding.evidence,
        }
        self._emit(
            events.LoopDetected,
            **shared,
            action="block" if made.decided == "abort" else made.decided,
            enforced=made.action is not None,
            strikes=made.strikes,
            since=max(turn - (made.turn - made.since), 0),
            position=self._position,
        )
        if call := found.denied:
            self._emit(
                events.ToolBlocked, **shared, tool=call.name, call_id=call.id, signature=call_signature(call)
            )
        elif made.action == "steer":
            self._emit(events.Steered, **shared, note=made.note)
        self._halt = found.halt if made.action == "halt" else self._halt

    def _finish_halt(self) -> None:
        """The end comes after the reply that was halted."""
        if detail := self._halt:
            self.head, self._halt = replace(self.head, status="halted", reason="loop", detail=detail), None
            ending = {"status": "halted", "output": None, "reason": "loop", "detail": detail}
            self._emit(events.RunFinished, **ending, usage=Usage())

    def _emit(self, kind: type[Event], /, **fields: Any) -> None:
        self._seq += 1
        self.events.append(
            kind(run=self._run, agent=self.head.agent, seq=self._seq, time=self._time, **fields)
        )
