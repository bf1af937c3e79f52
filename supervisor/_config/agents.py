"""The `[agents.NAME]`, `[policy]` and `[tools.NAME]` tables."""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from msgspec import Struct

from supervisor._config.imports import import_callable
from supervisor._config.providers import check_provider
from supervisor._config.tables import Table, check_keys, key, read_struct, suggest, under
from supervisor._runtime.agent import Agent
from supervisor._wire.options import reserved
from supervisor.errors import ConfigError
from supervisor.policy import Policy, Preset
from supervisor.policy._section import merged
from supervisor.tools import Tool
from supervisor.tools._tool import as_tool, with_settings

_TOOL_KEYS = ("poll", "idempotent", "timeout_seconds", "max_result_chars")


class AgentEntry(Struct, frozen=True):
    agent: Agent
    task: str | None


class _AgentTable(Struct, kw_only=True):
    provider: str | None = None
    task: str | None = None
    instructions: str | None = None
    tools: tuple[str, ...] = ()
    main: str | None = None
    detectors: tuple[str, ...] = ()
    preset: Preset | None = None
    options: Table = {}
    policy: Table = {}


def read_agents(
    tables: dict[str, Table],
    providers: dict[str, Table],
    policy: Table,
    tools: dict[str, Table],
    folder: Path,
) -> tuple[AgentEntry, ...]:
    if not tables:
        raise ConfigError("agents: there are none; add an [agents.NAME] table with a provider and a task")
    for name, settings in tools.items():
        check_keys(settings, _TOOL_KEYS, key("tools", name))
    # Every table is checked before any of the user's code is imported.
    agents = {name: _read_table(table, providers, key("agents", name)) for name, table in tables.items()}
    policies = {
        name: read_struct(merged(policy, agent.policy), Policy, f"{key('agents', name)}.policy")
        for name, agent in agents.items()
        if agent.policy
    }
    toolsets = {
        name: [_tool(one, tools, folder, key("agents", name)) for one in agent.tools]
        for name, agent in agents.items()
    }

    known = {tool.name: None for toolset in toolsets.values() for tool in toolset}
    for name in tools:
        _check_tools([name], known, key("tools", name))
    if not any(agent.main for agent in agents.values()):  # A custom agent's children may have other tools.
        _check_policy_tools(policy, known, "policy")
        for name, agent in agents.items():
            _check_policy_tools(agent.policy, known, f"{key('agents', name)}.policy")
    return tuple(
        _build(name, agent, toolsets[name], policies.get(name), folder) for name, agent in agents.items()
    )


def _read_table(table: Table, providers: dict[str, Table], where: str) -> _AgentTable:
    agent = read_struct(table, _AgentTable, where)
    if agent.provider is not None:
        check_provider(agent.provider, providers, f"{where}.provider")
    elif agent.main is None:
        raise ConfigError(f"{where}.provider: missing; add it, with the name of a [providers.NAME] table")
    if agent.main is None and not (agent.task or "").strip():
        raise ConfigError(f'{where}.task: missing or empty; add task = "what the agent should do"')
    if option := reserved(agent.options):
        raise ConfigError(f"{where}.options.{option}: the supervisor sets this field; remove it")
    return agent


def _tool(reference: str, settings: dict[str, Table], folder: Path, where: str) -> Tool[..., Any]:
    function = import_callable(reference, folder, f"{where}.tools")
    try:
        tool = as_tool(function)
    except ConfigError as error:
        raise ConfigError(f"{where}.tools: {reference!r}: {error}") from None
    with under(key("tools", tool.name)):
        return with_settings(tool, settings.get(tool.name, {}))


def _check_policy_tools(policy: Table, known: Collection[str], where: str) -> None:
    for setting in ("poll_tools", "tools"):
        _check_tools(policy.get("signature", {}).get(setting, ()), known, f"{where}.signature.{setting}")


def _check_tools(names: Iterable[str], known: Collection[str], where: str) -> None:
    for name in names:
        if name not in known:
            raise ConfigError(f"{where}: no agent has a tool named {name!r}; {suggest(name, known)}")


def _build(
    name: str, table: _AgentTable, tools: list[Tool[..., Any]], policy: Policy | None, folder: Path
) -> AgentEntry:
    where = key("agents", name)
    main = None if table.main is None else import_callable(table.main, folder, f"{where}.main")
    detectors = [import_callable(one, folder, f"{where}.detectors") for one in table.detectors]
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
        )
    return AgentEntry(agent, table.task)
