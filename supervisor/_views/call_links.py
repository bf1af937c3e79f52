"""Which request for approval, and which child, came of each call in a transcript.

A provider may use a call's id again in a later reply. So each is first traced to the reply that was its
run's latest at the time, and is only then sought among that reply's calls.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress

import msgspec

from supervisor._journal.codec import decode_event
from supervisor._journal.records import Approval, stored_events
from supervisor._journal.store import Store, StoredRun
from supervisor.events import TurnCommitted
from supervisor.messages import Message, ToolCall

Place = tuple[int, str]
"""A reply's position, and the id of one of its calls."""


class _Delegation(msgspec.Struct, forbid_unknown_fields=True):
    task: str


class CallLinks:
    """For the `messages` of a run from position `start`."""

    def __init__(self, store: Store, run: str, messages: Sequence[Message], start: int) -> None:
        self._store, self._run = store, run
        self._calls = {position: each.tool_calls for position, each in enumerate(messages, start)}
        self._commits: list[tuple[float, int]] | None = None

    def approvals(self, approvals: Sequence[Approval]) -> Iterator[tuple[Place, Approval]]:
        for each in approvals:
            if each.request.caller_run == self._run:
                position = self._reply_at(each.request.time)
                for call in self._calls.get(position, ()):
                    if call.name == each.request.tool and each.key.rpartition(" ")[0] == self._key(call):
                        yield (position, call.id), each

    def children(
        self, children: Sequence[StoredRun], task_of: Callable[[str], str | None]
    ) -> Mapping[Place, StoredRun]:
        """Where two tools were given one task at once, and neither has the child's name, it is left out."""
        tasks = {
            (position, call.id): task
            for position, calls in (self._calls.items() if children else ())
            for call in calls
            if (task := _task_in(call)) is not None
        }
        found: dict[Place, StoredRun] = {}
        for child in reversed(children) if tasks else ():
            began = next(map(decode_event, self._store.events(child.id, 0, 1)), None)
            position = self._reply_at(began.time) if began else -1
            calls = [call for call in self._calls.get(position, ()) if (position, call.id) in tasks]
            task = task_of(child.id) if calls else None
            calls = [call for call in calls if tasks[position, call.id] == task]
            named = [call for call in calls if call.name == child.head.agent]
            for call in named or (calls if len({each.name for each in calls}) == 1 else ()):
                if found.setdefault((position, call.id), child) is child:
                    break
        return found

    def _key(self, call: ToolCall) -> str:
        """How the key of its request begins."""
        return f"{self._run} {call.id}"

    def _reply_at(self, time: float) -> int:
        if self._commits is None:
            commits = stored_events(self._store, self._run, ["turn_committed"])
            self._commits = [(e.time, e.position) for e in commits if isinstance(e, TurnCommitted)]
        before = bisect_right(self._commits, time, key=lambda commit: commit[0])
        return self._commits[before - 1][1] if before else -1


def _task_in(call: ToolCall) -> str | None:
    with suppress(msgspec.DecodeError, UnicodeError):
        return msgspec.json.decode(call.arguments, type=_Delegation).task
    return None
