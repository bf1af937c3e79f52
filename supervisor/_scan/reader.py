"""From files to recordings."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import TextIO

from msgspec.structs import replace

from supervisor._guard.markers import without_markers
from supervisor._journal.location import is_url, shown
from supervisor._scan.chat import Chat
from supervisor._scan.formats import READERS
from supervisor._scan.formats.base import Json, Reader
from supervisor._scan.formats.messages import join_responses_items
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
    """Read what `sources.expand` found. `on_read` is given the size of each piece that is read from a file.

    A gateway's client logs all that it was shown, so each reply is reduced to the model's own words.
    """
    for item in _read_sources(sources, on_read):
        if isinstance(item, Recording):
            item = replace(item, messages=tuple(map(without_markers, item.messages)))
        yield item


def _read_sources(
    sources: Iterable[str | Problem], on_read: Callable[[int], object]
) -> Iterator[Recording | Problem]:
    items = _Items()
    for source in sources:
        # OpenHands saves a conversation as a folder with a file for each event.
        one_event = isinstance(source, str) and _EVENT_FILE.fullmatch(os.path.basename(source))
        folder = (os.path.dirname(str(source)) or ".") if one_event else None
        if folder is None or folder != items.folder:
            yield from items.flush()
            items.folder = folder
        if isinstance(source, Problem):
            yield source
            continue
        name = "<stdin>" if source == STDIN else mend(shown(source))
        try:
            if is_url(source):
                yield from read_journal(source, name)
            elif source != STDIN and is_database(source):
                yield from read_journal(source, name)
                on_read(os.path.getsize(source))
            else:
                with open_text(source, on_read) as text:
                    yield from _read_file(text, name, items)
        except Exception as error:  # Each decompressor has error types of its own.
            yield Problem(name, f"cannot be read: {getattr(error, 'strerror', None) or error}")
    yield from items.flush()


def _read_file(text: TextIO, name: str, items: "_Items") -> Iterator[Recording | Problem]:
    start = text.read(_SNIFF).lstrip("\ufeff")
    if start.startswith("SQLite format 3\0"):
        yield Problem(name, "a journal cannot be piped or compressed; give the path of the file itself")
    elif "\0" in start:
        yield Problem(name, "not text; give JSON, JSON Lines or plain text, which may be compressed")
    elif suffix(name) in JSON_SUFFIXES or _looks_like_records(start, name):
        empty = True
        for entry in Values(text, start):
            empty = empty and entry.kind == "end"
            yield from _read_entry(entry, name, items)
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


def _read_entry(entry: Entry, name: str, items: "_Items") -> Iterator[Recording | Problem]:
    place = f"{name}:{entry.line}"
    if entry.kind == "error":
        yield Problem(place, entry.value)
        return
    record = entry.value if isinstance(entry.value, dict) else {"messages": entry.value}
    reader = next((reader for reader in READERS if reader.sniff(record)), None)
    try:
        if reader and reader.itemised:
            items.add(reader, record, name, entry.line)
            return
        yield from items.flush()
        if reader:
            yield _recording(reader, record, place)
        elif entry.kind == "value":
            raise BadRecord('not a conversation; expected a list of messages, or an object with "messages"')
    except BadRecord as error:
        yield Problem(place, str(error))
    except RecursionError:
        yield Problem(place, "JSON is nested too deeply")


def _recording(reader: Reader, record: Json, place: str) -> Recording:
    given = record.get("id", record.get("instance_id"))
    name = mend(given) if isinstance(given, str) else given if type(given) is int else place
    model = record.get("model") if isinstance(record.get("model"), str) else None
    chat = _chat(reader.read(record))
    return chat.recording(name, place, model=model, label=record.get("label"), onset=record.get("onset"))


def _chat(messages: Iterable[object]) -> Chat:
    chat = Chat()
    for number, message in enumerate(join_responses_items(messages)):
        try:
            chat.add(message)
        except BadRecord as error:
            raise BadRecord(f"message {number}: {error}") from None
    return chat


class _Items:
    """Collects the consecutive records of an itemised format, which together are one conversation."""

    def __init__(self) -> None:
        self.folder: str | None = None
        self._records: dict[Reader, list[Json]] = {}
        self._name = self._place = self._last_file = ""

    def add(self, reader: Reader, record: Json, name: str, line: int) -> None:
        # Each is checked alone first, so that a bad one is named by its own line and spoils no other.
        for message in join_responses_items(reader.read([record])):
            Chat().add(message)
        if not self._records:
            self._place = self.folder or f"{name}:{line}"
            self._name = self.folder or (self._place if name == self._last_file else name)
            self._last_file = name
        self._records.setdefault(reader, []).append(record)

    def flush(self) -> Iterator[Recording | Problem]:
        collected, self._records = self._records, {}
        for reader, records in collected.items():
            try:
                if (chat := _chat(reader.read(records))).messages:
                    yield chat.recording(self._name, self._place)
            except BadRecord as error:
                yield Problem(self._place, str(error))
