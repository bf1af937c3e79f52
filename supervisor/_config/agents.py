"""The `[agents.NAME]` tables."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from msgspec import Struct

from supervisor._agents.agent import Agent
from supervisor._agents.lifecycle import Restart
from supervisor._config.checklist import read_checklist
from supervisor._config.imports import import_callable
from supervisor._config.stop import read_stop
from supervisor._config.tables import Table, check_defined, check_keys, key, read_struct, under
from supervisor._config.tools import TOOL_KEYS, adjusted, check_tools, import_tool, read_workspace
from supervisor._wire.options import reserved
from supervisor.errors import ConfigError
from supervisor.policy import Policy, Preset
from supervisor.policy._section import merged
from supervisor.tools import MCP
from supervisor.tools._toolbox import ToolEntry

_RESTART_KEYS = ("restart", "max_restarts", "restart_seconds")
_MCP_SETTINGS = " (an MCP server's tools are set in its [mcp.NAME] table)"


class AgentEntry(Struct, frozen=True):
    agent: Agent
    task: str | None


class _AgentTable(Struct, kw_only=True):
    provider: str | None = None
    task: str | None = None
    instructions: str | None = None
    tools: tuple[str, ...] = ()
    workspace: str | Table | None = None
    mcp: tuple[str, ...] = ()
    main: str | None = None
    detectors: tuple[str, ...] = ()
    preset: Preset | None = None
    options: Table = {}
    policy: Table = {}
    stop: Table | None = None
    checklist: tuple[Any, ...] = ()
    restart: Restart | None = None
    max_restarts: int | None = None
    restart_seconds: float | None = None


def read_agents(
    tables: dict[str, Table],
    providers: dict[str, Table],
    policy: Table,
    tools: dict[str, Table],
    servers: dict[str, MCP],
    folder: Path,
    *,
    serves: bool = False,
) -> tuple[AgentEntry, ...]:
    for name, settings in tools.items():
        check_keys(settings, TOOL_KEYS, key("tools", name))
    # Every agent's table is checked before any of the user's code is imported.
    agents = read_agent_tables(tables, providers, servers)
    policies = {
        name: read_struct(merged(policy, agent.policy), Policy, f"{key('agents', name)}.policy")
        for name, agent in agents.items()
        if agent.policy
    }
    entries = []
    known: dict[str, None] = {}
    for name, agent in agents.items():
        where = key("agents", name)
        workplace, own_tools = read_workspace(agent.workspace, folder, f"{where}.workspace")
        own_tools += (import_tool(reference, folder, f"{where}.tools") for reference in agent.tools)
        known |= dict.fromkeys(tool.name for tool in own_tools)
        equipment: list[ToolEntry] = [adjusted(tool, tools) for tool in own_tools]
        equipment += (servers[server] for server in agent.mcp)
        entries.append(_build(name, agent, equipment, policies.get(name), folder, workplace))

    for name in tools:
        check_tools([name], known, key("tools", name), _MCP_SETTINGS if servers else "")
    # A custom agent's children may have other tools, and a server's are not known until it starts.
    if not any(agent.main or agent.mcp for agent in agents.values()):
        if not serves:
            _check_policy_tools(policy, known, "policy")
        for name, agent in agents.items():
            _check_policy_tools(agent.policy, known, f"{key('agents', name)}.policy")
    return tuple(entries)


def read_agent_tables(
    tables: dict[str, Table], providers: dict[str, Table], servers: Collection[str]
) -> dict[str, _AgentTable]:
    """Check each agent's table, without importing any of the code that it names."""
    if not tables:
        raise ConfigError("agents: there are none; add an [agents.NAME] table with a provider and a task")
    return {name: _read_table(name, table, providers, servers) for name, table in tables.items()}


def _read_table(name: str, table: Table, providers: Collection[str], servers: Collection[str]) -> _AgentTable:
    where = key("agents", name)
    agent = read_struct(table, _AgentTable, where)
    if agent.provider is not None:
        check_defined([agent.provider], providers, "providers", f"{where}.provider")
    elif agent.main is None:
        raise ConfigError(f"{where}.provider: missing; add it, with the name of a [providers.NAME] table")
    if agent.main is None and not (agent.task or "").strip():
        raise ConfigError(f'{where}.task: missing or empty; add task = "what the agent should do"')
    if option := reserved(agent.options):
        raise ConfigError(f"{where}.options.{option}: the supervisor sets this field; remove it")
    check_defined(agent.mcp, servers, "mcp", f"{where}.mcp")
    if twice := [server for server in agent.mcp if agent.mcp.count(server) > 1]:
        raise ConfigError(f"{where}.mcp: {twice[0]!r} is listed twice; remove one")
    return agent


def _check_policy_tools(policy: Table, known: Collection[str], where: str) -> None:
    for setting in ("poll_tools", "tools"):
        check_tools(policy.get("signature", {}).get(setting, ()), known, f"{where}.signature.{setting}")


def _build(
    name: str,
    table: _AgentTable,
    tools: list[ToolEntry],
    policy: Policy | None,
    folder: Path,
    workplace: Path,
) -> AgentEntry:
    where = key("agents", name)
    main = None if table.main is None else import_callable(table.main, folder, f"{where}.main")
    detectors = [import_callable(one, folder, f"{where}.detectors") for one in table.detectors]
    stop = read_stop(table.stop, folder, f"{where}.stop")
    checklist = read_checklist(table.checklist, folder, workplace, f"{where}.checklist")
    restarts = {setting: getattr(table, setting) for setting in _RESTART_KEYS}
    with under(where):
        agent = Agent(
            name,
            provider=table.provider,
            instructions=table.instructions,
            tools=tools,
            main=main,
            preset=table.preset,
            policy=policy,
            options=table.options,
            detectors=detectors,
            stop=stop,
            checklist=checklist,
            **{setting: value for setting, value in restarts.items() if value is not None},
        )
    return AgentEntry(agent, table.task)
