"""A real PostgreSQL server on loopback. Its programs are on PATH, or where Debian puts them."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import psycopg

from supervisor._journal.location import open_store

PASSWORD = "a-test-password"
_TABLES = ("runs", "records", "events", "links", "spend", "marks", "orders")
_TABLES += ("texts", "text_uses", "forks", "recordings")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return taken.getsockname()[1]


class Server:
    def __init__(self, folder, settings):
        found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
        assert found, "PostgreSQL's initdb was not found; `make test-all` installs it"
        self.programs, self._folder = Path(found).resolve().parent, folder
        self._user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
        settings = {
            "port": free_port(),
            "listen_addresses": "127.0.0.1",
            "unix_socket_directories": "",
            **settings,
        }
        self.url = f"postgresql://tester:{PASSWORD}@127.0.0.1:{settings['port']}/postgres"
        if self._user:
            shutil.chown(folder, self._user)
        (folder / "password").write_text(PASSWORD)
        self._run(
            "initdb",
            "-U",
            "tester",
            "-A",
            "md5",
            "--pwfile=password",
            "--no-sync",
            "-E",
            "utf8",
            "--locale=C",
        )
        with (folder / "data/postgresql.conf").open("a") as file:
            file.writelines(f"{name} = '{value}'\n" for name, value in settings.items())

    def start(self):
        self._run("pg_ctl", "start", "--wait", "--log=log")

    def crash(self):
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def _run(self, program, *arguments):
        command = [self.programs / program, "-D", "data", *arguments]
        done = subprocess.run(command, cwd=self._folder, user=self._user, capture_output=True, check=False)
        assert done.returncode == 0, done.stderr


@contextmanager
def running(**settings):
    with tempfile.TemporaryDirectory() as folder:
        (server := Server(Path(folder), settings)).start()
        try:
            yield server
        finally:
            server.crash()


def sql(url, statement):
    with psycopg.connect(url, autocommit=True) as db:
        cursor = db.execute(statement)
        return cursor.fetchall() if cursor.description else None


def new_database(url):
    sql(url, f"CREATE DATABASE {(name := f'd{secrets.token_hex(6)}')}")
    return f"{url.rpartition('/')[0]}/{name}"


def clone(url):
    """Copy a database that no one is connected to."""
    server, _, source = url.rpartition("/")
    sql(f"{server}/postgres", f"CREATE DATABASE {(name := f'd{secrets.token_hex(6)}')} TEMPLATE {source}")
    return f"{server}/{name}"


def _dump(url):
    with psycopg.connect(url) as db:
        db.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        for table in _TABLES:
            with db.cursor().copy(f"COPY loop_supervisor.{table} TO STDOUT (FORMAT binary)") as rows:
                yield table, b"".join(rows)


def contents(url):
    return b"".join(data for _, data in _dump(url))


def copy(url):
    with closing(open_store(target := new_database(url))), psycopg.connect(target) as db:
        for table, data in _dump(url):
            with db.cursor().copy(f"COPY loop_supervisor.{table} FROM STDIN (FORMAT binary)") as rows:
                rows.write(data)
        db.execute(
            "SELECT setval('loop_supervisor.events_position_seq', max(position)) FROM loop_supervisor.events"
        )
    return target
