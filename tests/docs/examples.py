"""Reads the fenced blocks of the manual's pages, and runs them as a reader would.

docs/contributing.md says what each kind of block means.
"""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from textwrap import dedent
from typing import NamedTuple

from tests.frameworks import NO_TELEMETRY

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
KEYS = dict.fromkeys(["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "ISSUES_KEY"], "not-a-real-key")
_FENCE = re.compile(r'^( *)```(\w+)(?: title="([^"]+)")?\n(.*?)^\1```$', re.DOTALL | re.MULTILINE)
_COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
_HANG_SECONDS = 900  # A real model on a busy machine needs over five minutes.


class Block(NamedTuple):
    language: str
    title: str
    text: str


def name_of(page):
    return str(page.relative_to(ROOT).with_suffix("")).removeprefix("docs/")


def all_blocks(page):
    found = _FENCE.findall(page.read_text())
    return [Block(language, title, dedent(text)) for _, language, title, text in found]


def blocks(page, language):
    """The text of each block in that language, apart from those that are files."""
    return [block.text for block in all_blocks(page) if block.language == language and not block.title]


def matches(shown, printed):
    """Whether the page shows what was printed. `...` stands for any text, and all white space is alike."""
    parts = (re.escape(" ".join(part.split())) for part in shown.split("..."))
    return re.fullmatch(".*?".join(parts), " ".join(printed.split())) is not None


def run_python(code, folder, **variables):
    arguments, env = [sys.executable, "-W", "error", "-c", code], os.environ | KEYS | NO_TELEMETRY | variables
    return subprocess.check_output(arguments, cwd=folder, env=env, text=True, timeout=_HANG_SECONDS)


class Reader(ExitStack):
    """Follows a page in a new folder, with a new HOME. On exit it ends the commands that still run."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder / "loop-supervisor"
        for name in ("examples", "configs"):
            shutil.copytree(ROOT / name, self.folder / name)
        (home := folder / "home").mkdir()
        # Models come from the same hub and cache as for whoever runs the tests.
        passed_on = re.compile(r"HF_.*|PYTHONPATH|SSL_CERT_.*|.*_CA_BUNDLE|(?i:.*_proxy)")
        self.env = {
            **{name: value for name, value in os.environ.items() if passed_on.fullmatch(name)},
            **KEYS,
            **NO_TELEMETRY,
            "HOME": str(home),
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "COLUMNS": "100",
            "LANG": "C.UTF-8",
        }

    def follow(self, blocks):
        printed = ""
        for language, title, text in blocks:
            if title:
                (self.folder / title).parent.mkdir(parents=True, exist_ok=True)
                (self.folder / title).write_text(text)
            elif language == "python":
                done = self._run([sys.executable, "-W", "error", "-c", text], stderr=subprocess.PIPE)
                assert done.returncode == 0, f"{text}\nfailed:\n{done.stderr}"
                printed = done.stdout
            elif language == "output":
                _compare("The program", text, printed)
            elif language == "console":
                for command, shown in _COMMAND.findall(text):
                    self._type(command, shown)

    def _type(self, command, shown):
        if command.endswith(" &"):
            self._start(command.removesuffix(" &"), shown)
        else:
            _compare(command, shown, self._run(["sh", "-c", command], stderr=subprocess.STDOUT).stdout)

    def _run(self, arguments, stderr):
        options = {"input": "", "stdout": subprocess.PIPE, "stderr": stderr, "timeout": _HANG_SECONDS}
        return subprocess.run(arguments, cwd=self.folder, env=self.env, text=True, **options)

    def _start(self, command, shown):
        log = Path(self.enter_context(tempfile.TemporaryDirectory()), "log")
        with log.open("w") as file:
            options = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file, "start_new_session": True}
            process = subprocess.Popen(command, shell=True, cwd=self.folder, env=self.env, **options)
        self.callback(_end, process)
        deadline = time.monotonic() + 60
        while process.poll() is None and time.monotonic() < deadline:
            if matches(f"{shown}...", log.read_text()):
                return
            time.sleep(0.05)
        _compare(command, f"{shown}...", log.read_text())


def _compare(source, shown, printed):
    assert matches(shown, printed), f"{source}\nprinted:\n{printed}\nThe page shows:\n{shown}"


def _end(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
