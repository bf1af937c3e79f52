"""Where an agent's tools come from: `tools`, `workspace`, `[mcp.NAME]`, and `[tools.NAME]` to adjust them."""

import inspect
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from supervisor._config.approval import APPROVAL_KEYS, read_approval, with_approvals_read
from supervisor._config.imports import import_callable, import_object
from supervisor._config.tables import Table, beside, check_keys, key, suggest, under
from supervisor.errors import ConfigError
from supervisor.tools import MCP, Tool, workspace
from supervisor.tools._delegate import Delegable
from supervisor.tools._tool import as_tool
from supervisor.tools._toolbox import with_checked_settings

TOOL_KEYS = ("poll", "idempotent", "timeout_seconds", "max_result_chars", *APPROVAL_KEYS)
"""Changes one tool's settings, for every agent that lists it. `NAME` is the name that the model sees.

A key that is left out keeps the value that the tool was given in Python. For an MCP server's tool, only
`approval` and `approval_seconds` apply.
"""


def import_tool(reference: str, folder: Path, where: str) -> Tool[..., Any]:
    found = import_object(reference, folder, where)
    given = found if isinstance(found, Delegable) else import_callable(reference, folder, where)
    try:
        return as_tool(given)
    except ConfigError as error:
        raise ConfigError(f"{where}: {reference!r}: {error}") from None


def adjusted(tool: Tool[..., Any], settings: dict[str, Table], folder: Path) -> Tool[..., Any]:
    where = key("tools", tool.name)
    changes = dict(settings.get(tool.name, {}))
    if "approval" in changes:
        changes["approval"] = read_approval(changes["approval"], folder, f"{where}.approval")
        if changes["approval"] is False:
            changes.setdefault("approval_seconds", None)
    with under(where):
        return with_checked_settings(tool, changes)


def read_workspace(given: str | Table | None, folder: Path, where: str) -> tuple[Path, list[Tool[..., Any]]]:
    """Return an agent's folder and the tools that work in it. Without a `workspace`, that is the config's."""
    if given is None:
        return folder, []
    table = {"folder": given} if isinstance(given, str) else given
    check_keys(table, inspect.signature(workspace).parameters, where)
    place = where if isinstance(given, str) else key(where, "folder")
    if "folder" not in table:
        raise ConfigError(f'{place}: missing; add it, as in folder = "."')
    root = beside(folder, table["folder"], place, existing=True)
    table = with_approvals_read(table, folder, where)
    with under(where):
        return root, workspace(**table | {"folder": root})


def read_servers(tables: dict[str, Table], folder: Path) -> dict[str, MCP]:
    servers = {}
    for name, table in tables.items():
        where = key("mcp", name)
        check_keys(table, inspect.signature(MCP).parameters, where)
        arguments: Table = {"name": name, **with_approvals_read(table, folder, where)}
        if "command" in table:
            arguments["cwd"] = beside(folder, table.get("cwd", "."), key(where, "cwd"), existing=True)
        with under(where):
            servers[name] = MCP(**arguments)
    return servers


def check_tools(names: Iterable[str], known: Collection[str], where: str) -> None:
    for name in names:
        if name not in known:
            raise ConfigError(f"{where}: no agent has a tool named {name!r}; {suggest(name, known)}")
