"""Where a journal is: in a file, in PostgreSQL or in memory."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote

from supervisor._extras import install_hint
from supervisor._journal import sqlite_file
from supervisor._journal.backfill import summarise_all
from supervisor._journal.memory import MemoryStore
from supervisor._journal.sqlite import SqliteStore
from supervisor._journal.store import Store
from supervisor.errors import ConfigError

Location = str | os.PathLike[str]

IN_MEMORY = "\0memory"
"""For a front end that is given no journal. No file can have this name."""

_PASSWORDS = re.compile(r"^[^/]*//[^:@]*:([^?]*|[^@]*)@|[?&]\w*password=([^&]*)")


def is_url(location: object) -> bool:
    return isinstance(location, str) and location.startswith(("postgresql://", "postgres://"))


def check_location(location: object) -> str:
    if location is IN_MEMORY:
        return IN_MEMORY
    if not isinstance(location, str | os.PathLike) or not str(path := os.fspath(location)).strip():
        raise ConfigError(f"journal: {location!r} is not a path; name a file, such as runs.db")
    if "://" in str(path) and not is_url(path):
        raise ConfigError("journal: this kind of URL is not supported; use postgresql://, or name a file")
    if "\0" in str(path) or path == ":memory:":
        raise ConfigError(f"journal: {shown(path)!r} cannot name a file; use one such as runs.db")
    return str(path)


def passwords(location: Location) -> list[str]:
    """Return a URL's passwords, both as they are written and percent-decoded."""
    found = _PASSWORDS.findall(str(location)) if is_url(location) else []
    return [form for pair in found for each in pair if each for form in {each, unquote(each)}]


def shown(location: Location) -> str:
    """Return the location for display, without a URL's credentials or options."""
    return re.sub("//.*@", "//", str(location)).partition("?")[0] if is_url(location) else str(location)


def open_store(location: Location, *, read_only: bool = False) -> Store:
    """A store that is opened only to read creates nothing and owns no run. Raises `JournalError`."""
    store = _connect(location, read_only)
    try:
        if not read_only:
            summarise_all(store)
    except BaseException:
        store.close()
        raise
    return store


def examine(location: Location) -> int:
    """Return a journal's format version, or 0 if there is none yet, without creating or changing it.

    Raises `JournalError` if it could not be opened to write.
    """
    if not is_url(location):
        return sqlite_file.examine(Path(os.path.realpath(location)))
    with _importing_postgres():
        from supervisor._journal.postgres import examine_database
    return examine_database(str(location), shown(location), passwords(location))


def _connect(location: Location, read_only: bool) -> Store:
    if location is IN_MEMORY:
        return MemoryStore()
    if not is_url(location):
        return SqliteStore(location, read_only=read_only)
    with _importing_postgres():
        from supervisor._journal.postgres import PostgresStore
    return PostgresStore(str(location), shown(location), passwords(location), read_only=read_only)


@contextmanager
def _importing_postgres() -> Iterator[None]:
    try:
        yield
    except ImportError:
        raise ConfigError(f"journal: PostgreSQL needs an extra; {install_hint('postgres')}") from None
