"""All that a journal knows of one run."""

from typing import Any

from msgspec import Struct

from supervisor._cli.stored import resume_command
from supervisor._guard.notes import without_notes
from supervisor._journal.codec import decode
from supervisor._journal.records import Intent, Quarantined, Step, stored_events, whole_history
from supervisor._journal.store import Store, StoredRun
from supervisor._views.runs import run_fields, task_of
from supervisor.events import Event, ToolFinished
from supervisor.messages import Message, ToolCall


class Story(Struct, frozen=True):
    """`open_calls` have begun and have no result yet. `unknown_calls` will never have one."""

    run: StoredRun
    task: str | None
    history: list[Message]
    events: list[Event]
    children: list[StoredRun]
    quarantine: list[Quarantined]
    calls: dict[str, ToolCall]
    open_calls: list[ToolCall]
    unknown_calls: list[ToolCall]
    command: str | None
    """The shell command that continues the run, if it can be continued."""


def read_story(store: Store, run: StoredRun, config: str) -> Story:
    history = [without_notes(message) for message in whole_history(store, run.id)]
    events = list(stored_events(store, run.id))
    calls = {call.id: call for message in history for call in message.tool_calls}
    # A call that a custom agent's code made is not in the history.
    unknown = [
        calls.get(event.call_id, ToolCall(event.call_id, event.tool, ""))
        for event in events
        if isinstance(event, ToolFinished) and event.outcome_unknown
    ]
    return Story(
        run,
        task_of(store, run.id),
        history,
        events,
        store.runs(parent=run.id)[::-1],
        [decode(body, Quarantined) for _, body in store.records(run.id, "quarantine")],
        calls,
        _open_calls(store, run.id),
        unknown,
        _command(store, run, config),
    )


def story_fields(story: Story) -> dict[str, Any]:
    return run_fields(story.run) | {
        "task": story.task,
        "children": [run_fields(child) for child in story.children],
        "open_calls": [_call_fields(call) for call in story.open_calls],
        "unknown_calls": [_call_fields(call) for call in story.unknown_calls],
        "quarantine": story.quarantine,
        "command": story.command,
        "events": story.events,
    }


def _call_fields(call: ToolCall) -> dict[str, str]:
    return {"call_id": call.id, "tool": call.name, "arguments": call.arguments}


def _open_calls(store: Store, run: str) -> list[ToolCall]:
    intents = (decode(body, Intent) for _, body in store.records(run, "call"))
    steps = (decode(body, Step) for _, body in store.records(run, "step"))
    return [intent.call for intent in intents if intent.result is None] + [
        ToolCall("", "a call from the agent's own code", "")
        for step in steps
        if step.key.startswith("call ") and step.outcome is None
    ]


def _command(store: Store, run: StoredRun, config: str) -> str | None:
    """A child goes on with its parent, so its command is that of the top of its family."""
    if run.head.status == "completed":
        return None
    while run.head.parent and (parent := store.run(run.head.parent)):
        run = parent
    if run.owned or run.head.conversation or run.queue or run.head.status == "completed":
        return None
    return resume_command(config, run.id, run.status)
