"""Ways to make a running server's journal really unwritable."""

import resource
import signal
import sqlite3
from contextlib import closing, contextmanager

from tests.fleet import postgres

_STALL = "from supervisor._journal import watchdog; watchdog.STALL_SECONDS = {}"


class FullDisk:
    setup = ""
    """Python for the server to run first."""

    def __init__(self, folder):
        self.journal = folder / "runs.db"

    @contextmanager
    def of(self, server):
        pid = server.process.pid
        before = resource.prlimit(pid, resource.RLIMIT_FSIZE)
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (1, before[1]))
        yield
        if server.process.poll() is None:
            resource.prlimit(pid, resource.RLIMIT_FSIZE, before)


class HeldLock(FullDisk):
    """The server is impatient only while the lock is held, so that a busy machine is no outage."""

    setup = f"""{_STALL.format(60)}
import signal
signal.signal(signal.SIGUSR1, lambda *_: setattr(watchdog, "STALL_SECONDS", 0.2))
signal.signal(signal.SIGUSR2, lambda *_: setattr(watchdog, "STALL_SECONDS", 60))
"""

    @contextmanager
    def of(self, server):
        with closing(sqlite3.connect(self.journal, isolation_level=None, timeout=30)) as other:
            other.execute("BEGIN IMMEDIATE")
            server.process.send_signal(signal.SIGUSR1)
            yield
            server.process.send_signal(signal.SIGUSR2)


class StoppedDatabase:
    setup = _STALL.format(1.0)

    def __init__(self, database):
        self._database, self.journal = database, postgres.new_database(database.url)

    @contextmanager
    def of(self, server):
        self._database.crash()
        try:
            yield
        finally:
            self._database.start()
