"""Which of the processes that have written to a journal's file are alive.

Each holds a lock on a file of its own, which the system lifts however the process ends, so no lease has
to run out. SQLite takes the lock, because its locks are portable and also hold between threads.
"""

import os
import secrets
import sqlite3
from contextlib import closing, suppress
from pathlib import Path


class Owner:
    """This process's sign of life."""

    def __init__(self, journal: Path) -> None:
        self.token = secrets.token_hex(8)
        self._path = _lock_file(journal, self.token)
        os.close(os.open(self._path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        self._lock = sqlite3.connect(self._path, isolation_level=None, check_same_thread=False)
        try:
            self._lock.execute("PRAGMA journal_mode = OFF")
            self._lock.execute("BEGIN EXCLUSIVE")
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._lock.close()
        with suppress(OSError):
            self._path.unlink()


def is_alive(journal: Path, token: str) -> bool:
    return token.isalnum() and _is_locked(_lock_file(journal, token))


def any_alive(journal: Path) -> bool:
    return any(map(_is_locked, _lock_files(journal)))


def sweep(journal: Path) -> None:
    """Remove the files of dead owners. The caller holds the journal's write lock, as does a new owner."""
    for file in _lock_files(journal):
        if not _is_locked(file):
            with suppress(OSError):
                if not file.stat().st_size:
                    file.unlink()


def _lock_file(journal: Path, token: str) -> Path:
    return journal.with_name(f"{journal.name}-owner-{token}")


def _lock_files(journal: Path) -> list[Path]:
    prefix = _lock_file(journal, "").name
    return [file for file in journal.parent.iterdir() if file.name.startswith(prefix)]


def _is_locked(file: Path) -> bool:
    try:
        with closing(sqlite3.connect(f"{file.as_uri()}?mode=ro", timeout=0, uri=True)) as db:
            db.execute("PRAGMA schema_version")
    except sqlite3.Error as error:
        return error.sqlite_errorname.startswith("SQLITE_BUSY")
    return False
