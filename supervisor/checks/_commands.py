"""Checks that run a program."""

import os
import re
import shlex
from collections.abc import Sequence

import anyio.to_thread

from supervisor._validation import at_least, boolean, positive
from supervisor.checks._base import TIMEOUT_SECONDS, Claim, Item, absolute, listing
from supervisor.errors import ConfigError
from supervisor.tools._process import Finished, run_process
from supervisor.tools._workspace_journals import is_journal_file

_MIN_OUTPUT_CHARS = 100
_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", re.DOTALL)
_SHELL_SYNTAX = re.compile(r"[|&;<>`\n]+|\$[({]?\w+|^\w+=")
_STATUS_CHARS = 1_000_000
_STATUS_LINE = re.compile(r"^[ MTADRCU?]{2} .+", re.MULTILINE)
# Git sets these for its hooks, and they would point it away from the folder.
_GIT_LOCATIONS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")


class Command(Item):
    """Met when `command`, run in `folder`, exits with 0. Otherwise the agent sees its output.

    A string is split as a shell would split it, but a shell runs it only if `shell` is true. The command
    inherits this process's environment.
    """

    def __init__(
        self,
        command: str | Sequence[str],
        *,
        shell: bool = False,
        folder: str | os.PathLike[str] = ".",
        timeout_seconds: float = TIMEOUT_SECONDS,
        max_output_chars: int = 8000,
        name: str | None = None,
    ) -> None:
        self._shell = boolean("shell", shell)
        self._command = _runnable(command, shell)
        self._shown = command.strip() if isinstance(command, str) else shlex.join(command)
        self._folder = absolute(folder)
        self._seconds = positive("timeout_seconds", timeout_seconds)
        self._chars = at_least(_MIN_OUTPUT_CHARS, "max_output_chars", max_output_chars)
        super().__init__(name, self._shown)

    async def _missing(self, claim: Claim) -> str | None:
        try:
            done = await run_process(
                self._command,
                shell=self._shell,
                folder=self._folder,
                timeout_seconds=self._seconds,
                max_output_chars=self._chars,
            )
        except OSError as error:
            return f"`{self._shown}` could not start: {_cause(error)}"
        return None if done.code == 0 else done.report(f"`{self._shown}`", self._seconds)


class GitClean(Item):
    """Met when no file under `folder` is changed or untracked. Ignored files and journals are exempt."""

    def __init__(self, folder: str | os.PathLike[str] = ".", *, name: str | None = None) -> None:
        self._folder = absolute(folder)
        super().__init__(name, "git is clean")

    async def _missing(self, claim: Claim) -> str | None:
        try:
            journals = (f":(exclude,literal){name}" for name in await self._journal_files())
            done = await self._git("status", "--porcelain", "--untracked-files=normal", "--", ".", *journals)
        except OSError as error:
            if isinstance(error, FileNotFoundError) and error.filename == "git":
                return "git is not installed, or is not on the PATH."
            return f"git could not start: {_cause(error)}"
        if done.code != 0:
            if "not a git repository" in done.output:
                return f"{self._folder} is not in a git repository."
            return f"`git status` {done.ending}.\n{listing(done.output.splitlines())}".rstrip()
        if changes := _STATUS_LINE.findall(done.output):
            return f"These files are changed or untracked (??), and not committed:\n{listing(changes)}"
        return None

    async def _journal_files(self) -> list[str]:
        listed = await self._git("ls-files", "-z", "--others", "--modified", "--exclude-standard")
        names = listed.output.split("\0")
        return await anyio.to_thread.run_sync(lambda: [n for n in names if is_journal_file(self._folder / n)])

    async def _git(self, *arguments: str) -> Finished:
        env = {key: value for key, value in os.environ.items() if key not in _GIT_LOCATIONS}
        return await run_process(
            ["git", "--no-optional-locks", "-c", "core.quotePath=false", *arguments],
            folder=self._folder,
            env=env | {"LC_ALL": "C"},
            timeout_seconds=TIMEOUT_SECONDS,
            max_output_chars=_STATUS_CHARS,
        )


def _cause(error: OSError) -> str:
    return f"{error.strerror}: {error.filename}" if error.filename else str(error)


def _runnable(command: str | Sequence[str], shell: bool) -> str | tuple[str, ...]:
    words = [command] if isinstance(command, str) else command
    if not isinstance(words, Sequence) or not all(isinstance(w, str) and "\0" not in w for w in words):
        raise ConfigError(f"command: {command!r} is not a command; give a string or a list of strings")
    if not words or not words[0].strip():
        raise ConfigError("command: it is empty; give a command such as 'pytest -q'")
    if not isinstance(command, str):
        if shell:
            raise ConfigError("command: a shell cannot run a list; give one string, or leave out shell=True")
        if operator := next((word for word in words if word in ("&&", "||", "|")), None):
            raise ConfigError(f"command: {operator!r} needs a shell; give one string and set shell=True")
        return tuple(words)
    if shell:
        return command
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise ConfigError(f"command: {command!r} cannot be split ({error}); check its quotes") from None
    if syntax := _SHELL_SYNTAX.search(_QUOTED.sub("''", command.strip())):
        raise ConfigError(
            f"command: {syntax[0]!r} needs a shell; set shell=True, or quote it if it is part of an argument"
        )
    return tuple(words)
