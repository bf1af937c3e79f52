"""The tools that start a process. Their docstrings are written for the model."""

import json
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from supervisor.tools._process import run_process
from supervisor.tools._workspace_folder import PATH_CHARS
from supervisor.tools._workspace_scan import REFUSED, Query
from supervisor.tools._workspace_text import Refused, require_text

NOTE_CHARS = 1000  # Room for what a tool says beside its output.
_SEARCH_SECONDS = 20.0
_PATTERN_CHARS = 2000
_COMMAND_CHARS = 100_000
# Empty stand-ins for the two packages spare each search the import of the whole library.
_SCAN = """
import json, sys, types
for name in "supervisor", "supervisor.tools":
    sys.modules[name] = types.ModuleType(name)
    sys.modules[name].__path__ = [sys.argv[1]]
sys.stdout.reconfigure(errors="replace")
from supervisor.tools._workspace_scan import Query, main
sys.exit(main(Query(*json.loads(sys.argv[2]))))
"""
_SECRET_NAME = re.compile(
    r"SECRET|PASSW(?:OR)?D|PASSPHRASE|CREDENTIAL|TOKEN(?!IZ)|(?:API|ACCESS|PRIVATE)KEY|WEBHOOK"
    r"|(?:^|_)(?:KEYS?|PASS|PAT|AUTH|AUTHORIZATION|JWT|BEARER|COOKIE|DSN)(?:_|$)|_PWD$",
    re.IGNORECASE,
)
_SECRET_VALUE = re.compile(
    r"^(?:sk-|gh[pousr]_|github_pat_|glpat-|hf_|xox[a-z]-|AKIA|AIza)[\w-]{16}"
    r"|PRIVATE KEY-----|://[^/\s:@]*:[^/\s@]+@"
)


class CommandFailed(Exception):
    """A command that ran and did not exit with 0. Raising it makes the result an error."""


@dataclass(frozen=True)
class Processes:
    root: Path
    max_file_bytes: int
    max_output_chars: int
    command_seconds: float
    pass_env: frozenset[str]

    async def search(
        self,
        pattern: str = "",
        glob: str = "**",
        regex: bool = False,
        ignore_case: bool = False,
        limit: Annotated[int, Meta(ge=1)] = 100,
    ) -> str:
        """Find lines in text files, as path:line:text. With no pattern, list the files.

        Args:
            pattern: The text to find within one line. Leave it out to list files.
            glob: A folder, a file, or a glob such as src/**/*.py. One with no slash matches at any depth.
            regex: Whether the pattern is a Python regular expression.
            ignore_case: Whether upper and lower case match each other.
            limit: The most results to show.
        """
        require_text("pattern", pattern, _PATTERN_CHARS)
        require_text("glob", glob, PATH_CHARS)
        if "\n" in pattern:
            raise Refused("pattern has a line break, but each line is searched alone. Give one line.")
        query = Query(
            root=str(self.root),
            pattern=pattern,
            glob=glob,
            regex=regex,
            ignore_case=ignore_case,
            limit=limit,
            max_chars=self.max_output_chars,
            max_file_bytes=self.max_file_bytes,
            seconds=_SEARCH_SECONDS,
        )
        # A regex holds the interpreter's lock while it runs, so only a process can be stopped in the middle.
        python = [sys.executable, "-I", "-S", "-X", "utf8", "-W", "ignore"]
        done = await run_process(
            [*python, "-c", _SCAN, os.path.dirname(__file__), json.dumps(query)],
            folder=self.root,
            timeout_seconds=_SEARCH_SECONDS,
            max_output_chars=self.max_output_chars + NOTE_CHARS,
        )
        text = done.output.removesuffix("\n")
        if done.code == 0:
            return text
        if done.code is None:
            advice = f"The search timed out after {_SEARCH_SECONDS:g} s. Use a simpler pattern or glob."
            raise Refused(f"{advice} Found so far:\n{text}" if text else advice)
        raise Refused(text if done.code == REFUSED else f"The search {done.ending}.\n{text}")

    async def run_command(
        self, command: str, timeout_seconds: Annotated[float, Meta(gt=0)] | None = None
    ) -> str:
        """Run a /bin/sh command in the workspace, and give its exit code and output.

        Each call has a new shell with no input. Background processes are ended when the command ends.

        Args:
            command: The command line.
            timeout_seconds: A shorter time limit than the usual one.
        """
        require_text("command", command, _COMMAND_CHARS)
        if not command.strip():
            raise Refused("command is empty. Give a command line.")
        seconds = min(timeout_seconds or self.command_seconds, self.command_seconds)
        done = await run_process(
            command,
            shell=True,
            folder=self.root,
            env=self._environment(),
            timeout_seconds=seconds,
            max_output_chars=self.max_output_chars,
        )
        text = done.report("The command", seconds)
        if done.code != 0:
            raise CommandFailed(text)
        return text

    def _environment(self) -> dict[str, str]:
        return {
            name: value
            for name, value in os.environ.items()
            if name in self.pass_env or not _is_secret(name, value)
        }


def _is_secret(name: str, value: str) -> bool:
    # These hold settings, and git refuses to start if one that GIT_CONFIG_COUNT promises is missing.
    if name.startswith("GIT_CONFIG_KEY_"):
        return False
    return bool(_SECRET_NAME.search(name) or _SECRET_VALUE.search(value))
