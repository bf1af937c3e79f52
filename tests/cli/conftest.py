import os
import subprocess
import sys
import threading
from contextlib import ExitStack

import pytest


@pytest.fixture
def start(tmp_path):
    """Starts `supervisor run` on a config, with `code` beside it as mine.py. A hung process is killed."""
    with ExitStack() as stack:

        def start(config, *options, code="", env=None, **streams):
            folder = tmp_path / "my project"
            folder.mkdir(exist_ok=True)
            (folder / "agents.toml").write_text(config, encoding="utf-8")
            (folder / "mine.py").write_text(code, encoding="utf-8")
            process = subprocess.Popen(
                [sys.executable, "-m", "supervisor", "run", "my project/agents.toml", *options],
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

        yield start


@pytest.fixture
def run(start):
    def run(*args, **kwargs):
        process = start(*args, **kwargs)
        out, err = process.communicate()
        return process.returncode, out, err

    return run
