"""The `[agents.NAME]` tables."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from msgspec import Struct

from supervisor._agents.agent import Agent
from supervisor._agents.restarts import Restart
from supervisor._config.checklist import read_checklist
from supervisor._config.imports import import_callable
from supervisor._config.providers import check_provider
from supervisor._config.stop import read_stop
from supervisor._config.tables import Table, check_keys, key, read_struct, under
from supervisor._config.tools import (
    TOOL_KEYS,
    adjusted,
    check_servers,
    check_tools,
    import_tool,
    read_workspace,
)
from supervisor._wire.options import reserved
from supervisor.errors import ConfigError
from supervisor.policy import Policy, Preset
from supervisor.policy._section import merged
from supervisor.tools import MCP, Tool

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


class _AgentTools(Struct, frozen=True):
    tools: list[Tool[..., Any]]
    servers: list[MCP]
    workplace: Path


def read_agents(
    tables: dict[str, Table],
    providers: dict[str, Table],
    policy: Table,
    tools: dict[str, Table],
    servers: dict[str, MCP],
    folder: Path,
) -> tuple[AgentEntry, ...]:
    for name, settings in tools.items():
        check_keys(settings, TOOL_KEYS, key("tools", name))
    # Every agent's table is checked before any of the user's code is imported.
    agents = _read_tables(tables, providers, servers)
    policies = {
        name: read_struct(merged(policy, agent.policy), Policy, f"{key('agents', name)}.policy")
        for name, agent in agents.items()
        if agent.policy
    }
    equipment = {
        name: _equip(agent, tools, servers, folder, key("agents", name)) for name, agent in agents.items()
    }

    known = {tool.name: None for each in equipment.values() for tool in each.tools}
    for name in tools:
        check_tools([name], known, key("tools", name), _MCP_SETTINGS if servers else "")
    # A custom agent's children may have other tools, and a server's are not known until it starts.
    if not any(agent.main or agent.mcp for agent in agents.values()):
        _check_policy_tools(policy, known, "policy")
        for name, agent in agents.items():
            _check_policy_tools(agent.policy, known, f"{key('agents', name)}.policy")
    return tuple(
        _build(name, agent, equipment[name], policies.get(name), folder) for name, agent in agents.items()
    )


def read_tasks(
    tables: dict[str, Table], providers: dict[str, Table], servers: Collection[str]
) -> dict[str, str | None]:
    return {name: agent.task for name, agent in _read_tables(tables, providers, servers).items()}


def _read_tables(
    tables: dict[str, Table], providers: dict[str, Table], servers: Collection[str]
) -> dict[str, _AgentTable]:
    if not tables:
        raise ConfigError("agents: there are none; add an [agents.NAME] table with a provider and a task")
    return {
        name: _read_table(table, providers, servers, key("agents", name)) for name, table in tables.items()
    }


def _read_table(
    table: Table, providers: dict[str, Table], servers: Collection[str], where: str
) -> _AgentTable:
    agent = read_struct(table, _AgentTable, where)
    if agent.provider is not None:
        check_provider(agent.provider, providers, f"{where}.provider")
    elif agent.main is None:
        raise ConfigError(f"{where}.provider: missing; add it, with the name of a [providers.NAME] table")
    if agent.main is None and not (agent.task or "").strip():
        raise ConfigError(f'{where}.task: missing or empty; add task = "what the agent should do"')
    if option := reserved(agent.options):
        raise ConfigError(f"{where}.options.{option}: the supervisor sets this field; remove it")
    check_servers(agent.mcp, servers, f"{where}.mcp")
    return agent


def _equip(
    table: _AgentTable, settings: dict[str, Table], servers: dict[str, MCP], folder: Path, where: str
) -> _AgentTools:
    workplace = folder
    tools: list[Tool[..., Any]] = []
    if table.workspace is not None:
        workplace, tools = read_workspace(table.workspace, folder, f"{where}.workspace")
    tools += (import_tool(reference, folder, f"{where}.tools") for reference in table.tools)
    return _AgentTools(
        [adjusted(tool, settings) for tool in tools], [servers[n] for n in table.mcp], workplace
    )


def _check_policy_tools(policy: Table, known: Collection[str], where: str) -> None:
    for setting in ("poll_tools", "tools"):
        check_tools(policy.get("signature", {}).get(setting, ()), known, f"{where}.signature.{setting}")


def _build(
    name: str, table: _AgentTable, equipment: _AgentTools, policy: Policy | None, folder: Path
) -> AgentEntry:
    where = key("agents", name)
    main = None if table.main is None else import_callable(table.main, folder, f"{where}.main")
    detectors = [import_callable(one, folder, f"{where}.detectors") for one in table.detectors]
    stop = read_stop(table.stop, folder, f"{where}.stop")
    checklist = read_checklist(table.checklist, folder, equipment.workplace, f"{where}.checklist")
    restarts = {
        setting: getattr(table, setting) for setting in ("restart", "max_restarts", "restart_seconds")
    }
    with under(where):
        agent = Agent(
            name,
            provider=table.provider,
            instructions=table.instructions,
            tools=[*equipment.tools, *equipment.servers],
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
