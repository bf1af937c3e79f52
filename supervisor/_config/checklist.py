"""An agent's `checklist`."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypedDict

from supervisor._config.imports import import_callable
from supervisor._config.tables import Table, beside, check_keys, key, read_value, under
from supervisor.checks import Check, Command, FilesAbsent, FilesChanged, FilesExist, GitClean
from supervisor.checks._base import TIMEOUT_SECONDS
from supervisor.errors import ConfigError
from supervisor.tools._tool import Tool, as_tool, with_settings

_FILES: dict[str, Callable[..., Check]] = {
    "files_exist": FilesExist,
    "files_absent": FilesAbsent,
    "files_changed": FilesChanged,
}
_SETTINGS = {
    "command": ("shell", "folder", "timeout_seconds", "max_output_chars", "name"),
    "git_clean": ("folder", "name"),
    **dict.fromkeys(_FILES, ("folder", "name")),
    "function": ("timeout_seconds", "name"),
}


class CheckTable(TypedDict, total=False):
    """One check that must pass before an answer counts. It has exactly one of the first six keys."""

    command: str | list[str]
    """Passes when this command exits with 0. Give a string, or an array of words."""
    git_clean: bool
    """Passes when no file under the folder is changed or untracked. It can only be `true`."""
    files_exist: str | list[str]
    """Passes when each of these paths or globs matches something."""
    files_absent: str | list[str]
    """Passes when none of these paths or globs matches anything."""
    files_changed: str | list[str]
    """Passes when a file that these paths or globs match was edited, added or removed since the run began."""
    function: str
    """A function of the answer, as `"module:function"`. True or None passes, and False or a string fails."""
    shell: bool
    """Whether a shell runs the command."""
    folder: str
    """Where the check looks or runs. The default is the agent's workspace, or else the config's folder."""
    timeout_seconds: float
    """How long the check may take."""
    max_output_chars: int
    """How much of a failed command's output the agent sees."""
    name: str
    """What the check is called in events and in what the agent is told."""


_KEYS = tuple(CheckTable.__annotations__)


def read_checklist(items: Sequence[object], folder: Path, default: Path, where: str) -> list[Check]:
    """`folder` is the config's, and `default` is where a check looks unless it names a folder."""
    return [_check(item, folder, default, f"{where}[{number}]") for number, item in enumerate(items)]


def _check(item: object, folder: Path, default: Path, where: str) -> Check:
    if not isinstance(item, dict):
        raise ConfigError(f'{where}: not a table; write each check like {{ command = "pytest -q" }}')
    check_keys(item, _KEYS, where)
    kinds = [name for name in item if name in _SETTINGS]
    if not kinds:
        raise ConfigError(f"{where}: it checks nothing; add one of: {', '.join(_SETTINGS)}")
    if len(kinds) > 1:
        raise ConfigError(f"{where}: it has both {kinds[0]} and {kinds[1]}; give each a table of its own")
    kind, settings = kinds[0], dict(item)
    value = settings.pop(kind)
    for name in settings:
        if name not in _SETTINGS[kind]:
            raise ConfigError(f"{key(where, name)}: a {kind} check does not use it; remove it")
    if kind == "function":
        return _function(read_value(value, str, key(where, kind)), settings, folder, where)
    settings["folder"] = beside(folder, item["folder"], key(where, "folder")) if "folder" in item else default
    if kind in _FILES:
        value = read_value([value] if isinstance(value, str) else value, list[str], key(where, kind))
    with under(where):
        return _built_in(kind, value, settings)


def _built_in(kind: str, value: Any, settings: Table) -> Check:
    try:
        if kind == "command":
            return Command(value, **settings)
        if kind in _FILES:
            return _FILES[kind](*value, **settings)
        if value is not True:
            raise ConfigError("git_clean: it can only be true; write git_clean = true, or remove this check")
        return GitClean(**settings)
    except ConfigError as error:
        words = str(error).replace("patterns:", f"{kind}:", 1).replace("shell=True", "shell = true")
        raise ConfigError(words) from None


def _function(reference: str, settings: Table, folder: Path, where: str) -> Check:
    function = import_callable(reference, folder, key(where, "function"))
    if not settings:
        return function
    with under(where):
        if isinstance(function, Tool):
            return with_settings(function, settings)
        return with_settings(as_tool(function), {"timeout_seconds": TIMEOUT_SECONDS} | settings)
