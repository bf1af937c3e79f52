"""From paths to text, whatever the compression and the encoding."""

import io
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, TextIO, cast

from xopen import xopen

from supervisor._scan.recording import Problem
from supervisor.tools._workspace_journals import is_companion, is_journal_file

STDIN = "-"
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson", ".traj")
_SUFFIXES = (*JSON_SUFFIXES, ".txt")
_COMPRESSED_SUFFIXES = (".gz", ".xz", ".bz2", ".zst")


def suffix(path: str) -> str:
    """The file's type, under any compression."""
    name = Path(path.lower())
    return name.with_suffix("").suffix if name.suffix in _COMPRESSED_SUFFIXES else name.suffix


def expand(paths: Sequence[str]) -> list[str | Problem]:
    """Replace each folder by the recordings under it, in order of name. Hidden entries are left out."""
    found: list[str | Problem] = []

    def unlisted(error: OSError) -> None:
        found.append(Problem(error.filename, f"cannot be listed: {error.strerror}"))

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
            found.append(Problem(path, f"no {', '.join(_SUFFIXES)} file or journal is in this folder"))
    return found


def _is_recording(path: str) -> bool:
    return not is_companion(path) and (suffix(path) in _SUFFIXES or is_journal_file(path))


def total_bytes(paths: Iterable[str | Problem]) -> int | None:
    """Return the total size of the files, or None if any is a pipe."""
    names = [path for path in paths if isinstance(path, str) and (path == STDIN or os.path.exists(path))]
    piped = STDIN in names or not all(map(os.path.isfile, names))
    return None if piped else sum(map(os.path.getsize, names))


@contextmanager
def open_text(path: str, on_read: Callable[[int], object]) -> Iterator[TextIO]:
    """Stream a file or a pipe as text, decompressed and with lines that end in `\\n`.

    `on_read` is given the size of each piece that is read. Damaged data raises the decompressor's own error.
    """
    with (
        nullcontext(sys.stdin.buffer) if path == STDIN else open(path, "rb") as file,
        xopen(io.BufferedReader(_Metered(file, on_read)), "rb", threads=0) as plain,
    ):
        data = io.BufferedReader(cast(io.RawIOBase, plain))
        encoding = json.detect_encoding(data.peek())
        # Invalid UTF-8 stays distinct. If it all became U+FFFD, a legacy encoding would look like a loop.
        yield io.TextIOWrapper(data, encoding, "surrogateescape" if "utf-8" in encoding else "ignore")


class _Metered(io.RawIOBase):
    """Reports how much of a file is read. It has no name, so `xopen` goes by the content alone."""

    def __init__(self, file: Any, on_read: Callable[[int], object]) -> None:
        self._file = file
        self._on_read = on_read

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size: int = self._file.readinto(buffer)
        self._on_read(size)
        return size
