"""The `approval` keys, whose functions are named as `module:function`."""

import json
from collections.abc import Collection
from pathlib import Path

from supervisor._config.imports import import_callable
from supervisor._config.tables import Table, key, suggest, under
from supervisor.errors import ConfigError
from supervisor.tools import MCP
from supervisor.tools._approval import Approval, check_approval

APPROVAL_KEYS = ("approval", "approval_seconds")


def read_approval(given: object, folder: Path, where: str) -> Approval:
    if isinstance(given, bool):
        return given
    if isinstance(given, str) and ":" in given:
        return import_callable(given, folder, where)
    raise ConfigError(f'{where}: {given!r:.80} is not valid; use true, false or "module:function"')


def with_approvals_read(table: Table, folder: Path, where: str) -> Table:
    """Return the table of a workspace or a server, with the functions that its `approval` names."""
    given, where = table.get("approval", False), f"{where}.approval"
    if isinstance(given, dict):
        read = {name: _read_entry(name, each, folder, where) for name, each in given.items()}
        return table | {"approval": read}
    if not isinstance(given, bool | list):
        raise ConfigError(
            f'{where}: {given!r:.80} is not valid; use true, ["a_tool"] or {{ a_tool = "module:function" }}'
        )
    return table


def adjust_served(
    name: str,
    table: Table,
    servers: dict[str, MCP],
    known: Collection[str],
    common: Collection[str],
    folder: Path,
) -> None:
    """Apply `[tools.NAME]` to each of these servers that turns out to have such a tool.

    `known` names the other tools. If this is none of them, it may be a misspelling, which shows only when a
    server lists its tools. That must come before any call, so the server must be one of the `common` ones,
    which every agent with tools has.
    """
    where = key("tools", name)
    candidates = {title: mcp._server for title, mcp in servers.items() if mcp._server.may_offer(name)}
    owner = None
    if name not in known:
        longest = max((len(server.prefix) for server in candidates.values()), default=0)
        likely = [title for title, server in candidates.items() if len(server.prefix) == longest]
        if len(likely) != 1 or likely[0] not in common or not _is_only_approval(table):
            fix = _fix(name, table, known, servers, likely)
            own = " of its own" if likely else ""
            raise ConfigError(f"{where}: no agent has a tool{own} named {name!r}; {fix}")
        owner = likely[0]
    if not candidates:
        return
    approval = read_approval(table["approval"], folder, f"{where}.approval") if "approval" in table else None
    seconds = table.get("approval_seconds")
    with under(where):
        check_approval(True if approval is None else approval, seconds)
    for title, server in candidates.items():
        server.override(name, approval, seconds, expected=title == owner)


def _read_entry(name: str, given: object, folder: Path, where: str) -> Approval:
    if isinstance(given, dict) and given:
        dotted = key("", f"{name}.{next(iter(given))}")
        raise ConfigError(f"{key(where, name)}: it is a table; put a name with a dot in quotes, as {dotted}")
    return read_approval(given, folder, key(where, name))


def _is_only_approval(table: Table) -> bool:
    return bool(table) and not table.keys() - APPROVAL_KEYS


def _fix(name: str, table: Table, known: Collection[str], servers: dict[str, MCP], likely: list[str]) -> str:
    guess = suggest(name, known)
    if not servers:
        return guess
    if not likely:
        fix = "for an MCP server's tool, add the server's prefix, and list the tool in any `only`"
    else:
        places = " or ".join(f"[{key('mcp', title)}]" for title in likely)
        own = name.removeprefix(servers[likely[0]]._server.prefix)
        approval = table.get("approval")
        setting = f"approval = [{json.dumps(own)}]" if approval is True else "its settings"
        if isinstance(approval, str):
            setting = f"approval = {{ {key('', own)} = {json.dumps(approval)} }}"
        fix = f"if it is an MCP server's tool, put {setting} in {places} instead"
    return f"{guess} Or, {fix}" if guess.endswith("?") else fix
