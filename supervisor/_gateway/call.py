"""One client's request, once it is known where it goes and under what policy."""

from collections.abc import Mapping

from msgspec import Struct

from supervisor._config.tokens import Mode
from supervisor._gateway.client_history import ClientHistory
from supervisor._turn.routing import Endpoint
from supervisor._turn.settings import Settings
from supervisor._turn.spend_cap import Spend
from supervisor._wire.registry import FEATURE_HEADERS
from supervisor._wire.served import Api, Incoming
from supervisor._wire.transport import Transport
from supervisor._wire.types import ProxyOptions, Tap
from supervisor.providers._http import HttpProvider


class Target(Struct, frozen=True):
    """The providers that a request goes to. `model` is the client's choice, if it is not the first's own.

    `takes_key` says that the first provider is the one that the client's key was meant for.
    """

    chain: tuple[Endpoint, ...]
    model: str | None
    takes_key: bool
    has_model: bool = True
    """False if a completion names no model, and no config does, so that the choice is the server's."""

    def speaker(self, api: Api, endpoint: Endpoint | None = None) -> HttpProvider | None:
        """Return the provider, by default the first, if it can be sent a request in this API as it is."""
        endpoint = endpoint or self.chain[0]
        if not isinstance(provider := endpoint.provider, HttpProvider):
            return None
        # The client has chosen the first for this route, whereas a fallback may well lack it.
        may_have_it = api.completes and endpoint is self.chain[0] and provider._has_root(api)
        may_have_it = may_have_it and not provider._api.completing_api
        return provider if provider._api.kind == api.kind or may_have_it else None


class Client(Struct, frozen=True):
    """`headers` are those that may go upstream, and `identity` keeps each credential's state apart."""

    headers: Mapping[str, str]
    query: str
    key: str
    identity: str
    secrets: tuple[str, ...] = ()
    """Every credential that the client sent, to be hidden wherever its run quotes one."""
    transport: Transport | None = None
    """The client's own way to the provider that it meant to ask."""
    user: str | None = None
    """The name of the gateway's key that it sent."""
    spend: Spend | None = None
    """What that user has cost."""
    program: str | None = None
    """What it calls itself, in `X-Supervisor-Agent` or else in `User-Agent`."""
    mode: Mode | None = None
    """The mode that its key sets, which no request can change."""

    def __repr__(self) -> str:
        return "Client(...)"

    def proxy(self, tap: Tap | None = None, *, trusted: bool, native: bool) -> ProxyOptions:
        """Choose what a provider gets of the client's headers, query and key.

        A `trusted` provider is the one that the key was meant for, and a `native` one speaks the same API.
        """
        if not native:
            return ProxyOptions(tap=tap, key=self.key if trusted else "")
        if trusted:
            return ProxyOptions(
                tap=tap,
                headers=self.headers,
                query=self.query,
                key=self.key,
                own_path=True,
                transport=self.transport,
            )
        # Any other header, or the query, may name the client's account or hold its key.
        features = {name: value for name, value in self.headers.items() if name in FEATURE_HEADERS}
        return ProxyOptions(tap=tap, headers=features)


class Inherited(Struct, frozen=True):
    """The earlier response whose `count` items were put before a request's own: its id, and its link."""

    previous: str | None = None
    key: str | None = None
    count: int = 0


class Call(Struct, frozen=True):
    api: Api
    request: Incoming
    history: ClientHistory
    inherited: Inherited
    client: Client
    target: Target
    settings: Settings
    name: str | None
    buffered: bool
