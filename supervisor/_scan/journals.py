"""From a journal to recordings.

The supervisor's notes are taken out. A blocked call's result is not progress, and the message that rejects a
claim of completion is not a person's. What a branch shares with the run's longest line is counted there.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import zip_longest

from msgspec.structs import replace

from supervisor._guard.notes import is_note, without_notes
from supervisor._journal.codec import decode
from supervisor._journal.location import open_store, shown
from supervisor._journal.records import Quarantined, stored_events, whole_history
from supervisor._journal.store import Store, StoredRun
from supervisor._journal.tree import Tree
from supervisor._scan.recording import Halt, Problem, Recording
from supervisor.errors import JournalError, SupervisorError
from supervisor.events import LoopDetected, ToolBlocked, ToolFinished, TurnCommitted
from supervisor.messages import Usage
from supervisor.tools._workspace_journals import SQLITE_MAGIC


def is_database(path: str) -> bool:
    """Whether the file is an SQLite database. A pipe is not examined, since that would consume it."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return file.read(len(SQLITE_MAGIC)) == SQLITE_MAGIC


def read_journal(path: str, name: str) -> Iterator[Recording | Problem]:
    """Yield the recordings of each run, oldest first, or a problem for a run that cannot be read."""
    try:
        with closing(open_store(path, read_only=True)) as store:
            runs = store.runs()
            if bare := sum(not run.head.transcripts for run in runs):
                cause = "cannot be replayed, because of transcripts = false; `supervisor report` counts them"
                yield Problem(name, f"{bare:,} of its {len(runs):,} runs {cause}")
            for run in (each for each in reversed(runs) if each.head.transcripts):
                try:
                    yield from _recordings(store, run, name)
                except JournalError as error:
                    yield Problem(f"{name}, run {run.id}", _cause(error, path))
    except SupervisorError as error:
        yield Problem(name, _cause(error, path))


def _cause(error: SupervisorError, path: str) -> str:
    return str(error).removeprefix(f"{os.path.realpath(path)}: ").removeprefix(f"{shown(path)}: ")


class RecordedRun:
    """A stored run's messages and events, from which any line of its tree can be made a recording."""

    def __init__(self, store: Store, run: StoredRun) -> None:
        self.run = run
        # The history first: if the run is at work, the events then cover all of it.
        self.messages = tuple(map(without_notes, whole_history(store, run.id)))
        self.tree = Tree(store, run.id, stop=len(self.messages))
        self.turns: list[TurnCommitted] = []
        self.found: list[LoopDetected] = []
        self._answered: dict[str, float] = {}
        self._blocked: set[str] = set()
        for event in stored_events(store, run.id):
            if isinstance(event, LoopDetected):
                self.found.append(event)
            elif isinstance(event, TurnCommitted):
                self.turns.append(event)
            elif isinstance(event, ToolFinished):
                self._answered[event.call_id] = event.time
            elif isinstance(event, ToolBlocked):
                self._blocked.add(event.call_id)

        self.committed = {turn.position: turn for turn in self.turns}
        """The turns, by the positions of their replies."""
        if not store.extent(run.id, "segment"):
            # A caller may have added or dropped replies, so that they do not pair with the turns.
            replies = self.replies(range(len(self.messages)))
            paired = not run.head.conversation or len(replies) == len(self.turns)
            self.committed = dict(zip(replies, self.turns if paired else (), strict=False))

    def replies(self, line: Iterable[int]) -> list[int]:
        return [at for at in line if self.messages[at].role == "assistant"]

    def recording(self, line: Sequence[int], place: str = "") -> Recording:
        turns = {index: self.committed[at] for index, at in enumerate(line) if at in self.committed}
        return Recording(
            self.run.id,
            place,
            tuple(self.messages[at] for at in line),
            self._times(line),
            finishes={index: turn.finish for index, turn in turns.items()},
            supervised=frozenset(index for index, at in enumerate(line) if self._is_supervisors(at)),
            usage={index: turn.usage for index, turn in turns.items() if turn.usage != Usage()},
            parent=self.run.head.parent,
        )

    def _times(self, line: Sequence[int]) -> tuple[float, ...]:
        """A message with no event of its own, such as a client's result, came as the next turn began."""
        times, now = [], self.run.created
        for at, following in zip_longest(line, line[1:]):
            if turn := self.committed.get(at):
                now = max(now, turn.time)
            elif answered := self._answered.get(self.messages[at].tool_call_id or ""):
                now = max(now, answered)
            elif turn := self.committed.get(following):
                now = max(now, turn.time - turn.seconds)
            times.append(now)
        return tuple(times)

    def _is_supervisors(self, at: int) -> bool:
        message = self.messages[at]
        return message.tool_call_id in self._blocked or (
            message.role != "assistant" and is_note(message.text)
        )


def _recordings(store: Store, run: StoredRun, name: str) -> Iterator[Recording]:
    """The first is the run's longest line. Another branch needs two replies, or one that looped."""
    read = RecordedRun(store, run)
    looped = {each.position for each in read.found if each.monitor == "stream"}
    uncommitted = _uncommitted(run.head.usage, read.turns)
    longest, *others = list(read.tree.lines(len(read.messages))) or [[]]
    branches = [part for part in others if len(read.committed.keys() & part) > 1 or looped.intersection(part)]
    for number, part in enumerate([longest, *sorted(branches)], 1):
        line = read.tree.line(part[-1]) if part else []
        yield replace(
            read.recording(line, f"{name}, agent {run.head.agent}"),
            id=run.id if number == 1 else f"{run.id}#{number}",
            copied=len(line) - len(part),
            halts=_halts(store, read.found, uncommitted, read.replies(line)) if number == 1 else (),
        )


def _uncommitted(total: Usage, turns: list[TurnCommitted]) -> Usage | None:
    """What a run spent on turns that never ended."""
    ended = sum((turn.usage for turn in turns), Usage())
    read, written = total.input_tokens - ended.input_tokens, total.output_tokens - ended.output_tokens
    cached = max(total.cached_tokens - ended.cached_tokens, 0)
    return (
        Usage(read, written, cached, total.estimated) if min(read, written) >= 0 and read + written else None
    )


def _halts(
    store: Store, found: list[LoopDetected], uncommitted: Usage | None, replies: list[int]
) -> tuple[Halt, ...]:
    """`replies` has the positions of the recording's replies."""
    if not (halts := [each for each in found if each.action == "halt" and each.enforced]):
        return ()
    attempts = (decode(body, Quarantined) for _, body in store.records(halts[0].run, "quarantine"))
    dropped = {attempt.intervention: attempt for attempt in attempts}
    return tuple(
        Halt(
            halt,
            sum(at < halt.position for at in replies),
            tuple(
                dropped[each.intervention]
                for each in found
                if halt.intervention in dropped and each.turn == halt.turn and each.intervention in dropped
            ),
            uncommitted if len(halts) == 1 else None,
        )
        for halt in halts
    )
