"""All that a journal knows of one run."""

from typing import Any, TypeVar

from supervisor._cli.requests import request_fields, waiting_in
from supervisor._cli.stored import launched_run, resume_command
from supervisor._guard.notes import without_notes
from supervisor._journal.codec import decode
from supervisor._journal.records import Intent, Quarantined, open_calls, stored_events, whole_history
from supervisor._journal.store import Store, StoredRun
from supervisor._views.runs import marked_fields, run_fields, task_of
from supervisor.events import Event, ToolFinished
from supervisor.messages import ToolCall

E = TypeVar("E", bound=Event)
_FROM_CODE = ToolCall("", "a call from the agent's own code", "")


class Story:
    """`open_calls` have begun and have no result yet. `unknown_calls` will never have one."""

    def __init__(self, store: Store, run: StoredRun, config: str, file: str) -> None:
        """Its commands name `config`, or `file` where a journal will do."""
        self.file, self.requests = file, waiting_in(store, run)
        self.run, self._fields = run, marked_fields(store, run)
        self.task = task_of(store, run.id)
        self.history = [without_notes(message) for message in whole_history(store, run.id)]
        self.is_tree = store.extent(run.id, "segment") > 0
        """Whether each message stays at the position that its event gives."""
        self.events = list(stored_events(store, run.id))
        self.children = store.runs(parent=run.id)[::-1]
        self.quarantine = [decode(body, Quarantined) for _, body in store.records(run.id, "quarantine")]
        self.calls = {call.id: call for message in self.history for call in message.tool_calls}
        self.open_calls = [
            each.call if isinstance(each, Intent) else _FROM_CODE for each in open_calls(store, run.id)
        ]
        # A call that a custom agent's code made is not in the history.
        self.unknown_calls = [
            self.calls.get(event.call_id, ToolCall(event.call_id, event.tool, ""))
            for event in self.events_of(ToolFinished)
            if event.outcome_unknown
        ]
        self.command = _command(store, run, config)
        """The shell command that continues the run, if it can be continued."""

    def events_of(self, *kinds: type[E]) -> list[E]:
        return [event for event in self.events if isinstance(event, kinds)]

    def fields(self) -> dict[str, Any]:
        return self._fields | {
            "task": self.task,
            "children": [run_fields(child) for child in self.children],
            "requests": [request_fields(request, self.file) for request in self.requests],
            "open_calls": [_call_fields(call) for call in self.open_calls],
            "unknown_calls": [_call_fields(call) for call in self.unknown_calls],
            "quarantine": self.quarantine,
            "command": self.command,
            "events": self.events,
        }


def _call_fields(call: ToolCall) -> dict[str, str]:
    return {"call_id": call.id, "tool": call.name, "arguments": call.arguments}


def _command(store: Store, run: StoredRun, config: str) -> str | None:
    """A child goes on with its parent, so its command is that of the top of its family."""
    if run.head.status == "completed":
        return None
    run = launched_run(store, run)
    if run.owned or run.head.conversation or run.queue or run.head.status == "completed":
        return None
    return resume_command(config, run.id, run.status)
