"""Working out the summary of a run that an older release wrote, from its events and its first messages."""

from bisect import bisect_right
from contextlib import suppress

from msgspec.structs import replace

from supervisor._journal import savings
from supervisor._journal.codec import decode
from supervisor._journal.head import Head
from supervisor._journal.memory import MemoryStore
from supervisor._journal.records import State, stored_events
from supervisor._journal.store import Store, StoredRun
from supervisor._journal.tally import OPENING_MESSAGES, TASK_CHARS, Spent, Tally, task_in
from supervisor.errors import JournalError
from supervisor.events import LoopDetected, TurnCommitted
from supervisor.messages import Message

SUMMARISED_FROM = 3
"""The first format whose heads have a tally."""
_RUNS_PER_TRANSACTION = 500


def summarise_all(store: Store) -> None:
    """Finish a migration. If this is cut short, the next writer goes on with it."""
    while runs := store.unsummarised(_RUNS_PER_TRANSACTION):
        store.rewrite_heads([summarised(store, run) for run in runs])


def with_summaries(store: Store) -> Store:
    """Return the store itself or, for a journal that is read without being migrated, its runs' summaries."""
    if store.format >= SUMMARISED_FROM and not store.unsummarised(1):
        return store
    copy = MemoryStore()
    for run in store.runs():
        copy.add_summary(summarised(store, run))
    for mark in store.marks():
        copy.mark(*mark)
    return copy


def summarised(store: Store, run: StoredRun) -> StoredRun:
    """A run that has a summary, or is damaged, comes back as it is."""
    with suppress(JournalError):
        if run.head.tally == Tally():
            return replace(run, head=_head(store, run))
    return run


def _head(store: Store, run: StoredRun) -> Head:
    events = list(stored_events(store, run.id, (*savings.EVENTS, "turn_committed")))
    turns = {each.turn: each for each in events if isinstance(each, TurnCommitted)}
    state = (store.state(run.id) or (run, b""))[1]
    # Only these turns are known to have come right after progress.
    starts = {each.since for each in events if isinstance(each, LoopDetected)}
    progress = sorted({0, *starts, decode(state, State).progress_turn if state else 0})
    tally, model, in_reply = Tally(), None, None
    for event in events:
        if isinstance(event, LoopDetected):
            tools = () if event.channel or event.turn not in turns else turns[event.turn].tools
            tally = tally.intervened(
                event.action, event.enforced, event.turn, event.kind, next(iter(tools), None)
            )
            in_reply = event if event.channel else None
        elif isinstance(event, TurnCommitted):
            model = model if model and tally.outcome != "clean" else event.model
            tally = tally.replied(
                event.turn,
                progress[bisect_right(progress, event.turn) - 1],
                Spent.of(event.usage, event.cost),
                is_answer=bool(event.text and not event.tools),
                after_onset=_after_onset(event, in_reply) if in_reply else None,
            )
    opening = store.records(run.id, "message", 0, OPENING_MESSAGES)
    task = task_in(decode(body, Message) for _, body in opening)
    standing = savings.standing(events)
    saved = standing.values()
    halts = (each.intervention for each in events if isinstance(each, LoopDetected) and each.action == "halt")
    by_halt = next(
        (Spent(standing[name].tokens, standing[name].cost) for name in halts if name in standing), Spent()
    )
    return replace(
        run.head,
        tally=tally,
        saved_by_halt=by_halt,
        model=model,
        task=task and task[:TASK_CHARS],
        saved_tokens=sum(each.tokens for each in saved),
        saved_cost=sum((each.cost for each in saved), 0.0),
    )


def _after_onset(reply: TurnCommitted, found: LoopDetected) -> Spent:
    """An event has only the reply's text, and no price of output, so this errs on the low side."""
    if found.channel != "text" or not reply.text:
        return Spent()
    tokens = round(reply.usage.output_tokens * max(1 - (found.onset or 0) / len(reply.text), 0))
    return Spent(tokens, reply.cost * tokens / max(Spent.of(reply.usage, 0.0).tokens, 1))
