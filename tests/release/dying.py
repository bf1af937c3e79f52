"""Opens journals in processes that die part of the way through.

Each line of input is JSON: a journal, a way to die, and a number. Each line of output is the exit code of the
process that was forked for it, which is 0 if it opened the journal before that number was reached.
"""

import itertools
import json
import os
import resource
import signal
import sqlite3
import sys

import psycopg

import supervisor._journal.postgres  # noqa: F401  (once, and not in each process)
from supervisor._journal.location import open_store
from supervisor._journal.postgres_schema import MIGRATIONS


def before_statement(number):
    """Get `kill -9` before that statement, counted from 0. A commit is one."""
    counter = itertools.count()
    connect, execute, end = sqlite3.connect, psycopg.Connection.execute, psycopg.Transaction.__exit__

    def count(*_):
        if next(counter) == number:
            os.kill(os.getpid(), signal.SIGKILL)

    def traced(*arguments, **options):
        db = connect(*arguments, **options)
        db.set_trace_callback(count)
        return db

    def one_at_a_time(db, query, *values, **options):
        for statement in query.split(";") if query in MIGRATIONS else [query]:
            count()
            cursor = execute(db, statement, *values, **options)
        return cursor

    def commit(*arguments):
        count()
        return end(*arguments)

    sqlite3.connect, psycopg.Connection.execute, psycopg.Transaction.__exit__ = traced, one_at_a_time, commit


def at_byte(number):
    """Be killed by the system in the write that takes a file past that size, as in the middle of a commit."""
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (number, number))


def main():
    for line in sys.stdin:
        journal, way, number = json.loads(line)
        if not (child := os.fork()):
            {"before_statement": before_statement, "at_byte": at_byte}[way](number)
            open_store(journal)
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


if __name__ == "__main__":
    main()
