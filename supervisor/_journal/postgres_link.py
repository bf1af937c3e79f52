"""A connection to PostgreSQL that outlasts a restart of the server."""

import os
import re
import time
from collections.abc import Callable
from typing import Any, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from supervisor._journal.store import Unreachable
from supervisor.errors import JournalError

T = TypeVar("T")
Connection = psycopg.Connection[tuple[Any, ...]]
_Prepare = Callable[[Connection], None]

_RETRY_SECONDS = 0.2
_NOTICE_SILENCE = {
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 30_000,
}
RIGHTS_NEEDED = (
    "the role needs CREATE on the database to make a journal, TEMPORARY on it to write, "
    "and the rights of whichever role owns the schema loop_supervisor"
)
_WHERE_FROM = "the URL, PGPASSWORD or ~/.pgpass"
# A frozen process must not keep its locks, nor a vanished machine its runs.
_SESSION = """SET search_path = loop_supervisor; SET default_transaction_isolation = 'read committed';
    SET idle_in_transaction_session_timeout = '10s'; SET lock_timeout = '60s'; SET jit = off;
    SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3"""


class Link:
    """`prepare` gets each new connection. An outage may last `patience` seconds. Errors hide `secrets`."""

    def __init__(self, url: str, name: str, secrets: list[str], prepare: _Prepare, patience: float) -> None:
        self.name, self._secrets = name, secrets
        self._url, self._prepare, self.patience = url, prepare, patience
        self._db: Connection | None = None
        self._down_since: float | None = None
        self._inside = False
        self.use(lambda _: None, patient=False)

    def use(self, work: Callable[[Connection], T], *, patient: bool = True) -> T:
        """Raises `JournalError`. The work is done again if the link breaks, so it must be safe to repeat."""
        if self._inside and self._db:
            return work(self._db)
        while True:
            try:
                self._db = self._db or self._connect()
                self._inside = True
                result = work(self._db)
                self._down_since = None
                return result
            except psycopg.Error as error:
                if self._db and self._db.closed:
                    self._db = None
                down = self._db is None and not isinstance(error, psycopg.errors.InsufficientPrivilege)
                passing = down or isinstance(error, psycopg.errors.DeadlockDetected)
                if passing:
                    self._down_since = self._down_since or time.monotonic()
                if not (passing and patient and time.monotonic() - (self._down_since or 0) < self.patience):
                    kind = Unreachable if passing and not _login_fault(error) else JournalError
                    raise kind(f"{self.name}: {self._cause(error)}") from None
                time.sleep(_RETRY_SECONDS)
            finally:
                self._inside = False

    def close(self) -> None:
        if self._db:
            self._db.close()

    def _connect(self) -> Connection:
        try:
            given = conninfo_to_dict(self._url)
        except (psycopg.Error, ValueError):  # Its message would quote the password.
            form = "postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with any odd character percent-encoded"
            raise JournalError(f"the journal's URL is not valid; write {form}") from None
        if "@" in str(given.get("host")) + str(given.get("port")) + str(given.get("dbname")):
            raise JournalError("the journal's URL is not valid; percent-encode any @ or / in its password")
        defaults: dict[str, Any] = {"fallback_application_name": "loop-supervisor", **_NOTICE_SILENCE}
        defaults["connect_timeout"] = os.environ.get("PGCONNECT_TIMEOUT", 10)
        db = psycopg.connect(make_conninfo("", **defaults | given), autocommit=True, client_encoding="utf8")
        try:
            db.execute(_SESSION)
            self._prepare(db)
        except BaseException:
            db.close()
            raise
        return db

    def _cause(self, error: psycopg.Error) -> str:
        if fault := _login_fault(error):
            return fault
        said = " ".join((error.diag.message_primary or str(error)).split())
        for password in self._secrets:
            said = re.sub(rf"(?<!\w){re.escape(password)}(?!\w)", "[hidden]", said)
        if isinstance(error, psycopg.errors.DiskFull):
            return "the database's disk is full; free some space, and resume"
        if isinstance(error, psycopg.errors.InsufficientPrivilege):
            return f"{said}; {RIGHTS_NEEDED}"
        trouble = "PostgreSQL cannot be reached" if self._db is None else "the journal cannot be used"
        return f"{trouble}: {said}"


def _login_fault(error: psycopg.Error) -> str | None:
    """libpq gives no SQLSTATE for a failed connection, so only its words tell."""
    if error.sqlstate is None and re.search("(password|SASL|LDAP|PAM) authentication failed", str(error)):
        return f"password authentication failed; check the user's name, and the password in {_WHERE_FROM}"
    if error.sqlstate is None and "no password supplied" in str(error):
        return f"PostgreSQL wants a password, and none was given; put it in {_WHERE_FROM}"
    return None
