"""A template hides the order in which a command imports its code, so each is also started from nothing."""

import os
import subprocess
import sys
from unittest import mock

import pytest

from tests.forking import _execute_child, _Template


@pytest.mark.parametrize(
    "arguments", ["run no.toml", "serve no.toml", "runs no.db", "cancel r no.db", "report no.db", "scan nö"]
)
def test_a_command_ends_alike_whether_or_not_it_is_forked(tmp_path, monkeypatch, arguments):
    def outcome():
        command = [sys.executable, "-m", "supervisor", *arguments.split()]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=60)
        return done.returncode, done.stdout, done.stderr

    if subprocess.Popen._execute_child is _execute_child or os.environ.get("COLD_STARTS"):
        pytest.skip("this session forks nothing")
    with mock.patch.object(_Template, "fork", autospec=True, side_effect=_Template.fork) as fork:
        forked = outcome()
        assert fork.call_count == 1
        monkeypatch.setenv("COLD_STARTS", "1")
        assert outcome() == forked
        assert fork.call_count == 1
    assert (forked[0], forked[2].startswith(b"error: ")) == (2, True)
