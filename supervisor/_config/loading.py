"""A whole config file."""

import os
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct

from supervisor._config.agents import AgentEntry, read_agents
from supervisor._config.gateway import GatewayConfig, check_gateway, read_gateway
from supervisor._config.journal import NO_JOURNAL, read_journal
from supervisor._config.otel import OtelConfig, read_otel
from supervisor._config.providers import ProviderEntry, read_providers
from supervisor._config.reading import read_tables
from supervisor._config.stop import check_prices, read_stop
from supervisor._config.tables import Table, key, read_struct, read_value
from supervisor._config.tools import read_servers
from supervisor._config.webhooks import read_webhooks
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
    journal: Path | None
    shutdown_seconds: float
    webhooks: tuple[Webhook, ...] = ()
    otel: OtelConfig | None = None


class _File(Struct):
    providers: Table = {}
    agents: Table = {}
    tools: Table = {}
    mcp: Table = {}
    policy: Table = {}
    gateway: Table = {}
    webhooks: Any = []
    otel: Table | None = None
    stop: Table | None = None
    journal: str | bool = True
    shutdown_seconds: Annotated[float, Meta(ge=0, le=86400)] = 10.0


def load_config(path: str | os.PathLike[str]) -> Config:
    """Read a config and import the code that it names, or raise `ConfigError("file: key: cause; fix")`."""
    try:
        file = read_struct(read_tables(Path(path)), _File, "")
        for section in ("providers", "agents", "tools", "mcp"):
            _check_named_tables(getattr(file, section), section)
        check_gateway(file.gateway)
        folder = Path(path).absolute().parent
        journal = read_journal(file.journal, folder)
        policy = read_struct(file.policy, Policy, "policy")
        providers = read_providers(file.providers, folder)
        stop = read_stop(file.stop, folder, "stop")
        agents = _read_agents(file, providers, stop, folder)
        webhooks, otel = read_webhooks(file.webhooks), read_otel(file.otel)
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None
    return Config(providers, agents, policy, stop, journal, file.shutdown_seconds, webhooks, otel)


def load_gateway(path: str | None, flags: Table, journal: str | None) -> tuple[Config, GatewayConfig]:
    """Read a config that need have no agents. `flags` and `journal` override the file."""
    try:
        file = read_struct(read_tables(Path(path)) if path else {}, _File, "")
        for section in ("providers", "agents", "tools", "mcp"):
            _check_named_tables(getattr(file, section), section)
        folder = Path(path).absolute().parent if path else Path.cwd()
        providers = read_providers(file.providers, folder)
        gateway = read_gateway(file.gateway | flags, providers)
        stop = read_stop(file.stop, folder, "stop")
        for name in providers:
            check_prices(stop, name, providers, "stop")
        polls = [name for name, table in file.tools.items() if table.get("poll") is True]
        policy = with_polls(read_struct(file.policy, Policy, "policy"), polls)
        agents = _read_agents(file, providers, stop, folder) if file.agents else ()
        webhooks, otel = read_webhooks(file.webhooks), read_otel(file.otel)
        location = (
            read_journal(file.journal, folder) if journal is None else read_journal(journal, Path.cwd())
        )
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}" if path else str(error).replace("gateway.", "--", 1)) from None
    return Config(providers, agents, policy, stop, location, file.shutdown_seconds, webhooks, otel), gateway


def load_policy(path: str | os.PathLike[str]) -> Policy:
    """Read only a config's `[policy]` and its polls, so that no code is imported and no key is needed."""
    try:
        file = read_struct(read_tables(Path(path)), _File, "")
        _check_named_tables(file.tools, "tools")
        polls = [name for name, table in file.tools.items() if table.get("poll") is True]
        return with_polls(read_struct(file.policy, Policy, "policy"), polls)
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None


def load_journal(path: str | os.PathLike[str]) -> Path:
    """Read only where a config keeps its journal, so that no code is imported and no key is needed."""
    try:
        given = read_value(read_tables(Path(path)).get("journal", True), str | bool, "journal")
        if (journal := read_journal(given, Path(path).absolute().parent)) is None:
            raise ConfigError(NO_JOURNAL)
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None
    return journal


def _read_agents(
    file: _File, providers: dict[str, ProviderEntry], stop: Condition | None, folder: Path
) -> tuple[AgentEntry, ...]:
    servers = read_servers(file.mcp, folder)
    agents = read_agents(file.agents, file.providers, file.policy, file.tools, servers, folder)
    for agent in (entry.agent for entry in agents):
        if agent.stop is None:
            check_prices(stop, agent.provider, providers, "stop")
        check_prices(agent.stop, agent.provider, providers, f"{key('agents', agent.name)}.stop")
    return agents


def _check_named_tables(tables: Table, section: str) -> None:
    for name, table in tables.items():
        if not isinstance(table, dict):
            raise ConfigError(f"{key(section, name)}: not a table; put it under a [{section}.NAME] heading")
        if not name.strip():
            raise ConfigError(f"{key(section, name)}: the name is empty; write [{section}.NAME]")
