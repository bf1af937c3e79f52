"""From paths to text, whatever the compression and the encoding."""

import bz2
import codecs
import gzip
import io
import lzma
import os
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, TextIO

from supervisor._config.reading import guess_encoding
from supervisor._scan.recording import Problem
from supervisor.tools._workspace_journals import is_companion, is_journal_file

STDIN = "-"
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson", ".traj")
TEXT_SUFFIXES = (".txt",)
READ_ERRORS = (OSError, EOFError, lzma.LZMAError, zlib.error, UnicodeError)

_PACKERS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ\x00": lzma.open,
    b"BZh9": bz2.open,
}
_PACKED_SUFFIXES = (".gz", ".xz", ".bz2")


def _keep_bytes(error: UnicodeError) -> tuple[str, int]:
    """Read stray bytes as Latin-1. One replacement character for all of them would look like a flood."""
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("latin-1"), error.end


def suffix(path: str) -> str:
    """The file's type, under any compression."""
    name = Path(path.lower())
    return name.with_suffix("").suffix if name.suffix in _PACKED_SUFFIXES else name.suffix


def expand(paths: Iterable[str]) -> list[str | Problem]:
    """Replace each folder by the recordings under it, in order of name. Hidden entries are left out."""
    found: list[str | Problem] = []

    def unlisted(error: OSError) -> None:
        found.append(Problem(error.filename, f"cannot be listed: {error.strerror}"))

    paths = list(paths)
    for path in paths:
        if is_companion(path) and any(path.startswith(f"{other}-") for other in paths):  # as from `runs.db*`
            continue
        if path == STDIN or not os.path.isdir(path):
            found.append(path)
            continue
        before = len(found)
        for folder, folders, names in os.walk(path, onerror=unlisted):
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            files = (os.path.join(folder, name) for name in sorted(names) if name[0] != ".")
            found += (file for file in files if _is_recording(file))
        if len(found) == before:
            found.append(
                Problem(
                    path, f"no {', '.join(JSON_SUFFIXES + TEXT_SUFFIXES)} file or journal is in this folder"
                )
            )
    return found


def _is_recording(path: str) -> bool:
    return not is_companion(path) and (suffix(path) in JSON_SUFFIXES + TEXT_SUFFIXES or is_journal_file(path))


def total_bytes(paths: Iterable[str | Problem]) -> int | None:
    """None if any is a pipe, whose size is unknown."""
    names = [path for path in paths if isinstance(path, str) and (path == STDIN or os.path.exists(path))]
    return (
        sum(map(os.path.getsize, names)) if STDIN not in names and all(map(os.path.isfile, names)) else None
    )


class _Tap(io.RawIOBase):
    """Shows the first bytes of a stream that may not seek, and reports how many are read."""

    def __init__(self, source: IO[bytes], on_read: Callable[[int], object] = lambda _: None) -> None:
        self._source = source
        self._on_read = on_read
        self.head = self._unread = source.read(8)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._unread[: len(buffer)] or getattr(self._source, "read1", self._source.read)(len(buffer))
        self._unread = self._unread[len(data) :]
        buffer[: len(data)] = data
        self._on_read(len(data))
        return len(data)


@contextmanager
def open_text(path: str, on_read: Callable[[int], object]) -> Iterator[TextIO]:
    """Lines end in `\\n`. Opening and reading may raise any of `READ_ERRORS`."""
    codecs.register_error("supervisor.keep_bytes", _keep_bytes)
    with ExitStack() as stack:
        tap = _Tap(sys.stdin.buffer if path == STDIN else stack.enter_context(open(path, "rb")), on_read)
        for magic, unpack in _PACKERS.items():
            if tap.head.startswith(magic):
                tap = _Tap(stack.enter_context(unpack(io.BufferedReader(tap))))
                break
        yield io.TextIOWrapper(io.BufferedReader(tap), guess_encoding(tap.head), "supervisor.keep_bytes")
