"""From a journal to recordings, one for each run."""

import os
from collections.abc import Iterator
from contextlib import closing

from supervisor._guard.notes import is_note, without_notes
from supervisor._journal.location import open_store, shown
from supervisor._journal.records import stored_events, whole_history
from supervisor._journal.store import Store, StoredRun
from supervisor._scan.recording import Problem, Recording
from supervisor.errors import JournalError, SupervisorError
from supervisor.events import ToolBlocked, ToolFinished, TurnCommitted
from supervisor.tools._workspace_journals import SQLITE_MAGIC


def is_database(path: str) -> bool:
    """Whether the file is an SQLite database. A pipe is not examined, since that would consume it."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return file.read(len(SQLITE_MAGIC)) == SQLITE_MAGIC


def read_journal(path: str, name: str) -> Iterator[Recording | Problem]:
    """Yield a recording for each run, oldest first, or a problem for a run that cannot be read."""
    try:
        with closing(open_store(path, read_only=True)) as store:
            for run in reversed(store.runs()):
                try:
                    yield _recording(store, run, name)
                except JournalError as error:
                    yield Problem(f"{name}, run {run.id}", _cause(error, path))
    except SupervisorError as error:
        yield Problem(name, _cause(error, path))


def _cause(error: SupervisorError, path: str) -> str:
    return str(error).removeprefix(f"{os.path.realpath(path)}: ").removeprefix(f"{shown(path)}: ")


def _recording(store: Store, run: StoredRun, name: str) -> Recording:
    # The history first: if the run is at work, the events then cover all of it.
    messages = tuple(map(without_notes, whole_history(store, run.id)))
    turns: list[tuple[float, str]] = []
    answered: dict[str, float] = {}
    blocked: set[str] = set()
    for event in stored_events(store, run.id):
        if isinstance(event, TurnCommitted):
            turns.append((event.time, event.finish))
        elif isinstance(event, ToolFinished):
            answered[event.call_id] = event.time
        elif isinstance(event, ToolBlocked):
            blocked.add(event.call_id)

    replies = [at for at, message in enumerate(messages) if message.role == "assistant"]
    # A conversation's caller may have added or dropped replies, so that they do not pair with its turns.
    paired = not run.head.conversation or len(replies) == len(turns)
    committed = dict(zip(replies, turns if paired else (), strict=False))
    times, now = [], run.created
    for at, message in enumerate(messages):
        now = max(now, committed[at][0] if at in committed else answered.get(message.tool_call_id or "", now))
        times.append(now)
    return Recording(
        run.id,
        f"{name}, agent {run.head.agent}",
        messages,
        tuple(times),
        finishes={at: finish for at, (_, finish) in committed.items()},
        supervised=frozenset(
            at
            for at, message in enumerate(messages)
            if message.tool_call_id in blocked or (message.role != "assistant" and is_note(message.text))
        ),
    )
