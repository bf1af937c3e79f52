"""Opening a journal's file: its format, its migrations, and the files that are refused."""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from supervisor._journal import owners
from supervisor.errors import JournalError

APPLICATION_ID = 0x4C6F6F70
BUSY_SECONDS = 60.0

MIGRATIONS: list[tuple[str, ...]] = [
    (
        """CREATE TABLE runs (
            id TEXT PRIMARY KEY, parent TEXT, status TEXT NOT NULL, created REAL NOT NULL,
            updated REAL NOT NULL, version INTEGER NOT NULL, owner TEXT, agent TEXT NOT NULL,
            conversation INTEGER NOT NULL, queue TEXT, ticket REAL, head BLOB NOT NULL, state BLOB NOT NULL
        )""",
        "CREATE INDEX runs_by_parent ON runs (parent)",
        "CREATE INDEX runs_by_age ON runs (created, id)",
        """CREATE TABLE records (
            run TEXT NOT NULL, kind TEXT NOT NULL, key INTEGER NOT NULL, body BLOB NOT NULL,
            PRIMARY KEY (run, kind, key)
        )""",
        """CREATE TABLE events (
            position INTEGER PRIMARY KEY AUTOINCREMENT, run TEXT NOT NULL, seq INTEGER NOT NULL,
            type TEXT NOT NULL, body BLOB NOT NULL, UNIQUE (run, seq)
        )""",
        "CREATE TABLE links (key TEXT PRIMARY KEY, run TEXT NOT NULL, body BLOB NOT NULL)",
        "CREATE INDEX links_by_run ON links (run)",
        """CREATE TABLE spend (
            hour INTEGER NOT NULL, provider TEXT NOT NULL, cost REAL NOT NULL, PRIMARY KEY (hour, provider)
        )""",
        """CREATE TABLE marks (
            run TEXT NOT NULL, intervention INTEGER NOT NULL, verdict TEXT NOT NULL,
            PRIMARY KEY (run, intervention)
        )""",
        """CREATE TABLE orders (
            id INTEGER PRIMARY KEY, run TEXT NOT NULL, given REAL NOT NULL, expires REAL NOT NULL,
            taken INTEGER NOT NULL, body BLOB NOT NULL, answer BLOB
        )""",
    ),
    (
        "ALTER TABLE links ADD COLUMN position INTEGER",
        "CREATE TABLE texts (digest TEXT PRIMARY KEY, body BLOB NOT NULL)",
        "CREATE TABLE text_uses (run TEXT, digest TEXT, PRIMARY KEY (run, digest)) WITHOUT ROWID",
        "CREATE INDEX text_uses_by_digest ON text_uses (digest)",
        "CREATE TABLE forks (run TEXT PRIMARY KEY, base TEXT NOT NULL, length INTEGER NOT NULL)",
        "CREATE INDEX forks_by_base ON forks (base)",
        """CREATE TABLE recordings (
            run TEXT NOT NULL, intervention INTEGER NOT NULL, pruned REAL NOT NULL, verdict TEXT,
            body BLOB NOT NULL, PRIMARY KEY (run, intervention, pruned)
        )""",
    ),
    (
        "ALTER TABLE runs ADD COLUMN account TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE runs ADD COLUMN client TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE runs ADD COLUMN model TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE runs ADD COLUMN tool TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE runs ADD COLUMN kind TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE runs ADD COLUMN outcome TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE runs ADD COLUMN recovered INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE runs ADD COLUMN tokens INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE runs ADD COLUMN cost REAL NOT NULL DEFAULT 0",
        "ALTER TABLE runs ADD COLUMN loop_tokens INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE runs ADD COLUMN loop_cost REAL NOT NULL DEFAULT 0",
        "ALTER TABLE runs ADD COLUMN words TEXT NOT NULL DEFAULT ''",
        "CREATE INDEX runs_without_summary ON runs (id) WHERE outcome = ''",
        # The report and the list's counts read this alone, which is a tenth of the table.
        """CREATE INDEX runs_counted ON runs (
            account, client, model, tool, kind, outcome, recovered, updated, tokens, cost, loop_tokens,
            loop_cost, status, conversation, owner, id
        )""",
        "CREATE INDEX runs_by_owner ON runs (owner) WHERE owner IS NOT NULL",
        "CREATE TABLE senders (queue TEXT PRIMARY KEY, owner TEXT NOT NULL, expires REAL NOT NULL)",
    ),
]
"""The statements that lead to each format version from the one before. A released entry never changes."""
READ_AS_THEY_ARE = (1, 2)
"""Older formats that a reader does not migrate, so that the release which wrote one can go on with it."""


def open_to_write(path: Path) -> sqlite3.Connection:
    """Create the file, or check all of it and bring it up to date."""
    with faults(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        _verify(path)
        for file in (path, Path(f"{path}-wal"), Path(f"{path}-shm")):
            with suppress(FileNotFoundError):
                if file.stat().st_mode & 0o077:
                    file.chmod(file.stat().st_mode & 0o700)
        db = _connect(path, "rw")
        try:
            _migrate(db, path)
        except BaseException:
            db.close()
            raise
        return db


def open_to_read(path: Path) -> sqlite3.Connection:
    with faults(path):
        if not path.exists():
            raise JournalError(f"{path}: there is no journal here")
        with closing(_connect_gently(path)) as db:
            version = _format(db, path)
        if version in (len(MIGRATIONS), *READ_AS_THEY_ARE):
            return _connect_gently(path)
    if not version:
        raise JournalError(f"{path}: this file is empty, so it holds no runs")
    return open_to_write(path)


def examine(path: Path) -> int:
    """Return the file's format version, or raise what `open_to_write` would. Nothing is changed."""
    with faults(path):
        if not path.exists():
            return 0
        version = _verify(path)
        _refuse_older_writer(path, version)
        return version


def transaction(db: sqlite3.Connection) -> sqlite3.Connection:
    """Take the write lock. Use the result in a `with` block, which commits or rolls back as it ends."""
    db.execute("BEGIN IMMEDIATE")
    return db


@contextmanager
def faults(path: Path) -> Iterator[None]:
    """Say what went wrong with the file, in a `JournalError`."""
    try:
        yield
    except OSError as error:
        raise JournalError(f"{path}: the journal cannot be used: {error.strerror or error}") from None
    except sqlite3.Error as error:
        name = getattr(error, "sqlite_errorname", "SQLITE_CORRUPT")
        if name == "SQLITE_FULL":
            cause = "the disk is full; free some space, and resume"
        elif name.startswith("SQLITE_IOERR"):
            cause = f"the disk is full or failing ({name}); free some space, and resume"
        elif name.startswith("SQLITE_BUSY"):
            cause = f"another program has kept the journal locked for {BUSY_SECONDS:g} seconds"
        elif name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")) or name == "SQLITE_ERROR":
            cause = f"this file is damaged or is not a journal ({error}); restore it, or name another file"
        else:
            cause = f"the journal cannot be used: {error}"
        raise JournalError(f"{path}: {cause}") from None


def _connect(path: Path, mode: str) -> sqlite3.Connection:
    if not path.is_file():
        raise JournalError(f"{path}: this is not a file; name one, such as runs.db")
    uri = f"{path.as_uri()}?mode={mode}"
    return sqlite3.connect(uri, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True)


def _connect_gently(path: Path) -> sqlite3.Connection:
    """A connection that changes nothing, even when it closes.

    A writable one would fold a waiting log into the file. A read-only one would leave an empty log behind,
    with an owner or permissions that may keep the next writer out. So a file that has no log, and that this
    user cannot write, is read as immutable: that connection does not see a writer that starts later.
    """
    if os.path.exists(f"{path}-wal"):
        db = _connect(path, "ro")
    elif os.access(path, os.W_OK) and os.access(path.parent, os.W_OK):
        db = _connect(path, "rw")
    else:
        db = _connect(path, "ro&immutable=1")
    db.execute("PRAGMA query_only = ON")
    return db


def _verify(path: Path) -> int:
    """Check that the whole file is sound and may be written to, and return its format version."""
    with closing(_connect_gently(path)) as db:
        version = _format(db, path)
        if (verdict := db.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            raise sqlite3.DatabaseError(verdict.splitlines()[-1])
    if not os.access(path, os.W_OK):
        fix = "change its owner or permissions, or name another file"
        raise JournalError(f"{path}: this file is not writable; {fix}")
    return version


def _format(db: sqlite3.Connection, path: Path) -> int:
    """The file's format version, which is 0 if it is empty."""
    application, version, tables = db.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if application != APPLICATION_ID and (application or version or tables):
        raise JournalError(f"{path}: this is another program's database; name another file")
    return check_format(str(path), version, len(MIGRATIONS))


def check_format(name: str, version: int, newest: int) -> int:
    """Return a journal's format version, or raise `JournalError` if a later release wrote it."""
    if version > newest:
        found = f"this journal has format {version}, and this release reads up to {newest}"
        raise JournalError(f"{name}: {found}; upgrade loop-supervisor")
    return version


def in_use_by_older(name: str, version: int) -> JournalError:
    """Return the refusal to migrate under a writer, which would take the new format's records for damaged."""
    found = f"this journal has format {version}, and a process of an older release is using it"
    return JournalError(f"{name}: {found}; stop it, so that this release can upgrade the journal")


def _refuse_older_writer(path: Path, version: int) -> None:
    if 0 < version < len(MIGRATIONS) and owners.any_alive(path):
        raise in_use_by_older(str(path), version)


def _migrate(db: sqlite3.Connection, path: Path) -> None:
    deadline = time.monotonic() + BUSY_SECONDS
    if not _format(db, path):
        db.execute("PRAGMA auto_vacuum = INCREMENTAL")
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:  # SQLite does not wait for this lock by itself.
            if error.sqlite_errorname != "SQLITE_BUSY" or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
    db.execute("PRAGMA synchronous = FULL")
    if _format(db, path) == len(MIGRATIONS):
        return
    with transaction(db):
        version = _format(db, path)
        _refuse_older_writer(path, version)
        for statements in MIGRATIONS[version:]:
            for statement in statements:
                db.execute(statement)
        db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        db.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")
