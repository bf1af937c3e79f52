"""The `[gateway]` table."""

from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta
from msgspec.structs import asdict

from supervisor._config.providers import ProviderEntry
from supervisor._config.tables import Table, check_defined, read_struct
from supervisor._config.tokens import Holder, TokenSettings, check_caps, read_tokens
from supervisor._wire.registry import API_KINDS, APIS, DEFAULT_API
from supervisor.errors import ConfigError
from supervisor.providers._endpoint import NO_KEY
from supervisor.providers._kinds import HTTP_KINDS


class GatewayTable(TokenSettings, frozen=True, kw_only=True):
    """The settings of `supervisor serve`."""

    host: str = "127.0.0.1"
    """The address to listen on. Any but loopback needs a token."""
    port: Annotated[int, Meta(ge=0, le=65535)] = 8787
    """The port to listen on. 0 picks a free one."""
    aliases: dict[str, str] = {}
    """Replaces a request's model name with the name of a provider, or of another model."""
    allowed_hosts: tuple[str, ...] = ()
    """The `Host` names to accept besides loopback's. With a token and no list, any is accepted."""
    run_headers: tuple[str, ...] = (
        "X-Supervisor-Run",
        "X-Claude-Code-Session-Id",
        "thread-id",
        "session-id",
        "session_id",
        "conversation_id",
        "x-session-affinity",
        "x-opencode-session",
    )
    """The first of these headers that a request has names its run."""
    agent_headers: tuple[str, ...] = ("X-Supervisor-Agent", "X-Claude-Code-Agent-Id", "x-openai-subagent")
    """Headers that name a child agent. The value is added to the run's name."""
    max_connections: Annotated[int, Meta(ge=1)] = 8192
    """The most open connections. Past it, requests get 503."""
    keep_alive_seconds: Annotated[float, Meta(gt=0, le=3600)] = 5.0
    """The longest silence in a stream that an upstream has accepted, before a keep-alive is sent."""
    default: str | None = None
    """The provider for a request whose model names none. The default is the first that is no one's fallback.
    """
    upstream: str | None = None
    """A base URL to use as the default provider. Each client is passed through in its own API."""
    upstream_kind: Literal[*API_KINDS] | None = None  # type: ignore[valid-type]
    """The API to translate every request to, if the upstream speaks only one."""
    fallbacks: tuple[str, ...] = ()
    """The names of the providers that take over from the upstream, in order."""
    pass_unrecorded: bool = False
    """Whether to go on answering requests while the journal cannot be written."""


class GatewayConfig(GatewayTable, frozen=True, kw_only=True):
    """`defaults` has the default provider for each API, and `named` those that a `model` can pick."""

    defaults: dict[str, str]
    named: tuple[str, ...]
    tokens: dict[str, Holder] = {}
    """With none, the server is open to whoever can reach it."""

    def __repr__(self) -> str:
        return f"GatewayConfig(host={self.host!r}, port={self.port})"


def read_gateway(
    table: Table,
    providers: dict[str, ProviderEntry],
    *,
    may_only_show: bool = False,
    folder: Path | None = None,
) -> GatewayConfig:
    """Adds the providers for an `upstream` to `providers`. One that `may_only_show` a journal needs none.

    Files of tokens are found from `folder`.
    """
    given, named = read_struct(table, GatewayTable, "gateway"), tuple(providers)
    check_defined([] if given.default is None else [given.default], named, "providers", "gateway.default")
    check_defined(given.fallbacks, named, "providers", "gateway.fallbacks")
    if given.upstream is not None:
        if given.default is not None:
            raise ConfigError("gateway.default: the upstream is the default; remove one of the two")
        defaults = _add_upstream(given, providers)
    elif given.fallbacks or given.upstream_kind:
        raise ConfigError("gateway.upstream: missing; fallbacks and upstream_kind describe it")
    elif may_only_show and not providers:
        defaults = {}
    elif not providers:
        raise ConfigError("providers: there are none; add a [providers.NAME] table, or give an upstream")
    else:
        fallbacks = {name for entry in providers.values() for name in entry.fallbacks}
        defaults = dict.fromkeys(APIS, given.default or next(n for n in providers if n not in fallbacks))
    settings: Table = asdict(given) | {"allowed_hosts": tuple(host.lower() for host in given.allowed_hosts)}
    check_caps(given.keys, providers)
    return GatewayConfig(**settings, defaults=defaults, named=named, tokens=read_tokens(given, folder))


def _add_upstream(given: GatewayTable, providers: dict[str, ProviderEntry]) -> dict[str, str]:
    """Add a provider for each API, so that no request is translated. Return their names, by API."""
    if "upstream" in providers:
        raise ConfigError("providers.upstream: the gateway's upstream has this name; choose another")
    names: dict[str, str] = {}
    for kind in [given.upstream_kind] if given.upstream_kind else API_KINDS:
        name = "upstream" if given.upstream_kind or kind == DEFAULT_API.name else f"upstream-{kind}"
        while name in providers:  # A config may be older than this kind.
            name += "_"
        names[kind] = name
        try:
            provider = HTTP_KINDS[kind](
                "any",
                base_url=given.upstream,
                api_key=NO_KEY,
                stall_seconds=600,
                max_concurrency=given.max_connections,
            )
        except ConfigError as error:
            raise ConfigError(str(error).replace("base_url", "upstream")) from None
        providers[name] = ProviderEntry(
            provider, given.fallbacks, (kind, given.upstream, given.max_connections)
        )
    return {name: names.get(api.kind, "upstream") for name, api in APIS.items()}
