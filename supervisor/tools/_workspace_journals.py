"""Telling a journal's files from an agent's work. Only the standard library is imported here."""

import os
import re

SQLITE_MAGIC = b"SQLite format 3\0"
_APPLICATION_ID = b"Loop"
_APPLICATION_AT = 68
_PAGE_MULTIPLE = 512
_COMPANION = re.compile(r"-(?:wal|shm|journal|(owner)-[0-9a-f]{16})\Z")


def is_journal_file(path: str | os.PathLike[str]) -> bool:
    """Whether this is a journal, or one of the files that are kept beside one."""
    return is_companion(path) or _is_journal(os.fspath(path))


def is_companion(path: str | os.PathLike[str]) -> bool:
    found = _COMPANION.search(name := os.fspath(path))
    return found is not None and (bool(found[1]) or _is_journal(name[: found.start()]))


def _is_journal(path: str) -> bool:
    try:
        if not os.path.isfile(path) or os.path.getsize(path) % _PAGE_MULTIPLE:
            return False
        # One in use is known by its owner's file: to open and close it would drop this process's locks on it.
        folder, name = os.path.split(path := os.path.realpath(path))
        if os.path.exists(f"{path}-wal") and any(n.startswith(f"{name}-owner-") for n in os.listdir(folder)):
            return True
        with open(path, "rb") as file:
            head = file.read(_APPLICATION_AT + len(_APPLICATION_ID))
    except OSError:
        return False
    return head.startswith(SQLITE_MAGIC) and head[_APPLICATION_AT:] == _APPLICATION_ID
