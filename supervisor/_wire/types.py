"""A request and its stream, in the form that every API is translated to and from."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from msgspec import Struct

from supervisor._wire.transport import Transport
from supervisor.messages import Channel, Message, ToolSchema, Usage

Json = dict[str, Any]
SseEvent = tuple[bytes, bytes]
"""A server-sent event's name, which may be empty, and its data."""


class ApiError(Exception):
    """An error that the gateway answers a request with. `code` names it in the response's body."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code


class BadRequest(ApiError):
    """A client's request cannot be served. The text names the field."""

    def __init__(self, message: str) -> None:
        super().__init__(400, "invalid_request", message)


class Tap(Protocol):
    """Receives an upstream's response as it was sent, so that the gateway can pass it on."""

    def opened(self, status: int, headers: Mapping[str, str]) -> None: ...

    def event(self, event: SseEvent, chunks: Sequence["Chunk"], finished: bool) -> None:
        """`chunks` are what it was decoded to, and `finished` says that the finish reason has come."""

    def whole(self, body: bytes) -> None:
        """The body of an error, or of a reply that was not streamed."""


class ProxyOptions(Struct, frozen=True):
    """What a gateway adds to a request. A `body` is sent as it is, and `api` names the route's API."""

    body: Json | None = None
    tap: Tap | None = None
    headers: Mapping[str, str] = {}
    query: str = ""
    key: str = ""
    """The client's key, if this is the provider that it was meant for."""
    own_path: bool = False
    """Whether that provider also speaks its API, and so gets the version and project in its path."""
    transport: Transport | None = None
    """The client's own way to that provider."""
    api: str | None = None

    def __repr__(self) -> str:
        return "ProxyOptions(...)"


class Prefill(Struct, frozen=True):
    """The start of a reply, for the model to go on from.

    `tokens` count against the request's limit, and `fields` are what the server needs in the body.
    """

    message: Message
    tokens: int = 0
    fields: Json = {}


class Request(Struct, frozen=True):
    """`options` are final: they already hold the provider's own, and its retry options after an abort."""

    messages: tuple[Message, ...]
    tools: tuple[ToolSchema, ...] = ()
    options: dict[str, Any] = {}
    _proxy: ProxyOptions | None = None
    _prefill: Prefill | None = None
    _optional: frozenset[str] = frozenset()
    """The options that were chosen for another model. Those that only tune it may be left out."""


class Delta(Struct, frozen=True):
    """New content. `index` tells parallel calls' arguments apart.

    Empty `text` shows that the model is at work, as a signature does. Keep-alives yield nothing.
    """

    text: str
    channel: Channel = "text"
    index: int = 0


class Done(Struct, frozen=True):
    """The whole reply, whose text and reasoning are the deltas joined.

    `finish` is `stop`, `length`, `tool_calls`, `refusal`, `repetition`, or the provider's own word.
    """

    message: Message
    finish: str = "stop"
    usage: Usage | None = None


Chunk = Delta | Done
"""What a provider's stream yields."""
