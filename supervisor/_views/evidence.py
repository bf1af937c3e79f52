"""Finds the messages of a stored run that the monitors had seen when they intervened."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import Any, NamedTuple

from supervisor._journal.codec import decode, decode_event
from supervisor._journal.records import Quarantined, stored_events
from supervisor._journal.store import Store
from supervisor._journal.tree import Tree
from supervisor._views import transcript
from supervisor._views.runs import history
from supervisor._views.timeline import number_of
from supervisor.events import Event, LoopDetected, ToolBlocked, ToolFinished, TurnCommitted
from supervisor.messages import Message

_REWRITTEN = "its client has since rewritten that part of the history"
_SHORTENED = "the copies of the call were taken out of the reply before its client got it"
_FROM_CODE = "the agent's own code made that call, so it is not in the transcript"
_UNCOMMITTED = "that reply has not been committed, so the journal does not have it"
_NOT_STORED = "the run was recorded with transcripts = false, so its messages were not stored"
_ACTS = ("turn_committed", "tool_blocked", "tool_finished")


class Evidence(NamedTuple):
    """`messages` end with the reply at fault, unless that was `dropped`. `missing` says why there is none.

    `positions` are those of the messages in their run.
    """

    messages: Sequence[Message] = ()
    positions: Sequence[int] = ()
    dropped: Quarantined | None = None
    missing: str | None = None


def intervention_page(store: Store, found: LoopDetected) -> dict[str, Any]:
    messages, _, dropped, missing = evidence_of(store, found, transcript.LOOK_BACK)
    return {"number": number_of(found), **transcript.repeated(found, messages, dropped), "missing": missing}


def evidence_of(store: Store, found: LoopDetected, look_back: int) -> Evidence:
    run = store.run(found.run)
    if run and not run.head.transcripts:
        return Evidence(missing=_NOT_STORED)
    dropped = _dropped_attempt(store, found)
    act = next(map(decode_event, store.events(found.run, found.seq, 1, _ACTS)), None)
    commit = next(map(decode_event, store.events(found.run, found.seq, 1, ["turn_committed"])), None)
    committed = not dropped and _is_at(commit, found)
    if context := store.records(found.run, "context", number_of(found), number_of(found) + 1):
        tree = Tree(store, found.run, stop=found.position + 1)
        last = found.position if committed else decode(context[0][1], int | None)
        messages = tree.messages(positions := tree.line(last, look_back + committed))
    else:
        positions = list(range(first := max(found.position - look_back, 0), found.position + committed))
        messages = history(store, found.run, first, found.position + committed)
    blocked_copy = act.call_id if found.kind == "duplicate_calls" and isinstance(act, ToolBlocked) else None
    if blocked_copy is not None and blocked_copy not in _last_calls(messages):
        return Evidence(missing=_SHORTENED)
    if run and run.head.conversation and not context and _rewritten(store, found, act, bool(dropped)):
        return Evidence(dropped=dropped, missing=None if dropped else _REWRITTEN)
    if dropped:
        return Evidence(messages, positions, dropped)
    if found.monitor == "stream" and not committed:
        return Evidence(missing=_UNCOMMITTED)
    if found.kind == "circular_delegation" and not committed:
        return Evidence(missing=_FROM_CODE)
    if (call := _call_at_fault(store, found, act)) and call not in _last_calls(messages):
        return Evidence(missing=_FROM_CODE)
    return Evidence(messages, positions)


def _is_at(event: Event | None, found: LoopDetected) -> bool:
    return isinstance(event, TurnCommitted) and (event.turn, event.position) == (found.turn, found.position)


def _last_calls(messages: Sequence[Message]) -> list[str]:
    reply = next((message for message in reversed(messages) if message.role == "assistant"), None)
    return [call.id for call in reply.tool_calls] if reply else []


def _call_at_fault(store: Store, found: LoopDetected, act: Event | None) -> str | None:
    """The call that was blocked, or that ran just after a finding about it, or just before one."""
    if isinstance(act, ToolBlocked) and act.intervention == found.intervention:
        return act.call_id
    if found.kind in ("bounced_message", "unearned_completion", "invalid_output") or _is_at(act, found):
        return None
    before = map(decode_event, store.events(found.run, max(found.seq - 2, 0), 1))
    near = (act, *before) if act and act.seq == found.seq + 1 else tuple(before)
    return next((event.call_id for event in near if isinstance(event, ToolFinished)), None)


def _rewritten(store: Store, found: LoopDetected, act: Event | None, dropped: bool) -> bool:
    """Whether other messages now have those positions.

    Only the latest history is kept of a program's own loop, and of a gateway's client in format 1.
    """
    commits = [e for e in stored_events(store, found.run, ["turn_committed"]) if isinstance(e, TurnCommitted)]
    # After a halt, the turn that comes next answers another request.
    halted = dropped and found.action == "halt"
    own = None if halted else next((e for e in commits if e.turn == found.turn), None)
    if own and own.position > found.position:
        own = None
    seq, last = (own.seq, own.position) if own else (found.seq, found.position)
    if any(commit.seq > seq and commit.position <= last for commit in commits):
        return True
    if own is None:
        return store.extent(found.run, "message") < found.position
    # A request that got no reply leaves no commit, but it has replaced the history too.
    kept = history(store, found.run, own.position, own.position + 1)
    if isinstance(act, ToolBlocked) and act.intervention == found.intervention:
        return act.call_id not in _last_calls(kept)
    said = [(m.role, m.text, tuple(call.name for call in m.tool_calls)) for m in kept]
    return said != [("assistant", own.text, own.tools)]


def _dropped_attempt(store: Store, found: LoopDetected) -> Quarantined | None:
    def entry(key: int) -> Quarantined:
        return decode(store.records(found.run, "quarantine", key, key + 1)[0][1], Quarantined)

    keys = range(store.extent(found.run, "quarantine"))
    key = bisect_left(keys, number_of(found), key=lambda each: number_of(entry(each)))
    return entry(key) if key in keys and entry(key).intervention == found.intervention else None
