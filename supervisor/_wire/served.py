"""An API as a server sees it: a client's request to read, and a response to write."""

import hashlib
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

from msgspec import Struct

from supervisor._wire.text import dumps
from supervisor._wire.types import Done, SseEvent
from supervisor.messages import Channel, Message, Text, ToolSchema

Json = dict[str, Any]

OURS = "supervisor."
"""Starts a signature that is valid only with the history that the supervisor keeps."""
_LETTERS = str.maketrans("0123456789", "ghijklmnop")  # The monitors mask whatever looks like an id.


class BadRequest(Exception):
    """A client's request cannot be served. The text names the field."""


class Entry(Struct, frozen=True):
    """One message of a client's history, with the JSON that it was read from."""

    message: Message
    raw: Sequence[Json] = ()
    source: Json | None = None
    """The client's own message, where that holds several entries."""
    signed_by_us: bool = False


class Incoming(Struct):
    """A request. `foreign` names what only its own API can take."""

    body: Json
    entries: list[Entry] = []
    tools: list[ToolSchema] = []
    foreign: list[str] = []
    namespaces: dict[str, str] = {}
    """Each function's namespace, or nothing if it is in none."""
    prefill: Sequence[Json] = ()
    previous: str | None = None
    """The earlier response whose history was put before the request's own."""
    inherited: int = 0
    """How many of the items came from it."""
    structured: bool = False
    unsupervised: str | None = None
    """The field that puts it beyond supervision, if one does."""

    @property
    def stream(self) -> bool:
        return bool(self.body.get("stream"))


class Placed(Struct, frozen=True):
    """A message of the upstream history. With an `entry`, it goes as the client wrote it, plus `notes`."""

    message: Message
    entry: Entry | None = None
    notes: tuple[str, ...] = ()
    source: Json | None = None
    """The `source` of the entry that it stands for, even if it does not go as that."""


class Failure(Struct, frozen=True):
    status: int
    code: str
    message: str


class Renderer(ABC):
    """Writes a reply as the events that a server of this API would have sent."""

    def __init__(self, model: str) -> None:
        self._model = model

    @abstractmethod
    def piece(self, channel: Channel, text: str) -> list[SseEvent]: ...

    @abstractmethod
    def end(self, done: Done) -> list[SseEvent]:
        """The calls, the finish reason and the usage."""


class Splicer(ABC):
    """Joins the events of several attempts into one response. Until the first `cut` it changes no byte."""

    def __init__(self, request: Incoming) -> None:
        self._request = request
        self.signing = False
        """The upstream's history is not the client's, so a signature must not come back unrecognised."""

    @abstractmethod
    def rewrite(self, event: SseEvent) -> SseEvent | None: ...

    @abstractmethod
    def cut(self, sent: Sequence[SseEvent]) -> list[SseEvent]:
        """Close what the events `sent` so far have left open, and make ready for another attempt's."""

    def close(self, sent: Sequence[SseEvent]) -> list[SseEvent]:
        """The terminal event, if the upstream left it out."""
        return []

    @abstractmethod
    def fail(self, sent: Sequence[SseEvent], error: Json) -> list[SseEvent]:
        """End the stream so that the official SDKs raise. `error` is from `Api.error`."""


class Api(ABC):
    name: ClassVar[str]
    history_key: ClassVar[str] = "messages"
    valid_id: ClassVar[re.Pattern[str]]
    keep_alive: ClassVar[bytes] = b": keep-alive\n\n"
    renderer: ClassVar[type[Renderer]]
    splicer: ClassVar[type[Splicer]]

    @abstractmethod
    def read(self, body: Json) -> Incoming:
        """Malformed fields raise `BadRequest`, or any error that using them would."""

    @abstractmethod
    def write_history(self, body: Json, placed: Sequence[Placed], dialect: Any) -> None:
        """Put an altered history in the body of a request to this same API."""

    @abstractmethod
    def export(self, body: Json) -> tuple[Json, list[str]]:
        """The request's options in Chat Completions' terms, and the names of those that have none."""

    @abstractmethod
    def adopt(self, options: Json) -> tuple[Json, list[str]]:
        """The reverse of `export`."""

    @abstractmethod
    def assemble(self, events: Sequence[SseEvent]) -> Json:
        """The response that the events add up to, for a client that does not stream."""

    def streamed(self, body: Json, retry_options: Mapping[str, Any]) -> Json:
        """The body as it goes upstream. A retry option of None removes that field."""
        merged = {**body, **retry_options, "stream": True}
        return {key: value for key, value in merged.items() if value is not None or key not in retry_options}

    def error(self, failure: Failure) -> Json:
        kind = "server_error" if failure.status >= 500 else "invalid_request_error"
        return {"error": {"message": failure.message, "type": kind, "param": None, "code": failure.code}}


def named(payload: Json) -> SseEvent:
    return payload["type"].encode(), dumps(payload)


def frame(event: SseEvent) -> bytes:
    name, data = event
    if b"\n" in data:
        data = data.replace(b"\n", b"\ndata: ")
    return b"event: %b\ndata: %b\n\n" % (name, data) if name else b"data: %b\n\n" % data


def objects(value: Any, where: str) -> list[Json]:
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise BadRequest(f"{where}: expected a list of objects")
    return value


def leftovers(options: Json, known: Iterable[str], defaults: Json = {}) -> Iterator[str]:  # noqa: B006
    """The names of the options that are neither `known` nor idle."""
    for key, value in options.items():
        if key not in known and value not in (None, [], {}) and value != defaults.get(key):
            yield key


def stand_in(part: Json, foreign: list[str]) -> Text:
    """What the monitors see of content that only its own API can take."""
    foreign.append(f"content of type {part.get('type')!r}")
    return Text(f"[{part.get('type')} {hashlib.sha256(dumps(part)).hexdigest()[:12].translate(_LETTERS)}]")


def with_notes(content: Any, notes: Sequence[str], kind: str = "text") -> Any:
    """A message's content, as a string or as parts of that `kind`, with notes at its end."""
    if isinstance(content, list):
        return [*content, *({"type": kind, "text": note} for note in notes)]
    return "\n\n".join((content, *notes) if content else notes)
