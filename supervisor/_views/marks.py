"""Interventions that an operator has marked, as labelled recordings for `supervisor calibrate`."""

from bisect import bisect_right
from collections.abc import Container, Sequence
from contextlib import suppress
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from supervisor._guard.notes import is_note, without_notes
from supervisor._journal.codec import decode, encode
from supervisor._journal.marks import StoredMark
from supervisor._journal.records import Quarantined, stored_events
from supervisor._journal.store import Store
from supervisor._views.evidence import evidence_of
from supervisor._views.runs import interventions
from supervisor._views.timeline import number_of
from supervisor._views.transcript import OF_ONE_REPLY, by_supervisor
from supervisor._wire.dicts import dump_reply
from supervisor.detect import call_signature
from supervisor.errors import JournalError
from supervisor.events import LoopDetected, TurnCommitted
from supervisor.messages import Image, Message, Reasoning, Text, ToolCall

_MESSAGES = 1000
"""The monitors remember no more than this."""
NO_TRANSCRIPT = "the journal keeps no transcript of the run"
_RIGHT_STEER = "a steer that was right ends before any stop, and would count as a missed loop"
_NO_THRESHOLD = "a fixed rule made the intervention, so no threshold can be fitted to it"


class Recorded(Struct, frozen=True):
    """What a mark is about. A mark keeps a copy, since its run may be rewritten or pruned.

    `stops` are the run's earlier interventions that did more than steer.
    """

    found: LoopDetected
    stops: Sequence[LoopDetected]
    messages: Sequence[Message]
    positions: Sequence[int]
    dropped: Quarantined | None
    stuck_for: int
    """How many of the replies before the one at fault came after the last progress."""


def record(store: Store, run: str, number: int) -> Recorded | str:
    """Copy what the monitors had seen, up to the reply at fault, or else say why that cannot be done."""
    found = interventions(store, run)
    if (this := found.get(number)) is None:
        return "its run has no such intervention"
    if not has_transcript(store, run):
        return NO_TRANSCRIPT
    seen, positions, dropped, missing = evidence_of(store, this, _MESSAGES)
    if not (dropped or any(message.role == "assistant" for message in seen)):
        return missing or "no reply led to it"
    stops = [each for each in found.values() if each.turn < this.since and each.action != "steer"]
    commits = (e for e in stored_events(store, run, ["turn_committed"]) if isinstance(e, TurnCommitted))
    since = {each.position for each in commits if this.since <= each.turn < this.turn}
    messages = [_without_images(without_notes(each)) for each in seen]
    return Recorded(this, stops, messages, positions, dropped, len(since.intersection(positions)))


def has_transcript(store: Store, run: str) -> bool:
    return bool(store.records(run, "message", 0, 1))


def keep_recordings(store: Store) -> None:
    """Give a recording to each mark that has none yet, such as one from a journal of format 1."""
    for run, number in store.unrecorded_marks():
        with suppress(JournalError):  # A damaged run must not keep the journal from being used or pruned.
            if isinstance(recorded := record(store, run, number), Recorded):
                store.keep_recording(run, number, encode(recorded))


def export(store: Store, mark: StoredMark, wrong: Container[int]) -> dict[str, Any] | str:
    """Return a mark's labelled recording, or why it has none that calibration could use.

    `wrong` has the numbers of the same run's interventions that are marked so.
    """
    kept = store.recording(mark)
    recorded = decode(kept, Recorded) if kept else record(store, mark.run, mark.intervention)
    if isinstance(recorded, str):
        return recorded
    this, dropped, right = recorded.found, recorded.dropped, mark.verdict == "right"
    if right and this.action == "steer":
        return _RIGHT_STEER
    if this.kind in OF_ONE_REPLY:
        return _NO_THRESHOLD
    messages = [*recorded.messages, *([as_reply(dropped)] if dropped else [])]
    if this.monitor == "stream":
        prompts = [m for m in messages if m.role in ("system", "user") and not is_note(m.text)]
        messages = [*prompts, messages[-1]]
        onset = None if this.onset is None else max(this.onset - (dropped.start if dropped else 0), 0)
    else:
        # An earlier, true loop would be a stop in this recording too, and be blamed on this mark.
        earlier = (each.position for each in recorded.stops if number_of(each) not in wrong)
        after = bisect_right(recorded.positions, max(earlier, default=0)) - 1
        messages = _history_after(messages, after) if after > 0 else messages
        replies = sum(message.role == "assistant" for message in messages)
        onset = max(replies - 1 - recorded.stuck_for, 0) if replies > 1 else None
    fields = {"id": this.intervention, "label": "stuck" if right else "productive"}
    written = {"messages": [_dict(message) for message in as_if_run(messages)]}
    return fields | ({"onset": onset} if right and onset is not None else {}) | written


def _without_images(message: Message) -> Message:
    parts = tuple(part for part in message.parts if not isinstance(part, Image))
    return message if len(parts) == len(message.parts) else replace(message, content=parts)


def as_reply(dropped: Quarantined) -> Message:
    """Return what is kept of an aborted attempt. That lacks the name of a call."""
    if dropped.channel == "arguments":
        return Message("assistant", (ToolCall("dropped", "tool", dropped.attempt),))
    kind = Reasoning if dropped.channel == "reasoning" else Text
    return Message("assistant", (kind(dropped.attempt),))


def _history_after(messages: Sequence[Message], position: int) -> list[Message]:
    """The prompts before a position, and everything from the next reply after it."""
    start = next((at for at in range(position + 1, len(messages)) if messages[at].role == "assistant"), 0)
    prompts = (message for message in messages[:start] if message.role in ("system", "user"))
    return [*prompts, *messages[start:]]


def as_if_run(messages: Sequence[Message]) -> list[Message]:
    """Give each blocked call the result that it last had, if any, since a note would pass for news."""
    answered = []
    signatures: dict[str | None, str] = {}
    last_results: dict[str | None, Message] = {}
    for message in messages:
        if message.role == "assistant":
            signatures = {call.id: call_signature(call) for call in message.tool_calls}
        elif message.role == "tool":
            key = signatures.get(message.tool_call_id)
            if by_supervisor(message) and key in last_results:
                message = replace(last_results[key], tool_call_id=message.tool_call_id)
            last_results[key] = message
        answered.append(message)
    return answered


def _dict(message: Message) -> dict[str, Any]:
    if message.role == "assistant":
        return dump_reply(message) | ({"reasoning_content": message.reasoning} if message.reasoning else {})
    answered = {"tool_call_id": message.tool_call_id, "is_error": message.is_error}
    return {"role": message.role, "content": message.text} | (answered if message.role == "tool" else {})
