"""The `[agents.NAME]` tables."""

from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct

from supervisor._agents.agent import Agent
from supervisor._agents.lifecycle import Restart
from supervisor._config.approval import adjust_served
from supervisor._config.checklist import read_checklist
from supervisor._config.delegation import build_order
from supervisor._config.imports import import_callable
from supervisor._config.output import read_output
from supervisor._config.stop import read_stop
from supervisor._config.tables import Table, check_defined, check_keys, key, read_struct, under
from supervisor._config.tools import TOOL_KEYS, adjusted, check_tools, import_tool, read_workspace
from supervisor._wire.options import reserved
from supervisor.errors import ConfigError
from supervisor.policy import Policy, Preset
from supervisor.policy._section import merged
from supervisor.tools import MCP, Tool
from supervisor.tools._toolbox import ToolEntry

_RESTART_KEYS = ("restart", "max_restarts", "restart_seconds")


class AgentEntry(Struct, frozen=True):
    agent: Agent
    task: str | None
    is_launched: bool = True
    """False for an agent that is another's tool and has no task, so that it runs only when it is called."""


class AgentTable(Struct, kw_only=True):
    """An agent. `supervisor run` starts each one, except those that are another's tool and have no `task`."""

    provider: str | None = None
    """The name of its provider. It is required unless the agent has `main`."""
    task: str | None = None
    """The first user message. It is required unless the agent has `main` or is another agent's tool."""
    instructions: str | None = None
    """The system prompt."""
    description: str | None = None
    """What a model is told about this agent when it is a tool."""
    tools: tuple[str, ...] = ()
    """Its tools, each as `"module:function"`. An entry may also name an `Agent` object."""
    agents: tuple[str, ...] = ()
    """The names of the agents that it may call as tools. They may not form a circle."""
    workspace: str | Table | None = None
    """A folder in which it gets the built-in coding tools, or a table of `folder` and their settings."""
    mcp: tuple[str, ...] = ()
    """The names of the `[mcp.NAME]` servers whose tools it gets."""
    output_schema: str | Table | None = None
    """A JSON schema that its answer must fit, as a table or as the path of a JSON file."""
    output_type: str | None = None
    """The type of its answer, as `"module:Class"`: a dataclass, a msgspec struct, a TypedDict or a Pydantic
    model. Give this or `output_schema`.
    """
    main: str | None = None
    """Your own async function to run in place of the built-in loop, as `"module:function"`."""
    detectors: tuple[str, ...] = ()
    """Your own detectors, each as `"module:function"`."""
    preset: Preset | None = None
    """Replaces the preset of its policy."""
    options: Table = {}
    """Request fields, such as `temperature`, which override those of whichever provider answers."""
    policy: Table = {}
    """Its changes to `[policy]`. Tables merge at every depth, and any other value replaces the one there."""
    stop: Table | None = None
    """Its limits, with the keys of `[stop]`. They replace that table."""
    checklist: tuple[Annotated[Any, Meta(title="table")], ...] = ()
    """The checks that must pass before its answer counts."""
    restart: Restart | None = None
    """Whether it starts again: never if `temporary`, after a failure if `transient`, and also after it
    completes if `permanent`.
    """
    max_restarts: int | None = None
    """How many restarts it may have within `restart_seconds` before it fails."""
    restart_seconds: float | None = None
    """The period over which restarts are counted."""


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
    built: dict[str, Agent] = {}
    known: dict[str, None] = {}
    for name in build_order({name: agent.agents for name, agent in agents.items()}):
        agent, where = agents[name], key("agents", name)
        workplace, own_tools = read_workspace(agent.workspace, folder, f"{where}.workspace")
        own_tools += (import_tool(reference, folder, f"{where}.tools") for reference in agent.tools)
        _add_specialists(own_tools, [built[other] for other in agent.agents], f"{where}.agents")
        known |= dict.fromkeys(tool.name for tool in own_tools)
        equipment: list[ToolEntry] = [adjusted(tool, tools, folder) for tool in own_tools]
        equipment += (servers[server] for server in agent.mcp)
        built[name] = _build(name, agent, equipment, policies.get(name), folder, workplace)

    in_use = {server: servers[server] for agent in agents.values() for server in agent.mcp}
    equipped = [
        agent for agent in agents.values() if agent.tools or agent.agents or agent.workspace or agent.mcp
    ]
    common = [server for server in in_use if all(server in agent.mcp for agent in equipped)]
    for name, settings in tools.items():
        adjust_served(name, settings, in_use, known, common, folder)
    # A custom agent's children may have other tools, and a server's are not known until it starts.
    if not any(agent.main or agent.mcp for agent in agents.values()):
        if not serves:
            _check_policy_tools(policy, known, "policy")
        for name, agent in agents.items():
            _check_policy_tools(agent.policy, known, f"{key('agents', name)}.policy")
    tasks = launched_tasks(agents)
    return tuple(AgentEntry(built[name], tasks.get(name), is_launched=name in tasks) for name in agents)


def read_agent_tables(
    tables: dict[str, Table], providers: dict[str, Table], servers: Collection[str]
) -> dict[str, AgentTable]:
    """Check each agent's table, without importing any of the code that it names."""
    if not tables:
        raise ConfigError("agents: there are none; add an [agents.NAME] table with a provider and a task")
    agents = {name: read_struct(table, AgentTable, key("agents", name)) for name, table in tables.items()}
    for name, agent in agents.items():
        _check_table(agent, providers, servers, key("agents", name))
        _check_specialists(agent, agents, key("agents", name))
    build_order({name: agent.agents for name, agent in agents.items()})
    for name, task in launched_tasks(agents).items():
        if agents[name].main is None and not (task or "").strip():
            fix = 'add task = "what the agent should do"'
            if task is None and len(agents) > 1:
                fix += ", or list it in another agent's agents"
            raise ConfigError(f"{key('agents', name)}.task: missing or empty; {fix}")
    return agents


def launched_tasks(agents: dict[str, AgentTable]) -> dict[str, str | None]:
    """The task of each agent that starts by itself."""
    called = {other for agent in agents.values() for other in agent.agents}
    return {
        name: agent.task for name, agent in agents.items() if agent.task is not None or name not in called
    }


def _check_table(agent: AgentTable, providers: Collection[str], servers: Collection[str], where: str) -> None:
    if agent.provider is not None:
        check_defined([agent.provider], providers, "providers", f"{where}.provider")
    elif agent.main is None:
        raise ConfigError(f"{where}.provider: missing; add it, with the name of a [providers.NAME] table")
    if option := reserved(agent.options):
        raise ConfigError(f"{where}.options.{option}: the supervisor sets this field; remove it")
    check_defined(agent.mcp, servers, "mcp", f"{where}.mcp")
    for setting, names in (("mcp", agent.mcp), ("agents", agent.agents)):
        if twice := [name for name, times in Counter(names).items() if times > 1]:
            raise ConfigError(f"{where}.{setting}: {twice[0]!r} is listed twice; remove one")


def _check_specialists(agent: AgentTable, agents: dict[str, AgentTable], where: str) -> None:
    check_defined(agent.agents, agents, "agents", f"{where}.agents")
    for name in agent.tools:
        if name in agents and ":" not in name:
            raise ConfigError(f"{where}.tools: {name!r} is an agent; move it to agents = [{name!r}]")
    for name in agent.agents:
        if agents[name].restart == "permanent":
            raise ConfigError(
                f"{where}.agents: {name!r} is permanent, so a call to it would never return; "
                'give it restart = "transient"'
            )


def _add_specialists(tools: list[Tool[..., Any]], specialists: list[Agent], where: str) -> None:
    for specialist in specialists:
        tool: Tool[..., Any] = Tool(specialist)
        if any(other.name == tool.name for other in tools):
            raise ConfigError(
                f"{where}: {specialist.name!r} would be a second tool named {tool.name!r}; rename that agent"
            )
        tools.append(tool)


def _check_policy_tools(policy: Table, known: Collection[str], where: str) -> None:
    for setting in ("poll_tools", "tools"):
        check_tools(policy.get("signature", {}).get(setting, ()), known, f"{where}.signature.{setting}")


def _build(
    name: str,
    table: AgentTable,
    tools: list[ToolEntry],
    policy: Policy | None,
    folder: Path,
    workplace: Path,
) -> Agent:
    where = key("agents", name)
    main = None if table.main is None else import_callable(table.main, folder, f"{where}.main")
    detectors = [import_callable(one, folder, f"{where}.detectors") for one in table.detectors]
    stop = read_stop(table.stop, folder, f"{where}.stop")
    checklist = read_checklist(table.checklist, folder, workplace, f"{where}.checklist")
    output = read_output(table.output_schema, table.output_type, folder, where)
    restarts = {setting: getattr(table, setting) for setting in _RESTART_KEYS}
    with under(where):
        return Agent(
            name,
            provider=table.provider,
            instructions=table.instructions,
            description=table.description,
            tools=tools,
            output_type=output,
            main=main,
            preset=table.preset,
            policy=policy,
            options=table.options,
            detectors=detectors,
            stop=stop,
            checklist=checklist,
            **{setting: value for setting, value in restarts.items() if value is not None},
        )
