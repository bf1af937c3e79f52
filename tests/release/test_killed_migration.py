"""A migration that is killed leaves the old format or the new one, with every row, and can be done again."""

import itertools
import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from supervisor._journal.location import open_store
from supervisor._journal.sqlite_file import MIGRATIONS
from tests.fleet import postgres
from tests.release.kit import copy_of, tables, without_summaries

SAMPLE = Path(__file__).with_name("journals") / "1"


@pytest.fixture
def open_and_die():
    command = [sys.executable, "-P", Path(__file__).with_name("dying.py")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def open_and_die(journal, way, number):
            print(json.dumps([str(journal), way, number]), file=process.stdin, flush=True)
            return int(process.stdout.readline())

        yield open_and_die


def migrated(journal):
    open_store(journal).close()
    return tables(journal)


def formats_left(original, folder, deaths, open_and_die, fatal):
    """Kill a migration in each way in turn, until one survives. Return the format that each death left."""
    old, new = tables(original), migrated(copy_of(original, folder / "whole"))
    assert new["format"] == [(len(MIGRATIONS),)]
    assert [name for name in old if without_summaries(old)[name] != without_summaries(new)[name]] == [
        "format"
    ]
    formats = []
    for way, number in deaths:
        journal = copy_of(original, folder / str(number))
        if not (status := open_and_die(journal, way, number)):
            return formats
        assert status == -fatal
        # Reading a file recovers it, and that is for the next open to do.
        left = tables(copy_of(journal, folder / f"{number}-left") if isinstance(journal, Path) else journal)
        assert left == old or without_summaries(left) == without_summaries(new)
        assert migrated(journal) == new
        formats.append(left["format"][0][0])


@pytest.mark.parametrize("store", ["sqlite", pytest.param("postgres", marks=pytest.mark.fleet)])
def test_kill_9_before_each_statement_loses_nothing(store, request, tmp_path, open_and_die):
    if store == "sqlite":
        original = Path(shutil.copy(SAMPLE / "sqlite.db", tmp_path))
    else:
        postgres.sql(original := request.getfixturevalue("database"), (SAMPLE / "postgres.sql").read_text())
    deaths = (("before_statement", number) for number in itertools.count())
    formats = formats_left(original, tmp_path, deaths, open_and_die, signal.SIGKILL)
    assert formats == sorted(formats)
    assert formats.count(1) > len(MIGRATIONS[1])
    assert formats[-1] == len(MIGRATIONS)


def test_a_commit_that_is_half_written_loses_nothing(tmp_path, open_and_die):
    original = Path(shutil.copy(SAMPLE / "sqlite.db", tmp_path))
    deaths = (("at_byte", number) for number in itertools.count(0, 3001))
    formats = formats_left(original, tmp_path, deaths, open_and_die, signal.SIGXFSZ)
    assert formats == sorted(formats)  # The last deaths come while the summaries are written.
    assert formats.count(1) > 12  # The first 11 come before the commit, as the log's 32 kB index is made.
