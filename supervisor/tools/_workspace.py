"""The tools of a coding agent, for one folder."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from supervisor._validation import at_least, boolean, positive
from supervisor.errors import ConfigError
from supervisor.tools._approval_by_name import ApprovalByName, ApprovalChoice, about
from supervisor.tools._tool import Tool
from supervisor.tools._toolbox import with_checked_settings
from supervisor.tools._workspace_files import Files
from supervisor.tools._workspace_processes import NOTE_CHARS, Processes

_LEAST_SIZE = 1000
_SPARE_SECONDS = 30.0  # A command's own limit must come first, since it keeps the output.


def workspace(
    folder: str | os.PathLike[str],
    *,
    commands: bool = True,
    timeout_seconds: float = 600,
    pass_env: Sequence[str] = (),
    max_output_chars: int = 30_000,
    max_file_bytes: int = 10_000_000,
    approval: ApprovalChoice = False,
    approval_seconds: float | None = None,
) -> list[Tool[..., Any]]:
    """The built-in coding tools: `read_file`, `write_file`, `edit_file`, `search` and `run_command`.

    `run_command` is not a sandbox: it can do whatever this process can.

    Args:
        folder: The folder to work in. The file tools stay inside it.
        commands: Whether to include `run_command`.
        timeout_seconds: How long one command may take. The model may ask for less.
        pass_env: The names of environment variables that commands inherit although they look like secrets.
        max_output_chars: The longest page of a file, search result or output of a command.
        max_file_bytes: The largest file that is read, searched or written.
        approval: The tools whose calls wait for a person: true for all, a list of names, or a mapping from
            each name to true or a function of the arguments.
        approval_seconds: How long a call waits for a person before it is denied. The default is no limit.
    """
    if os.name != "posix":
        raise ConfigError("workspace: it needs a POSIX system; use Linux, macOS or WSL")
    path = os.fspath(folder) if isinstance(folder, os.PathLike) else folder
    if not isinstance(path, str) or not os.path.isdir(path := os.path.expanduser(path)):
        raise ConfigError(f"folder: {path!r} is not a folder; give the path of one that exists")
    boolean("commands", commands)
    positive("timeout_seconds", timeout_seconds)
    if not isinstance(pass_env, list | tuple) or not all(isinstance(name, str) for name in pass_env):
        raise ConfigError("pass_env: it is not a list of names; give one such as ['GITHUB_TOKEN']")
    at_least(_LEAST_SIZE, "max_output_chars", max_output_chars)
    at_least(_LEAST_SIZE, "max_file_bytes", max_file_bytes)
    approvals = ApprovalByName(approval, approval_seconds)

    root = Path(path).resolve()
    files = Files(root, max_file_bytes, max_output_chars)
    processes = Processes(root, max_file_bytes, max_output_chars, timeout_seconds, frozenset(pass_env))
    chars = max_output_chars + NOTE_CHARS
    tools: list[Tool[..., Any]] = [
        Tool(files.read_file, idempotent=True, max_result_chars=chars),
        Tool(files.write_file, idempotent=True),
        Tool(files.edit_file),
        Tool(processes.search, idempotent=True, max_result_chars=chars),
    ]
    if commands:
        seconds = timeout_seconds + _SPARE_SECONDS
        tools.append(Tool(processes.run_command, timeout_seconds=seconds, max_result_chars=chars))
    names = [tool.name for tool in tools]
    for name in approvals.named:
        if name not in names:
            raise ConfigError(
                f"approval: the workspace has no tool {name!r}; use some of: {', '.join(names)}"
            )
    return [_with_approval(tool, approvals) for tool in tools]


def _with_approval(tool: Tool[..., Any], approvals: ApprovalByName) -> Tool[..., Any]:
    if (approval := approvals.named.get(tool.name, approvals.default)) is False:
        return tool
    try:
        return with_checked_settings(tool, {"approval": approval, "approval_seconds": approvals.seconds})
    except ConfigError as error:
        raise about(tool.name, error) from None
