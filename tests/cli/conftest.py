import os
import subprocess
import sys
import threading
from contextlib import ExitStack

import pytest


@pytest.fixture
def spawn(tmp_path):
    """Starts the command in `tmp_path`. A hung process is killed."""
    with ExitStack() as stack:

        def spawn(*arguments, env=None, **streams):
            process = subprocess.Popen(
                [sys.executable, "-m", "supervisor", *arguments],
                cwd=tmp_path,
                env=os.environ | {"PYTHONIOENCODING": "utf-8"} | (env or {}),
                encoding="utf-8",
                **{"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
                | streams,
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            watchdog = threading.Timer(60, process.kill)
            watchdog.start()
            stack.callback(watchdog.cancel)
            return process

        yield spawn


def outcome(process):
    out, err = process.communicate()
    return process.returncode, out, err


@pytest.fixture
def command(spawn):
    return lambda *args, **kwargs: outcome(spawn(*args, **kwargs))


@pytest.fixture
def project(tmp_path):
    (folder := tmp_path / "my project").mkdir()
    return folder


@pytest.fixture
def start(spawn, project):
    """Starts `supervisor run` on a config, with `code` beside it as mine.py."""

    def start(config, *options, code="", **kwargs):
        (project / "agents.toml").write_text(config, encoding="utf-8")
        (project / "mine.py").write_text(code, encoding="utf-8")
        return spawn("run", "my project/agents.toml", *options, **kwargs)

    return start


@pytest.fixture
def run(start):
    return lambda *args, **kwargs: outcome(start(*args, **kwargs))
