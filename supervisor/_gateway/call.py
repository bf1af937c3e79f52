"""One client's request, once it is known where it goes and under what policy."""

from collections.abc import Mapping

from msgspec import Struct

from supervisor._turn.routing import Endpoint
from supervisor._turn.settings import Settings
from supervisor._wire.anthropic.incoming import Messages
from supervisor._wire.chat.incoming import Chat
from supervisor._wire.responses.incoming import Responses
from supervisor._wire.served import Api, Failure, Incoming
from supervisor._wire.types import ProxyOptions, Tap

APIS: dict[str, Api] = {api.name: api for api in (Chat(), Responses(), Messages())}

CREDENTIALS = ("authorization", "x-api-key", "api-key")
_FEATURES = ("anthropic-version", "anthropic-beta", "openai-beta")


class Refused(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.failure = Failure(status, code, message)


class Target(Struct, frozen=True):
    """`model` is the client's choice, if it is not the first provider's own.

    `takes_key` says that the first provider is the one that the client's key was meant for.
    """

    chain: tuple[Endpoint, ...]
    model: str | None
    takes_key: bool


class Client(Struct, frozen=True):
    """`headers` are those that may go upstream, and `identity` keeps each credential's state apart."""

    headers: Mapping[str, str]
    query: str
    key: str
    identity: str

    def __repr__(self) -> str:
        return "Client(...)"

    def proxy(self, first: bool, takes_key: bool, native: bool, tap: Tap | None = None) -> ProxyOptions:
        key = self.key if first and takes_key else ""
        if not native:
            return ProxyOptions(None, tap, key=key)
        if first and takes_key:
            return ProxyOptions(None, tap, self.headers, self.query, key)
        # Any other header, or the query, may name the client's account or hold its key.
        return ProxyOptions(
            None, tap, {name: self.headers[name] for name in _FEATURES if name in self.headers}
        )


class Call(Struct, frozen=True):
    api: Api
    request: Incoming
    client: Client
    target: Target
    settings: Settings
    name: str | None
    buffered: bool
    size: int

    def proxy(self, first: bool, native: bool, tap: Tap) -> ProxyOptions:
        return self.client.proxy(first, self.target.takes_key, native, tap)
