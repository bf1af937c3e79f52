"""From files to recordings."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TextIO

from supervisor._journal.location import is_url, shown
from supervisor._scan import harnesses
from supervisor._scan.chat import Chat
from supervisor._scan.journals import is_database, read_journal
from supervisor._scan.recording import BadRecord, Problem, Recording
from supervisor._scan.sources import JSON_SUFFIXES, STDIN, open_text, suffix
from supervisor._scan.values import MAX_RECORD_CHARS, Entry, Values
from supervisor._wire.text import mend
from supervisor.messages import Message

_SNIFF = 4096
_RECORD = re.compile(r'\s*(?:\[\s*){0,2}\{\s*"')
_RECORD_KEY = re.compile(r'"(?:messages|role|history|trajectory|trajectory_format|kind|source)"\s*:')
_EVENT_FILE = re.compile(r"event-\d+.*\.json")


def read(
    sources: Iterable[str | Problem], on_read: Callable[[int], object] = lambda _: None
) -> Iterator[Recording | Problem]:
    """Read what `sources.expand` found. `on_read` is told of each run of bytes that is taken from a file."""
    loose = _Loose()
    for source in sources:
        # OpenHands saves a conversation as a folder with a file for each event.
        one_event = isinstance(source, str) and _EVENT_FILE.fullmatch(os.path.basename(source))
        folder = (os.path.dirname(str(source)) or ".") if one_event else None
        if folder is None or folder != loose.folder:
            yield from loose.flush()
            loose.folder = folder
        if isinstance(source, Problem):
            yield source
            continue
        name = "<stdin>" if source == STDIN else mend(shown(source))
        try:
            if is_url(source):
                yield from read_journal(source, name)
                continue
            if source != STDIN and is_database(source):
                yield from read_journal(source, name)
                on_read(os.path.getsize(source))
                continue
            with open_text(source, on_read) as text:
                yield from _read_file(text, name, loose)
        except Exception as error:  # Each decompressor has error types of its own.
            yield Problem(name, f"cannot be read: {getattr(error, 'strerror', None) or error}")
    yield from loose.flush()


def _read_file(text: TextIO, name: str, loose: "_Loose") -> Iterator[Recording | Problem]:
    start = text.read(_SNIFF).lstrip("\ufeff")
    if start.startswith("SQLite format 3\0"):
        yield Problem(name, "a journal cannot be piped or compressed; give the path of the file itself")
    elif "\0" in start:
        yield Problem(name, "not text; give JSON, JSON Lines or plain text, which may be gzip or xz")
    elif suffix(name) in JSON_SUFFIXES or _looks_like_records(start, name):
        empty = True
        for entry in Values(text, start):
            empty = empty and entry.kind == "end"
            yield from _read_entry(entry, name, loose)
        if empty:
            yield Problem(name, "holds no conversation")
    elif len(reply := start + text.read(MAX_RECORD_CHARS)) > MAX_RECORD_CHARS:
        yield Problem(name, f"plain text is one reply, and is limited to {MAX_RECORD_CHARS >> 20} MiB")
    elif not reply.strip():
        yield Problem(name, "is empty")
    else:
        yield Recording(name, name, (Message("assistant", reply),), (0.0,))


def _looks_like_records(start: str, name: str) -> bool:
    """A reply may itself be JSON, so a file that is named as text needs a record's keys too."""
    if suffix(name) != ".txt" and _RECORD.match(start):
        return True
    return any(_RECORD.match(start, line.start()) for line in re.finditer("(?m)^", start[:200])) and bool(
        _RECORD_KEY.search(start) and '"role"' in start
    )


def _read_entry(entry: Entry, name: str, loose: "_Loose") -> Iterator[Recording | Problem]:
    place, value = f"{name}:{entry.line}", entry.value
    if entry.kind == "error":
        yield Problem(place, value)
        return
    try:
        if entry.kind == "value" and loose.take(value, name, entry.line):
            return
        yield from loose.flush()
        if entry.kind == "value":
            yield _recording(value, place)
    except BadRecord as error:
        yield Problem(place, str(error))
    except RecursionError:
        yield Problem(place, "JSON is nested too deeply")


def _recording(value: object, place: str) -> Recording:
    record: dict[str, Any] = value if isinstance(value, dict) else {"messages": value}
    if isinstance(record.get("messages"), list):
        messages: Iterable[object] = record["messages"]
        info = record.get("info")
        if "mini-swe" in str(record.get("trajectory_format")) or (
            isinstance(info, dict) and "mini_version" in info
        ):
            messages = harnesses.mini_swe_agent(_tables(record, "messages"))
    elif record.get("history"):
        messages = harnesses.swe_agent(_tables(record, "history"))
    elif record.get("trajectory"):
        messages = harnesses.swe_agent(list(harnesses.swe_agent_steps(_tables(record, "trajectory"))))
    else:
        raise BadRecord('not a conversation; expected a list of messages, or an object with "messages"')
    given = record.get("id", record.get("instance_id"))
    name = mend(given) if isinstance(given, str) else given if type(given) is int else place
    model = record.get("model") if isinstance(record.get("model"), str) else None
    return _chat(messages).recording(
        name, place, model=model, label=record.get("label"), onset=record.get("onset")
    )


def _tables(record: dict[str, Any], key: str) -> list[dict[str, Any]]:
    tables = record[key]
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise BadRecord(f'"{key}" is not a list of objects')
    return tables


def _chat(messages: Iterable[object]) -> Chat:
    chat = Chat()
    for number, message in enumerate(harnesses.responses(messages)):
        try:
            chat.add(message)
        except BadRecord as error:
            raise BadRecord(f"message {number}: {error}") from None
    return chat


class _Loose:
    """Messages or events that stand one by one, in an array or on lines, and together are a conversation."""

    def __init__(self) -> None:
        self.folder: str | None = None
        self._messages: list[dict[str, Any]] = []
        self._events: list[dict[str, Any]] = []
        self._name = self._place = self._last_file = ""

    def take(self, value: Any, name: str, line: int) -> bool:
        is_event = harnesses.is_openhands_event(value) and "messages" not in value
        is_message = isinstance(value, dict) and "role" in value and "messages" not in value
        if not (is_event or is_message or harnesses.is_responses_item(value)):
            return False
        if is_message:
            Chat().add(value)  # so that a bad one is named by its own line, and spoils no other
        if not self._place:
            self._place = self.folder or f"{name}:{line}"
            self._name = self.folder or (self._place if name == self._last_file else name)
            self._last_file = name
        (self._events if is_event else self._messages).append(value)
        return True

    def flush(self) -> Iterator[Recording | Problem]:
        messages, events, place = self._messages, self._events, self._place
        self._messages, self._events, self._place = [], [], ""
        try:
            for each in (_chat(messages), _chat(harnesses.openhands(events))):
                if each.messages:
                    yield each.recording(self._name, place)
        except BadRecord as error:
            yield Problem(place, str(error))
