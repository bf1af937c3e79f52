"""Interventions that an operator has marked, as labelled recordings for `supervisor calibrate`."""

from collections.abc import Sequence
from typing import Any

from supervisor._guard.notes import is_note, without_notes
from supervisor._journal.records import Quarantined
from supervisor._journal.store import Store
from supervisor._views.evidence import evidence_of
from supervisor._views.runs import interventions
from supervisor._views.transcript import by_supervisor
from supervisor._wire.dicts import dump_reply
from supervisor.detect import call_signature
from supervisor.messages import Message, Reasoning, Text, ToolCall

_MESSAGES = 1000
"""The monitors remember no more than this."""


def recording(store: Store, run: str, number: int) -> dict[str, Any] | None:
    """What the monitors had seen, up to the reply at fault. None if the run no longer holds that."""
    found = interventions(store, run)
    verdicts = {marked: verdict for _, marked, verdict in store.marks(run)}
    if number not in found or number not in verdicts:
        return None
    this, right = found[number], verdicts[number] == "right"
    if right and this.action == "steer":
        return None  # It ends before any stop, so it would count as a loop that the policy missed.
    seen, dropped, _ = evidence_of(store, this, _MESSAGES)
    messages = [*map(without_notes, seen), *([_attempt(dropped)] if dropped else [])]
    if not any(message.role == "assistant" for message in messages):
        return None
    first = max(this.position - _MESSAGES, 0)
    if this.monitor == "stream":
        prompts = [m for m in messages if m.role in ("system", "user") and not is_note(m.text)]
        messages = [*prompts, messages[-1]]
        onset = None if this.onset is None else max(this.onset - (dropped.start if dropped else 0), 0)
    else:
        # An earlier, true loop would be a stop in this recording too, and be blamed on this mark.
        earlier = (e for n, e in found.items() if e.turn < this.since and verdicts.get(n) != "wrong")
        after = max((e.position - first for e in earlier if e.action != "steer"), default=0)
        messages = _history_after(messages, after) if after > 0 else messages
        replies = sum(message.role == "assistant" for message in messages)
        onset = max(replies - 1 - (this.turn - this.since), 0) if replies > 1 else None
    record = {"id": this.intervention, "label": "stuck" if right else "productive"}
    return record | ({"onset": onset} if right and onset is not None else {}) | {"messages": _dicts(messages)}


def _attempt(dropped: Quarantined) -> Message:
    if dropped.channel == "arguments":
        return Message("assistant", (ToolCall("dropped", "tool", dropped.attempt),))
    kind = Reasoning if dropped.channel == "reasoning" else Text
    return Message("assistant", (kind(dropped.attempt),))


def _history_after(messages: Sequence[Message], position: int) -> list[Message]:
    """The prompts before a position, and everything from the next reply after it."""
    start = next((at for at in range(position + 1, len(messages)) if messages[at].role == "assistant"), 0)
    prompts = (message for message in messages[:start] if message.role in ("system", "user"))
    return [*prompts, *messages[start:]]


def _dicts(messages: Sequence[Message]) -> list[dict[str, Any]]:
    """A blocked call gets the result that it last had, since a note would pass for news."""
    written: list[dict[str, Any]] = []
    signatures: dict[str | None, str] = {}
    last_results: dict[str | None, Message] = {}
    for message in messages:
        if message.role == "assistant":
            signatures = {call.id: call_signature(call) for call in message.tool_calls}
            thought = {"reasoning_content": message.reasoning} if message.reasoning else {}
            written.append(dump_reply(message) | thought)
        elif message.role == "tool":
            key = signatures.get(message.tool_call_id)
            result = last_results.get(key, message) if by_supervisor(message) else message
            last_results[key] = result
            answered = {"tool_call_id": message.tool_call_id, "is_error": result.is_error}
            written.append({"role": "tool", "content": result.text, **answered})
        else:
            written.append({"role": message.role, "content": message.text})
    return written
