"""The work of a search, which runs as a process of its own and prints what it finds.

It and the modules that it imports use only the standard library.
"""

import os
import re
import signal
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from supervisor.tools._workspace_folder import entered, load, locate, regular
from supervisor.tools._workspace_journals import is_journal_file
from supervisor.tools._workspace_text import Refused, decode

REFUSED = 3  # The exit code that says that the output is a refusal.
_LINE_CHARS = 300
_ALTERNATIVES = 64
_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")
_SKIPPED = frozenset([".git", "node_modules", "__pycache__"])
_GENERATED = frozenset(["pyvenv.cfg", "CACHEDIR.TAG"])


class Query(NamedTuple):
    root: str
    pattern: str
    glob: str
    regex: bool
    ignore_case: bool
    limit: int
    max_chars: int
    max_file_bytes: int
    seconds: float


def main(query: Query) -> int:
    signal.alarm(int(query.seconds) + 5)  # Ends a runaway search whose parent has died.
    try:
        _report(query)
    except Refused as error:
        print(error)
        return REFUSED
    return 0


def _report(query: Query) -> None:
    unread: list[str] = []
    row, room = None, query.max_chars
    for count, row in enumerate(_rows(query, unread)):
        room -= len(row) + 1
        if count == query.limit or room < 0:
            print(f"[Only the first {count} are shown. Narrow the pattern or the glob to see the rest.]")
            break
        print(row, flush=True)
    if row is None:
        print("No matches." if query.pattern else "No files found.")
    if unread:
        print(f"[Too large or unreadable, and not searched: {len(unread)}, such as {unread[0][-200:]}]")


def _rows(query: Query, unread: list[str]) -> Iterator[str]:
    source = query.pattern if query.regex else re.escape(query.pattern)
    try:
        pattern = re.compile(source, re.IGNORECASE if query.ignore_case else 0)
    except (re.error, RecursionError, OverflowError) as error:
        raise Refused(f"pattern is not a valid regex: {error}. For plain text, set regex to false.") from None
    seen = set()
    for glob in _expanded(query.glob):
        for folder, file in _files(Path(query.root), glob):
            if file in seen or is_journal_file(os.path.join(query.root, file)):
                continue
            seen.add(file)
            if not query.pattern:
                yield str(file)
                continue
            try:
                document = decode(load(folder, file.name, query.max_file_bytes))
            except (Refused, OSError):
                unread.append(str(file))
                continue
            for number, line in enumerate(document.lines() if document else (), 1):
                if match := pattern.search(line):
                    yield f"{file}:{number}:{_around(line, match.start())}"


def _around(line: str, at: int) -> str:
    start = max(0, min(at - _LINE_CHARS // 3, len(line) - _LINE_CHARS))
    end = start + _LINE_CHARS
    return "..." * (start > 0) + line[start:end] + "..." * (end < len(line))


def _expanded(glob: str) -> list[str]:
    """The globs that `{a,b}` stands for."""
    done, pending = [], [glob]
    while pending:
        if braces := _BRACES.search(glob := pending.pop()):
            pending += [glob[: braces.start()] + c + glob[braces.end() :] for c in braces[1].split(",")[::-1]]
        else:
            done.append(glob)
        if len(done) + len(pending) > _ALTERNATIVES:
            raise Refused(f"glob has more than {_ALTERNATIVES} alternatives. Use fewer braces.")
    return done


def _files(root: Path, glob: str) -> Iterator[tuple[int, Path]]:
    """Each regular file that matches, with a descriptor of its folder. The walk follows no link."""
    start, parts = _split(root, glob)
    try:
        with entered(root, start) as top:
            for where, folders, names, folder in os.fwalk(dir_fd=top):
                here = Path(where)
                if here.parts and _GENERATED.intersection(names):
                    folders.clear()
                    continue
                deeper = "**" in parts or len(here.parts) + 1 < len(parts)
                folders[:] = sorted(name for name in folders if deeper and name not in _SKIPPED)
                for name in sorted(names):
                    if name != ".git" and _matches((*here.parts, name), parts) and _is_file(folder, name):
                        yield folder, start / here / name
    except (FileNotFoundError, NotADirectoryError):
        return
    except OSError as error:
        raise Refused(f"{glob}: {error.strerror}.") from None


def _split(root: Path, glob: str) -> tuple[Path, tuple[str, ...]]:
    """The folder that a glob starts in, and the parts that are left to match under it."""
    if "/" not in glob and not os.path.isdir(root / glob):
        return Path(), ("**", glob)
    parts = Path(glob).parts
    fixed = 0
    while fixed < len(parts) and os.path.lexists(root.joinpath(*parts[: fixed + 1])):
        fixed += 1
    start, rest = locate(root, str(Path(*parts[:fixed]))), parts[fixed:]
    if ".." in rest:
        raise Refused("glob has '..' after a wildcard or a missing folder. Give it from the workspace's top.")
    if ".git" in start.parts:
        raise Refused("Files in .git are not searched.")
    if rest:
        return start, (*rest, "**") if glob.endswith("/") else rest
    return (start, ("**",)) if (root / start).is_dir() else (start.parent, (start.name,))


def _matches(names: Sequence[str], parts: Sequence[str]) -> bool:
    reached = {0}  # How many of the names the parts so far can account for.
    for part in parts:
        if part == "**":
            reached = set(range(min(reached), len(names) + 1))
        else:
            following = [(at + 1, names[at]) for at in reached if at < len(names)]
            reached = {count for count, name in following if name == part or fnmatchcase(name, part)}
        if not reached:
            return False
    return len(names) in reached


def _is_file(folder: int, name: str) -> bool:
    try:
        regular(folder, name)
    except (Refused, OSError):
        return False
    return True
