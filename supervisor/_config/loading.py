"""A whole config file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import replace

from supervisor._agents.delegation import specialists
from supervisor._config.agents import AgentEntry, launched_tasks, read_agent_tables, read_agents
from supervisor._config.gateway import GatewayConfig, GatewayTable, read_gateway
from supervisor._config.journal import NO_JOURNAL, read_journal, read_retain
from supervisor._config.otel import OtelConfig, read_otel
from supervisor._config.providers import ProviderEntry, read_providers
from supervisor._config.reading import read_tables
from supervisor._config.stop import check_prices, read_stop
from supervisor._config.tables import AT_THE_TOP, Table, key, read_struct, read_value
from supervisor._config.temporal import TemporalConfig, read_temporal
from supervisor._config.tools import read_servers
from supervisor._config.webhooks import read_webhooks
from supervisor._journal.location import Location, is_url
from supervisor._telemetry.webhook import Webhook
from supervisor.errors import ConfigError
from supervisor.policy import Policy
from supervisor.policy._policy import with_polls
from supervisor.stop import Condition


class Config(Struct, frozen=True):
    providers: dict[str, ProviderEntry]
    agents: tuple[AgentEntry, ...]
    policy: Policy
    stop: Condition | None
    journal: Location | None
    shutdown_seconds: float
    webhooks: tuple[Webhook, ...] = ()
    otel: OtelConfig | None = None
    temporal: TemporalConfig | None = None
    retain: float | None = None
    """The seconds for which a run that has ended is kept, or None for ever."""
    transcripts: bool = True
    is_journal_temporary: bool = False
    """Whether the user asked for none, so that any which a command makes for itself ends with it."""


class Submission(Struct, frozen=True):
    """What `supervisor submit` needs of a config. `tasks` has the task of each agent that is launched."""

    journal: Location
    temporal: TemporalConfig
    tasks: dict[str, str | None]


class ConfigFile(Struct):
    """These keys go at the top of the file, above the first table."""

    providers: Table = {}
    """The models to use: one `[providers.NAME]` table for each."""
    agents: Table = {}
    """The agents to run: one `[agents.NAME]` table for each."""
    tools: Table = {}
    """Changes to the settings of tools: one `[tools.NAME]` table for each."""
    mcp: Table = {}
    """MCP servers: one `[mcp.NAME]` table for each."""
    policy: Table = {}
    """What counts as a loop, and what is done about one."""
    gateway: Table = {}
    """The settings of `supervisor serve`."""
    webhooks: Annotated[Any, Meta(title="array of tables")] = []
    """Where to send interventions and other events: one `[[webhooks]]` table for each address."""
    otel: Table | None = None
    """Turns on OpenTelemetry tracing."""
    temporal: Table | None = None
    """The Temporal server of a fleet."""
    stop: Table | None = None
    """The limits of each run whose agent has none of its own."""
    journal: str | bool = True
    """The SQLite file where runs are stored, in a writable folder, or a `postgresql://` URL. `true` means
    `runs.db`. `false` keeps no journal, so nothing can be resumed.
    """
    retain: Annotated[Any, Meta(title="string")] = None
    """An age, such as `"30d"`, after which runs that have ended are deleted. Without it, all are kept."""
    transcripts: bool = True
    """With `false`, the journal stores no text of users, models or tools. The config can then have no agents.
    """
    shutdown_seconds: Annotated[float, Meta(ge=0, le=86400)] = 10.0
    """How long tool calls, agents and requests have to finish after SIGTERM."""


def load_config(path: str | os.PathLike[str]) -> Config:
    """Read a config and import the code that it names, or raise `ConfigError("file: key: cause; fix")`."""
    with naming(path):
        file, folder = read_config_file(path)
        read_struct(file.gateway, GatewayTable, "gateway")
        policy = read_struct(file.policy, Policy, "policy")
        return _config(file, folder, read_providers(file.providers, folder), policy, agents=True)


def load_gateway(path: str | None, flags: Table, journal: str | None) -> tuple[Config, GatewayConfig]:
    """Read a config that need have no agents. `flags` and `journal` override the file."""
    with naming(path):
        file, folder = read_config_file(path)
        providers = read_providers(file.providers, folder)
        gateway = read_gateway(
            file.gateway | flags, providers, may_only_show=journal is not None, folder=folder
        )
        config = _config(
            file, folder, providers, _policy_with_polls(file), agents=bool(file.agents), serves=True
        )
        for name in providers:
            check_prices(config.stop, name, providers, "stop")
        if journal is not None:
            config = replace(config, journal=read_journal(journal, Path.cwd()), is_journal_temporary=False)
        return config, gateway


def load_submission(path: str) -> Submission:
    """Read only what `submit` needs, so that no code is imported and no provider's key is needed."""
    with naming(path):
        file, folder = read_config_file(path)
        journal, temporal = fleet_of(read_journal(file.journal, folder), read_temporal(file.temporal, folder))
        agents = read_agent_tables(file.agents, file.providers, file.mcp)
        return Submission(journal, temporal, launched_tasks(agents))


def fleet_of(journal: Location | None, temporal: TemporalConfig | None) -> tuple[Location, TemporalConfig]:
    if temporal is None:
        raise ConfigError('temporal: missing; add a [temporal] table, with address = "host:port"')
    if journal is None:
        raise ConfigError("journal: it is false, but a fleet keeps its runs there; give a postgresql:// URL")
    if not is_url(journal):
        raise ConfigError("journal: it is a file, which a fleet cannot share; give a postgresql:// URL")
    return journal, temporal


def load_policy(path: str | os.PathLike[str]) -> Policy:
    """Read only a config's `[policy]` and its polls, so that no code is imported and no key is needed."""
    with naming(path):
        return _policy_with_polls(read_config_file(path)[0])


def load_journal(path: str | os.PathLike[str], default: str | bool = True) -> Location:
    """Read only where a config keeps its journal, so that no code is imported and no key is needed."""
    with naming(path):
        given = read_value(read_tables(Path(path)).get("journal", default), str | bool, "journal")
        if (journal := read_journal(given, Path(path).absolute().parent)) is None:
            raise ConfigError(NO_JOURNAL)
        return journal


def keeps_transcripts(path: str | os.PathLike[str]) -> bool:
    with naming(path):
        return read_config_file(path)[0].transcripts


def load_webhooks(path: str | os.PathLike[str]) -> tuple[Webhook, ...]:
    """Read only a config's webhooks, so that no code is imported and no provider's key is needed."""
    with naming(path):
        return read_webhooks(read_config_file(path)[0].webhooks)


@contextmanager
def naming(path: str | os.PathLike[str] | None) -> Iterator[None]:
    """Put the file's path before any `ConfigError`. Without a file, name the command-line flag instead."""
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}" if path else str(error).replace("gateway.", "--", 1)) from None


def read_config_file(path: str | os.PathLike[str] | None) -> tuple[ConfigFile, Path]:
    """Divide a config into its tables, unread. Also return the folder that its paths start from."""
    tables = {} if path is None else read_tables(Path(path))
    if isinstance(tables.get("journal"), dict):
        raise ConfigError(f"journal: not a table; put journal, retain and transcripts {AT_THE_TOP}")
    file = read_struct(tables, ConfigFile, "")
    for section in ("providers", "agents", "tools", "mcp"):
        for name, table in getattr(file, section).items():
            where = key(section, name)
            if not isinstance(table, dict):
                raise ConfigError(f"{where}: not a table; put it under a [{section}.NAME] heading")
            if not name.strip():
                raise ConfigError(f"{where}: the name is empty; write [{section}.NAME]")
    return file, Path(path).absolute().parent if path else Path.cwd()


def _policy_with_polls(file: ConfigFile) -> Policy:
    polls = [name for name, table in file.tools.items() if table.get("poll") is True]
    return with_polls(read_struct(file.policy, Policy, "policy"), polls)


def _config(
    file: ConfigFile,
    folder: Path,
    providers: dict[str, ProviderEntry],
    policy: Policy,
    *,
    agents: bool,
    serves: bool = False,
) -> Config:
    """One that `serves` has a policy for its clients' tools too."""
    if not file.transcripts and (file.agents or file.temporal is not None):
        raise ConfigError(
            "transcripts: it is false, but a launched agent is resumed from its transcript; "
            "give the agents a config of their own, or remove that line"
        )
    stop = read_stop(file.stop, folder, "stop")
    return Config(
        providers=providers,
        policy=policy,
        stop=stop,
        journal=read_journal(file.journal, folder),
        temporal=read_temporal(file.temporal, folder),
        agents=_read_agents(file, providers, stop, folder, serves) if agents else (),
        shutdown_seconds=file.shutdown_seconds,
        webhooks=read_webhooks(file.webhooks),
        otel=read_otel(file.otel),
        retain=read_retain(file.retain),
        transcripts=file.transcripts,
        is_journal_temporary=file.journal is False,
    )


def _read_agents(
    file: ConfigFile, providers: dict[str, ProviderEntry], stop: Condition | None, folder: Path, serves: bool
) -> tuple[AgentEntry, ...]:
    servers = read_servers(file.mcp, folder)
    agents = read_agents(file.agents, file.providers, file.policy, file.tools, servers, folder, serves=serves)
    for agent in (entry.agent for entry in agents):
        where = "stop" if agent.stop is None else f"{key('agents', agent.name)}.stop"
        for spender in (agent, *specialists(agent)):
            if spender.provider in providers:  # A specialist from a module may name any.
                check_prices(stop if agent.stop is None else agent.stop, spender.provider, providers, where)
    return agents
