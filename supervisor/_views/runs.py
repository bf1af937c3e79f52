"""A stored run, as JSON data."""

from functools import partial
from typing import Any

from msgspec.structs import asdict, replace

from supervisor._journal import savings
from supervisor._journal.backfill import SUMMARISED_FROM, summarised
from supervisor._journal.codec import decode, encode
from supervisor._journal.records import OUTPUT, TASK, Order, Packed, Sent, StoredLetter, stored_events
from supervisor._journal.store import UNFINISHED, Head, Store, StoredRun
from supervisor._journal.tally import OPENING_MESSAGES, STOPS, task_in
from supervisor._journal.tree import Tree
from supervisor._views import timeline, transcript
from supervisor._views.approvals import approval_fields, approvals_of, decision
from supervisor._views.call_links import CallLinks
from supervisor._views.timeline import number_of
from supervisor.events import _TYPES, LoopDetected
from supervisor.messages import Message, Usage

Json = dict[str, Any]

_CHILDREN = 100
_SENT = 20
_INTERNAL = ("answered", "can_escalate", "is_completion", "tally", "saved_by_halt")
_TIMELINE_TYPES = [name for name in _TYPES if name not in ("tool_finished", "run_waiting")]


def run_fields(run: StoredRun) -> Json:
    """Where savings and outcomes matter, use `marked_fields`."""
    head, tally = run.head, run.head.tally
    return {
        "id": run.id,
        **{name: value for name, value in asdict(head).items() if name not in _INTERNAL},
        "status": run.status,
        "approvals": head.approvals if head.status in UNFINISHED else 0,
        "tokens": head.usage.input_tokens + head.usage.output_tokens,
        "created": run.created,
        "updated": run.updated,
        "outcome": tally.outcome,
        "kind": tally.kind,
        "tool": tally.tool,
        "recovered": tally.recovered and head.status != "halted",
        "wrong": False,
        "loop_tokens": tally.in_loops.tokens,
        "loop_cost": tally.in_loops.cost,
    }


def marked_fields(store: Store, run: StoredRun) -> Json:
    """A run's fields, without what its marks show to be no saving, and no loop."""
    run = summarised(store, run) if store.format < SUMMARISED_FROM else run
    marks = store.marks(run.id) if run.head.tally.outcome in STOPS else ()
    if not (wrong := {f"{run.id}/{number}" for _, number, verdict in marks if verdict == "wrong"}):
        return run_fields(run)
    saved = savings.standing(stored_events(store, run.id, savings.EVENTS), wrong).values()
    return run_fields(run) | {
        "wrong": True,
        "loop_tokens": 0,
        "loop_cost": 0.0,
        "saved_tokens": sum(each.tokens for each in saved),
        "saved_cost": sum((each.cost for each in saved), 0.0),
    }


def is_metered(head: Head) -> bool:
    """A hook is not told what its conversation's turns cost."""
    return not head.turns or head.usage != Usage()


def task_of(store: Store, run: str) -> str | None:
    task = _value(store, run, TASK, StoredLetter)
    if task and isinstance(task.body.data, str):
        return task.body.data
    first = task_in(history(store, run, 0, OPENING_MESSAGES))
    return first if first or not task or task.body.data is None else encode(task.body.data).decode()


def run_page(store: Store, run: StoredRun, start: int | None, limit: int) -> Json:
    """A run with `limit` of its messages: those from `start`, or else the last."""
    length = store.extent(run.id, "message")
    start = max(length - limit, 0) if start is None else start
    output = _value(store, run.id, OUTPUT, Packed) if run.status == "completed" else None
    answer = None if output is None else output.data
    if not isinstance(answer, str | None):
        answer = encode(answer).decode()
    tree, messages = Tree(store, run.id, start, start + limit), history(store, run.id, start, start + limit)
    children, approvals = store.runs(parent=run.id, limit=_CHILDREN), approvals_of(store, run)
    shown = transcript.message_fields(messages, start)
    calls = {(fields["position"], call["id"]): call for fields in shown for call in fields["calls"]}
    links = CallLinks(store, run.id, messages, start)
    for place, approval in links.approvals(approvals):
        calls[place]["approval"] = decision(run, approval)
    for place, child in links.children(children, partial(task_of, store)).items():
        calls[place]["child"] = {"id": child.id, "agent": child.head.agent, "status": child.status}
    return marked_fields(store, run) | {
        "task": transcript.clip(task_of(store, run.id) or "") or None,
        "output": answer and transcript.clip(answer),
        "children": [marked_fields(store, child) for child in children],
        **approval_fields(run, approvals),
        "sent": _sent(store, run),
        "length": length,
        "start": start,
        "messages": [fields | tree.place(fields["position"]) for fields in shown],
    }


def run_timeline(store: Store, run: str) -> Json:
    marks = {number: verdict for _, number, verdict in store.marks(run)}
    wrong = {f"{run}/{number}" for number, verdict in marks.items() if verdict == "wrong"}
    saved = savings.standing(stored_events(store, run, savings.EVENTS), wrong)
    events = (
        replace(each, saved=saved.get(each.intervention)) if isinstance(each, LoopDetected) else each
        for each in stored_events(store, run, _TIMELINE_TYPES)
    )
    return timeline.timeline(events, marks)


def interventions(store: Store, run: str) -> dict[int, LoopDetected]:
    """A run's interventions, by number."""
    detected = stored_events(store, run, ["loop_detected"])
    return {number_of(event): event for event in detected if isinstance(event, LoopDetected)}


def history(store: Store, run: str, start: int, stop: int) -> list[Message]:
    return [decode(body, Message) for _, body in store.records(run, "message", start, stop)]


def _sent(store: Store, run: StoredRun) -> list[Json]:
    """An operator's latest messages. One that the run ended without is `unread`.

    One that no process has taken yet, as on a fleet with no worker, is still an order, and has no time.
    """
    waiting = "queued" if run.head.status in UNFINISHED else "unread"
    found = store.records(run.id, "sent", max(store.extent(run.id, "sent") - _SENT, 0))
    orders = [decode(body, Order) for body in store.unanswered(run.id)] if run.queue else []
    untaken = [transcript.clip(order.text) for order in orders if order.action == "message"]
    return [
        {"text": transcript.clip(each.text), "time": each.time, "state": "read" if each.read else waiting}
        for each in (decode(body, Sent) for _, body in found)
    ] + [{"text": text, "time": None, "state": "queued"} for text in untaken[-_SENT:]]


def _value(store: Store, run: str, key: int, form: Any) -> Any:
    return next((decode(body, form) for _, body in store.records(run, "value", key, key + 1)), None)
