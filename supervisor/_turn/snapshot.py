"""Saves a session to the journal's records, and restores it from them."""

from typing import Any, Literal

from msgspec import Struct

from supervisor._guard.notes import Notes, is_note
from supervisor._journal import records
from supervisor._journal.codec import decode
from supervisor._journal.records import (
    AgentState,
    Checkpoint,
    Intent,
    NotesState,
    Packed,
    Quarantined,
    State,
    Step,
    StoredLetter,
    View,
)
from supervisor._journal.store import Head, Kind, Store, StoredRun, StoredStatus
from supervisor._turn.clock import loop_time
from supervisor._turn.session import QUARANTINE_ENTRIES, Session
from supervisor.detect._types import Observation
from supervisor.errors import Halted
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
    quarantine: list[tuple[int, Quarantined]]
    letters: list[tuple[int, StoredLetter]]
    steps: list[tuple[int, Step]]
    mirror: list[tuple[int, tuple[str, int]]]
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
            claimed[0],
            state,
            view,
            read("message", Message, view.length),
            read("evidence", Observation),
            read("call", Intent),
            read("quarantine", Quarantined, state.quarantined - QUARANTINE_ENTRIES),
            read("letter", StoredLetter),
            read("step", Step),
            read("mirror", tuple[str, int]),
            value(records.TASK, StoredLetter),
            value(records.CHECKPOINT, Checkpoint),
            value(records.OUTPUT, Packed),
            store.runs(unfinished=True, parent=run),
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
    halt, transcript = session.halt_error, session.transcript
    head = Head(
        session.reporter.agent,
        "running" if status == "suspended" else status,
        session.parent.reporter.run if session.parent else None,
        agent is None,
        *why,
        session.provider,
        session.turns,
        session.loopy.value,
        session.usage,
        session.cost,
        session.trend,
        session.interventions,
        *session.saved,
    )
    return head, State(
        session.ladder,
        NotesState(*session.notes.state()),
        session.budget.state,
        session.clock(),
        session.loopy,
        transcript.note,
        transcript.notes_on_last,
        session.quarantined,
        session.progress_turn,
        (halt.reason, str(halt)) if halt else None,
        session.rejected,
        agent,
    )


def restore(session: Session, saved: Saved) -> None:
    state, transcript = saved.state, session.transcript
    restore_counts(session, saved.run, state)
    messages = [*saved.view.messages, *(message for _, message in saved.messages)]
    transcript.restore(messages, saved.view.length + len(saved.messages), saved.view.length)
    transcript.note, transcript.notes_on_last = state.note, state.notes_on_last
    for message in messages:
        if message.role == "user" and not is_note(message.text):
            session.follow_request(message)
    session.notes = Notes(state.notes.secret, state.notes.written, state.notes.recent)
    session.intents.restore([intent for _, intent in saved.intents])
    session.quarantine.extend(entry for _, entry in saved.quarantine)
    session.restore_evidence(saved.evidence)
    session.ladder, session.loopy, session.rejected = state.ladder, state.loopy, state.rejected
    session.halt_error = Halted(*state.halt) if state.halt else None
    # The time for which no process had the run is neither a wait nor a poll that went on too long.
    set_clock(session, state.clock)


def restore_counts(session: Session, run: StoredRun, state: State) -> None:
    """What only ever grows in a run."""
    session.recorder.version = run.version
    session.reporter.seq = session.reporter.published = run.seq
    session.provider, session.turns = run.head.provider, run.head.turns
    session.usage, session.cost, session.budget.state = run.head.usage, run.head.cost, state.budget
    session.interventions, session.quarantined = run.head.interventions, state.quarantined
    session.trend, session.saved = run.head.trend, (run.head.saved_tokens, run.head.saved_cost)
    session.progress_turn = state.progress_turn


def set_clock(session: Session, now: float) -> None:
    offset = now - loop_time()
    session.clock = lambda: loop_time() + offset
