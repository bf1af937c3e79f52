"""Saves a session to the journal's records, and restores it from them."""

import time
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from supervisor._guard.core import GuardState
from supervisor._guard.history import Checkpoint as ReplyCheckpoint
from supervisor._guard.history import HistorySync, SyncState
from supervisor._guard.monitors import Evidence
from supervisor._journal import records
from supervisor._journal.changes import Kind
from supervisor._journal.codec import decode
from supervisor._journal.records import (
    AgentState,
    Approval,
    Checkpoint,
    Intent,
    Packed,
    Quarantined,
    State,
    Step,
    StoredLetter,
    View,
)
from supervisor._journal.store import Head, Store, StoredRun, StoredStatus
from supervisor._journal.tally import OPENING_MESSAGES, TASK_CHARS, task_in
from supervisor._turn import quarantine
from supervisor._turn.session import Session
from supervisor._turn.totals import Totals
from supervisor.detect._types import Observation
from supervisor.messages import Message


class Queued(Struct, frozen=True):
    """A run that is in the journal before any process has started it. It has a task, and no state."""

    run: StoredRun
    task: StoredLetter | None


class Saved(Struct, frozen=True):
    """All that a run needs to go on. Its size is that of the model's view, and not of the whole run."""

    run: StoredRun
    state: State
    view: View
    messages: list[tuple[int, Message]]
    evidence: list[tuple[int, Observation]]
    intents: list[tuple[int, Intent]]
    approvals: list[tuple[int, Approval]]
    quarantine: list[tuple[int, Quarantined]]
    letters: list[tuple[int, StoredLetter]]
    steps: list[tuple[int, Step]]
    mirror: list[tuple[int, tuple[str, int]]]
    replies: list[tuple[int, ReplyCheckpoint]]
    task: StoredLetter | None
    checkpoint: Checkpoint | None
    output: Packed | None
    children: list[StoredRun]


def claim(store: Store, run: str, ticket: float | None = None) -> Saved | Queued | None:
    """Own a run and read it. Runs in the journal's thread."""
    if (claimed := store.claim(run, ticket)) is None:
        return None

    def read(kind: Kind, form: Any, start: int = 0) -> list[Any]:
        return [(key, decode(body, form)) for key, body in store.records(run, kind, start)]

    def value(key: int, form: Any) -> Any:
        return decode(values[key], form) if key in values else None

    try:
        values = dict(store.records(run, "value"))
        if not claimed[1]:
            return Queued(claimed[0], value(records.TASK, StoredLetter))
        state = decode(claimed[1], State)
        view = dict(read("view", View)).get(0, View((), 0))
        return Saved(
            run=claimed[0],
            state=state,
            view=view,
            messages=read("message", Message, view.length),
            evidence=read("evidence", Observation),
            intents=read("call", Intent),
            approvals=read("approval", Approval) if state.agent else [],
            quarantine=read("quarantine", Quarantined, state.quarantined - quarantine.ENTRIES),
            letters=read("letter", StoredLetter),
            steps=read("step", Step),
            mirror=read("mirror", tuple[str, int]),
            replies=read("reply", ReplyCheckpoint),
            task=value(records.TASK, StoredLetter),
            checkpoint=value(records.CHECKPOINT, Checkpoint),
            output=value(records.OUTPUT, Packed),
            children=store.runs(unfinished=True, parent=run),
        )
    except BaseException:
        store.release(run)
        raise


def snapshot(
    session: Session,
    status: StoredStatus | Literal["suspended"],
    why: tuple[str | None, str | None],
    agent: AgentState | None = None,
) -> tuple[Head, State]:
    guard, state, totals = session.guard, session.guard.state, session.totals
    if totals.task is None and (task := task_in(session.transcript.messages[:OPENING_MESSAGES])):
        # Secrets are hidden first, since one that is cut in two could not be recognised.
        totals.task = session.reporter.secrets.hide(task[: 8 * TASK_CHARS], session.recorder.secrets)[
            :TASK_CHARS
        ]
    head = Head(
        agent=session.reporter.agent,
        status="running" if status == "suspended" else status,
        parent=session.parent.reporter.run if session.parent else None,
        conversation=agent is None,
        reason=why[0],
        detail=why[1],
        provider=totals.provider,
        turns=state.turns,
        loopy_value=state.loopy.value,
        usage=totals.usage,
        cost=totals.cost,
        trend=totals.trend,
        interventions=state.interventions,
        saved_tokens=totals.saved.tokens,
        saved_cost=totals.saved.cost,
        saved_by_halt=totals.saved_by_halt,
        user=totals.user,
        client=totals.client,
        model=totals.model,
        task=totals.task,
        can_escalate=agent is not None and session.can_escalate,
        tally=totals.tally,
    )
    return head, State(
        ladder=state.ladder,
        notes=guard.notes,
        budget=session.budget.state,
        clock=session.clock(),
        loopy=state.loopy,
        note=state.note,
        notes_on_last=session.transcript.notes_on_last,
        quarantined=session.quarantine.count,
        progress_turn=state.progress_turn,
        halt=state.halt,
        rejected=state.rejected,
        agent=agent,
        rehearsal=state.rehearsal,
        turns=state.turns,
        saved_at=time.time(),
        sync=None if agent else guard.history.state,
    )


def restore(session: Session, saved: Saved) -> None:
    state, guard, transcript = saved.state, session.guard, session.transcript
    restore_counts(session, saved.run, state, tuple(entry for _, entry in saved.quarantine))
    messages = [*saved.view.messages, *(message for _, message in saved.messages)]
    transcript.restore(messages, saved.view.length + len(saved.messages), saved.view.length)
    transcript.notes_on_last = state.notes_on_last
    session.intents.restore([intent for _, intent in saved.intents])

    history = HistorySync([checkpoint for _, checkpoint in saved.replies], state.sync or SyncState())
    total = saved.evidence[-1][0] + 1 if saved.evidence else history.head.evidence
    evidence = Evidence([seen for _, seen in saved.evidence], total)
    if saved.mirror and state.sync is None and (reply := evidence.last_reply(total)):
        # The first release stored no checkpoints.
        history.checkpoints.append(ReplyCheckpoint.of(reply, "unknown", total, state.standing))
    guard.stand_at(state.standing)
    guard.restore(
        replace(guard.state, halt=state.halt, rejected=state.rejected), state.notes, evidence, history
    )
    guard.recall_request(messages)
    # A caller has been at work meanwhile. A launched run has not: its downtime is neither a wait nor a poll.
    session.clock.set(state.clock if state.agent else state.clock_after(state.saved_at or time.time()))


def restore_counts(
    session: Session, run: StoredRun, state: State, aborted: tuple[Quarantined, ...] = ()
) -> None:
    """Restore what only ever grows in a run, whichever branch of its history it is on."""
    head, guard = run.head, session.guard
    session.recorder.version = run.version
    session.reporter.seq = session.reporter.published = run.seq
    session.budget.state = state.budget
    session.quarantine = quarantine.Quarantine(session.recorder, state.quarantined, aborted)
    session.totals = Totals.stored(head)
    counts = GuardState(turns=head.turns, progress_turn=state.progress_turn, interventions=head.interventions)
    guard.restore(counts, guard.notes, guard.evidence, guard.history)
