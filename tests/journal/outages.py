"""Ways to make a running server's journal really unwritable."""

import resource
import sqlite3
from contextlib import closing, contextmanager

from tests.fleet import postgres


class FullDisk:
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
    @contextmanager
    def of(self, server):
        with closing(sqlite3.connect(self.journal, isolation_level=None, timeout=30)) as other:
            other.execute("BEGIN IMMEDIATE")
            yield


class StoppedDatabase:
    def __init__(self, database):
        self._database, self.journal = database, postgres.new_database(database.url)

    @contextmanager
    def of(self, server):
        self._database.crash()
        try:
            yield
        finally:
            self._database.start()
