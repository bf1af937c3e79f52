"""Loading each agent and its tools, and starting the MCP servers. No tool is ever called."""

import os
import shutil
import sys
from functools import partial

from supervisor._agents.agent import Agent
from supervisor._cli.check.checks import Check, Plan, Result, failed, passed, some_of
from supervisor._config.agents import AgentTable, read_agents
from supervisor._config.loading import ConfigFile
from supervisor._config.tables import Table, check_keys, key, read_struct
from supervisor._config.tools import TOOL_KEYS, import_tool, read_servers, read_workspace
from supervisor._views.wording import count
from supervisor.checks import Command
from supervisor.errors import ConfigError, SupervisorError
from supervisor.tools import MCP
from supervisor.tools._toolbox import Toolbox

_CHECKED_APART = ("tools", "workspace", "mcp", "agents", "policy")
_IF_LATE = "see that the server starts by hand, and speaks MCP"
_UNUSED_SERVER = "no agent uses it, so it is never started; list it in an agent's mcp"


def plan_agents(plan: Plan, file: ConfigFile, *, is_policy_valid: bool, serves: bool) -> None:
    """Add a check for each MCP server, tool, workspace and agent."""
    failures = plan.failures
    tables: dict[str, AgentTable] = {}
    for name, table in file.agents.items():
        where = key("agents", name)
        if read := plan.load(where, partial(read_struct, table, AgentTable, where)):
            tables[name] = read
    servers, server_checks = _plan_servers(plan, file, tables)
    for name, table in file.tools.items():
        plan.load(key("tools", name), partial(check_keys, table, TOOL_KEYS, key("tools", name)))
    references = dict.fromkeys(reference for agent in tables.values() for reference in agent.tools)
    # If one is an agent's name, the loader says where that belongs.
    _plan_tools(plan, [reference for reference in references if reference not in file.agents])
    sound = []
    for name, agent in tables.items():
        if agent.workspace is not None:
            _plan_workspace(plan, agent.workspace, f"{key('agents', name)}.workspace")
        is_called = any(name in other.agents for other in tables.values())
        if plan.load(key("agents", name), partial(_read_alone, plan, file, name, is_called=is_called)):
            sound.append(name)

    entries = None
    if sound and is_policy_valid and plan.failures == failures:
        parts = (file.agents, file.providers, file.policy, file.tools, servers, plan.folder)
        entries = plan.load("agents", partial(read_agents, *parts, serves=serves))
    for name in sound if entries is None else ():
        plan.add(Check(key("agents", name), Result("skip", "not tried with its tools until the rest loads")))
    for built in (entry.agent for entry in entries or ()):
        plan.secrets.add(built._toolbox.secrets)
        plan.closers.append(built._toolbox.aclose)
        needs = [server_checks[server] for server in tables[built.name].mcp]
        plan.add(Check(key("agents", built.name), partial(_try_agent, built), needs, _IF_LATE))


def _read_alone(plan: Plan, file: ConfigFile, name: str, *, is_called: bool) -> bool:
    """Load what an agent has of its own, so that a broken tool does not hide its other faults."""
    table = {setting: value for setting, value in file.agents[name].items() if setting not in _CHECKED_APART}
    if is_called:
        table.setdefault("task", "Its caller gives it one.")
    return bool(read_agents({name: table}, file.providers, {}, {}, {}, plan.folder))


def _plan_servers(
    plan: Plan, file: ConfigFile, tables: dict[str, AgentTable]
) -> tuple[dict[str, MCP], dict[str, Check]]:
    """Return the servers that loaded, and the check of each that is started."""
    in_use = {server for agent in tables.values() for server in agent.mcp}
    are_uses_known = len(tables) == len(file.agents)  # A table that is not valid may list any server.
    servers: dict[str, MCP] = {}
    server_checks: dict[str, Check] = {}
    for name, table in file.mcp.items():
        where = key("mcp", name)
        if not (loaded := plan.load(where, partial(read_servers, {name: table}, plan.folder))):
            continue
        servers |= loaded
        if are_uses_known and name not in in_use:
            plan.add(Check(where, Result("warn", _UNUSED_SERVER)))
        else:
            server_checks[name] = _plan_server(plan, where, loaded[name], has_url="url" in table)
    return servers, server_checks


def _plan_server(plan: Plan, subject: str, server: MCP, *, has_url: bool) -> Check:
    toolbox = Toolbox([server])
    fix = "start it, or correct its url and key" if has_url else "run its command by hand to see why"
    plan.secrets.add(toolbox.secrets)
    plan.closers.append(toolbox.aclose)

    async def start() -> Result:
        try:
            await toolbox.prepare()
        except ConfigError:
            raise
        except SupervisorError as error:
            said = " ".join(str(error).split()).rstrip(".")
            return failed(said if "; " in said else f"{said}; {fix}")
        if not (names := [schema.name for schema in toolbox.schemas]):
            return Result("warn", "it answered, but has no tools")
        return passed(f"it answered, and has {count(len(names), 'tool')}: {some_of(names)}")

    return plan.add(Check(subject, start, if_late=_IF_LATE))


def _plan_tools(plan: Plan, references: list[str]) -> None:
    """A module that fails is imported only once, since it would run its code again, or hang again."""
    broken = set()
    for reference in references:
        if (module := reference.partition(":")[0]) in broken:
            plan.add(Check(f"tool {reference}", Result("skip", "its module could not be imported")))
            continue
        _plan_tool(plan, reference)
        if module not in sys.modules:
            broken.add(module)


def _plan_tool(plan: Plan, reference: str) -> None:
    subject = f"tool {reference}"

    def read() -> Toolbox:
        return Toolbox([import_tool(reference, plan.folder, subject)])

    if toolbox := plan.load(subject, read):
        [schema] = toolbox.schemas
        parameters = ", ".join(schema.parameters.get("properties", ()))
        plan.add(Check(subject, passed(f"imported, and the model sees {schema.name}({parameters})")))


def _plan_workspace(plan: Plan, given: str | Table, subject: str) -> None:
    if not (loaded := plan.load(subject, partial(read_workspace, given, plan.folder, subject))):
        return
    folder, tools = loaded
    shown = os.path.normpath(folder)
    if not os.access(folder, os.R_OK | os.X_OK):
        result = failed(f"{shown} cannot be read; change its permissions, or name another folder")
    elif not os.access(folder, os.W_OK):
        result = Result("warn", f"{shown} is not writable, so the agent can change nothing in it")
    else:
        result = passed(f"{shown}, with {some_of([tool.name for tool in tools])}")
    plan.add(Check(subject, result))


async def _try_agent(agent: Agent) -> Result:
    await agent._toolbox.prepare()  # Only now can a server's tool be found to have another's name.
    if missing := _missing_programs(agent):
        return failed(f"its checklist runs {some_of(missing)}, which is not on PATH; install it")
    tools = len(agent._toolbox.schemas)
    return passed(f"its settings are valid, and it has {count(tools, 'tool') if tools else 'no tools'}")


def _missing_programs(agent: Agent) -> list[str]:
    """A program that is given by its path is left out, since the agent may be the one to make it."""
    commands = (item._command for item in agent._checklist._items.values() if isinstance(item, Command))
    programs = dict.fromkeys(words[0] for words in commands if isinstance(words, tuple))
    return [name for name in programs if not os.path.dirname(name) and not shutil.which(name)]
