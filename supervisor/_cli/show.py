"""One run, explained to someone who was not there. Only the calls that wait are shown whole."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from supervisor import events
from supervisor._cli.requests import listed
from supervisor._cli.story import Story
from supervisor._cli.text import excerpt, safe
from supervisor._journal.head import APPROVAL, PARENT_PAUSED
from supervisor._journal.store import StoredRun
from supervisor._views.runs import is_metered
from supervisor._views.wording import clock, count, describe, duration, spending
from supervisor.events import Event
from supervisor.messages import Message, ToolCall

T = TypeVar("T")

_ENTRIES = 6
_LINE_CHARS = 300
_QUOTE_CHARS = 1200
_QUOTE_LINES = 12
_STATES = {
    "interrupted": "it has not finished, and no process is running it",
    "queued": "it waits for a worker",
    "running": "a live process has it",
    "waiting": "it waits for a message",
    "idle": "no request is open, and its client may go on with it",
    "paused": "it waits for a person",
}


def explain(story: Story, now: float) -> str:
    """Safe for a terminal. All that a model, a tool or a user wrote is indented under a heading."""
    finished = story.events_of(events.RunFinished)
    answer = finished[-1].output if finished and story.run.head.status == "completed" else None
    rejections = story.events_of(events.CompletionRejected)
    changes = (events.RunRestarted, events.RunPaused, events.RunContinued, events.RunSuspended)
    life = [e for e in story.events[:-1] if isinstance(e, events.RunFinished)] + story.events_of(*changes)
    held = [entry for entry in story.quarantine if entry.text.strip()]
    in_flight, abandoned = (story.open_calls, []) if story.run.owned else ([], story.open_calls)
    sections = {
        "Calls that wait for approval": listed(story.requests, story.file).splitlines(),
        "Task": _quote(story.task),
        "Answer": _quote(answer),
        "Interventions": _interventions(story),
        "Faults": _faults(story),
        "Rejected claims to be done": _last(rejections, _timed)
        + _quote(rejections[-1].detail if rejections else ""),
        "Restarts and pauses": _last(sorted(life, key=lambda event: event.seq), _timed),
        "Compactions": _last(story.events_of(events.HistoryCompacted), _timed),
        "Children": _children(story.children),
        "Calls in flight": _last(in_flight, lambda call: [_call(call)]),
        "Calls whose outcome is unknown": _last(story.unknown_calls + abandoned, lambda call: [_call(call)]),
        "Last turns": _turns(story),
        "Last quarantined text": _quote(held[-1].text if held else None),
        "To continue it": [story.command] if story.command else [],
    }
    lines = list(_summary(story, now))
    for heading, body in sections.items():
        if body:
            lines += ["", heading, *(f"  {line}".rstrip() for line in body)]
    return safe("\n".join(lines)) + "\n"


def _summary(story: Story, now: float) -> Iterator[str]:
    run, head, status = story.run, story.run.head, story.run.status
    reason, detail = head.reason, head.detail
    held = reason == PARENT_PAUSED
    if status == "paused" and not held and (pauses := story.events_of(events.RunPaused)):
        reason, detail = pauses[-1].reason, pauses[-1].detail
    elif status in _STATES and not held:
        reason = detail = None
    code = f" ({reason})" if reason and reason != status else ""
    yield _line(f"{'Conversation' if head.conversation else 'Run'} {run.id} of {head.agent}: {status}{code}")
    asking = status == "waiting" and head.reason == APPROVAL
    state = "it waits for a person to approve or deny a call" if asking else _STATES.get(status)
    if why := "; ".join(filter(None, (detail, state))):
        yield f"  why      {excerpt(why, _QUOTE_CHARS)}"
    if head.parent:
        yield f"  parent   {_line(head.parent)}"
    for label, name in (("user", head.user), ("client", head.client), ("model", head.model)):
        if name and head.conversation:
            yield f"  {label:9}{_line(name)}"
    if not head.transcripts:
        yield "  text     not stored, since the config has transcripts = false"
    yield f"  started  {clock(run.created)}"
    yield f"  updated  {clock(run.updated)}, {duration(now - run.updated)} ago"
    provider = f", last on {_line(head.provider)}" if head.provider else ""
    yield f"  work     {count(head.turns, 'turn')}{provider}, loopy_value {head.loopy_value:.2f}"
    yield f"  spent    {spending(head.usage, head.cost) if is_metered(head) else 'not known'}"


def _interventions(story: Story) -> list[str]:
    groups: defaultdict[str, list[Event]] = defaultdict(list)
    for event in story.events:
        if intervention := getattr(event, "intervention", None):
            groups[intervention].append(event)
    replies = _replies(story)
    held = {entry.intervention: entry.text for entry in story.quarantine}

    def lines_of(found: events.LoopDetected) -> list[str]:
        group = groups[found.intervention]
        blocked = [story.calls.get(e.call_id) for e in group if isinstance(e, events.ToolBlocked)]
        repeated = held.get(found.intervention) or ", ".join(_call(call) for call in blocked if call)
        dropped = any(isinstance(event, events.TurnAborted) for event in group)
        if not (repeated or dropped) and found.turn in replies:
            repeated = _calls_or_text(replies[found.turn])
        return [
            _line(f"{found.intervention}, turn {found.turn}, {clock(found.time)}: {describe(found)[1]}"),
            *([f"  repeated: {_line(repeated)}"] if repeated.strip() else []),
            *(f"  {_line(': '.join(describe(event)))}" for event in group[1:_ENTRIES]),
        ]

    found = story.events_of(events.LoopDetected)
    return _tally(Counter(each.action for each in found)) + _last(found, lines_of)


def _faults(story: Story) -> list[str]:
    faults = [e for e in story.events if isinstance(e, events.ProviderFailed | events.MonitorFailed)]
    kinds = Counter(
        f"{e.kind} on {e.provider}" if isinstance(e, events.ProviderFailed) else f"crash of {e.monitor}"
        for e in faults
    )
    return _tally(kinds) + _last(faults, _timed)


def _children(children: Sequence[StoredRun]) -> list[str]:
    def lines_of(child: StoredRun) -> list[str]:
        why = f", {child.head.detail}" if child.head.detail else ""
        turns = count(child.head.turns, "turn")
        return [_line(f"{child.id} {child.head.agent}: {child.status}, {turns}{why}")]

    troubled_last = sorted(children, key=lambda child: child.head.status != "completed")
    return _tally(Counter(child.status for child in children)) + _last(troubled_last, lines_of)


def _turns(story: Story) -> list[str]:
    replies = _replies(story)
    results = {message.tool_call_id: message for message in story.history if message.role == "tool"}

    def lines_of(turn: events.TurnCommitted) -> Iterator[str]:
        yield _line(f"turn {turn.turn} by {turn.provider}, loopy_value {turn.loopy_value:.2f}")
        if turn.text.strip():
            yield f"  said: {_line(turn.text)}"
        reply = replies.get(turn.turn)
        calls = reply.tool_calls if reply else [ToolCall("", name, "") for name in turn.tools]
        for call in calls[:3]:
            yield f"  called: {_call(call)}"
            if result := results.get(call.id):
                yield f"    {'error' if result.is_error else 'result'}: {_line(result.text)}"
        if calls[3:]:
            yield f"  and {count(len(calls) - 3, 'more call')}"

    return [line for turn in story.events_of(events.TurnCommitted)[-3:] for line in lines_of(turn)]


def _replies(story: Story) -> dict[int, Message]:
    """Map turns to replies. The result is empty if a conversation's caller added or dropped replies."""
    if story.is_tree:
        turns = story.events_of(events.TurnCommitted)
        return {
            turn.turn: message
            for turn in turns
            for message in story.history[turn.position : turn.position + 1]
        }
    replies = [message for message in story.history if message.role == "assistant"]
    paired = not story.run.head.conversation or len(replies) == story.run.head.turns
    return dict(enumerate(replies)) if paired else {}


def _last(entries: Sequence[T], lines_of: Callable[[T], list[str]]) -> list[str]:
    skipped = [f"({len(entries) - _ENTRIES:,} more are in --json)"] if len(entries) > _ENTRIES else []
    return skipped + [line for entry in entries[-_ENTRIES:] for line in lines_of(entry)]


def _tally(kinds: Counter[T]) -> list[str]:
    counts = ", ".join(f"{number:,} {kind}" for kind, number in kinds.most_common())
    return [_line(f"{kinds.total():,} in all: {counts}")] if kinds.total() > 1 else []


def _timed(event: Event) -> list[str]:
    return [_line(f"{clock(event.time)} {': '.join(describe(event))}")]


def _quote(text: str | None) -> list[str]:
    text = (text or "").strip()
    lines = text[:_QUOTE_CHARS].split("\n")[:_QUOTE_LINES] if text else []
    rest = len(text) - len("\n".join(lines))
    return [f"| {line.rstrip()}" for line in lines] + ([f"({count(rest, 'more character')})"] if rest else [])


def _calls_or_text(reply: Message) -> str:
    return ", ".join(map(_call, reply.tool_calls)) or reply.text


def _call(call: ToolCall) -> str:
    return _line(f"{call.name} {call.arguments}")


def _line(text: str) -> str:
    return excerpt(text, _LINE_CHARS)
