"""The interface that each wire API implements, and the types and helpers that they share."""

import re
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Self

from msgspec import Struct

from supervisor._wire.checked import naming_fields, object_at
from supervisor._wire.decoder import Decoder
from supervisor._wire.history import PLAIN_ID
from supervisor._wire.listing import Listing, read_models, write_models
from supervisor._wire.sse import frame
from supervisor._wire.types import ApiError, BadRequest, Done, Json, ProxyOptions, Request, SseEvent
from supervisor.errors import ProviderError
from supervisor.messages import Channel, Message, ToolSchema

OURS = "supervisor."
"""The prefix of a signature that is valid only with the history that the supervisor keeps."""
PROMPT_KEY = "supervisor.prompt"
"""The `history_key` of an API that has a prompt, and no history. It is never sent."""


class Entry(Struct, frozen=True):
    """One message of a client's history, with the JSON that it was read from."""

    message: Message
    raw: Sequence[Json] = ()
    source: Json | None = None
    """The client's own message, where that holds several entries."""
    signed_by_us: bool = False


class Incoming(Struct):
    """A client's request. `foreign` names the parts of it that cannot be translated to another API."""

    body: Json
    entries: list[Entry] = []
    tools: list[ToolSchema] = []
    foreign: list[str] = []
    namespaces: dict[str, str] = {}
    """Each function's namespace, which is empty if it has none."""
    prefill: Sequence[Json] = ()
    previous: str | None = None
    """The earlier response whose history was put before the request's own."""
    structured: bool = False
    """Whether the reply must be JSON, in which a marker would do harm."""
    unsupervised: bool = False
    """Whether it asks for something that cannot be supervised, such as several replies."""
    is_completion: bool = False
    """Whether the reply is the rest of a text. It then has nothing of ours in it, and ends before a loop."""
    streams_unasked: bool = False

    @property
    def stream(self) -> bool:
        asked = self.body.get("stream")
        return self.streams_unasked if asked is None else bool(asked)


class Placed(Struct, frozen=True):
    """A message of the upstream history. With an `entry`, it goes as the client wrote it, plus `notes`."""

    message: Message
    entry: Entry | None = None
    notes: tuple[str, ...] = ()
    source: Json | None = None
    """The client's message that this one comes from, even if it is not sent as the client wrote it."""


class Renderer(ABC):
    """Writes a reply as the events that a server of this API would have sent."""

    def __init__(self, model: str) -> None:
        self._model = model
        self._began = time.monotonic()

    def since(self, began: float) -> Self:
        """Say when the model was asked, by `time.monotonic`, for an API that reports how long it took."""
        self._began = began
        return self

    @abstractmethod
    def piece(self, channel: Channel, text: str) -> list[SseEvent]: ...

    @abstractmethod
    def end(self, done: Done) -> list[SseEvent]:
        """Return the last events, which hold the calls, the finish reason and the usage."""


class Splicer(ABC):
    """Joins the events of several attempts into one response. Until the first `cut` it changes no byte."""

    def __init__(self, request: Incoming) -> None:
        self.signing = False
        """Whether to prefix signatures with `OURS`, because the upstream's history is not the client's."""

    @abstractmethod
    def rewrite(self, event: SseEvent) -> SseEvent | None: ...

    @abstractmethod
    def cut(self, sent: Sequence[SseEvent]) -> list[SseEvent]:
        """Close what the events `sent` so far have left open, and make ready for another attempt's."""

    def go_on(self, sent: Sequence[SseEvent]) -> list[SseEvent]:
        """Like `cut`, but the events that come next begin with more of the text that is open."""
        return self.cut(sent)

    def close(self, sent: Sequence[SseEvent]) -> list[SseEvent]:
        """Return the terminal event, if the upstream left it out."""
        return []

    @abstractmethod
    def fail(self, sent: Sequence[SseEvent], error: Json) -> list[SseEvent]:
        """End the stream so that the official SDKs raise. `error` is from `Api.error`."""


class Vendor(Struct, frozen=True):
    """The company behind an API. `name` is as OpenTelemetry has it, and `url` is the default `base_url`."""

    name: str
    url: str
    key_variable: str


OPENAI = Vendor(name="openai", url="https://api.openai.com/v1", key_variable="OPENAI_API_KEY")


class Api(ABC):
    """One wire API, both as a provider speaks it to a server and as the gateway serves it to a client.

    The defaults describe server-sent events under /v1, with a bearer key and the model in the body.
    """

    name: ClassVar[str]
    part_of: ClassVar[str | None] = None
    """The API whose providers speak this one too, if it has none of its own."""
    vendor: ClassVar[Vendor]

    root: ClassVar[str] = "/v1"
    """Each of the routes below is a path after this. Their docstrings describe them in the manual."""
    other_roots: ClassVar[tuple[str, ...]] = ()
    """Where its servers have other APIs, beside `root`."""
    route: ClassVar[str]
    """Gives a model's reply, which is supervised."""
    counting_route: ClassVar[str | None] = None
    """Counts the tokens of a request."""
    compacting_route: ClassVar[str | None] = None
    """Compacts a conversation's history."""
    listing_route: ClassVar[str | None] = None
    """Lists the models."""
    describing_route: ClassVar[str | None] = None
    """Describes the model that the request's body names."""

    key_header: ClassVar[str] = "authorization"
    key_parameter: ClassVar[str | None] = None
    """The field of a query that may hold the key in place of that header."""
    version_header: ClassVar[str | None] = None
    """Identifies this API's clients on a path that several APIs share, such as /v1/models."""
    feature_headers: ClassVar[tuple[str, ...]] = ()
    """The client's headers that say nothing of its account, and so may go to any provider."""

    stream_type: ClassVar[str] = "text/event-stream"
    frame = staticmethod(frame)
    keep_alive: ClassVar[bytes | None] = b": keep-alive\n\n"
    """With None, an empty piece of text is sent."""

    history_key: ClassVar[str] = "messages"
    valid_id: ClassVar[re.Pattern[str]] = PLAIN_ID
    needs_unique_ids: ClassVar[bool] = True
    """Whether a server refuses a history in which the calls of two replies have one id."""
    signs_calls: ClassVar[bool] = False
    """Whether some of its models refuse a reply whose first call has no signature."""
    stores_responses: ClassVar[bool] = False
    """Whether a request may name an earlier response in place of its history."""
    prefillable: ClassVar[bool] = False
    """Whether some server of this API continues a reply that ends the history."""
    completes: ClassVar[bool] = False
    """Whether each reply is the rest of a text. A server of any API under the same root may have this one."""
    completing_api: ClassVar[str | None] = None
    """The API in which its servers are asked for the rest of a text, if they have one of their own."""
    resumes_pauses: ClassVar[bool] = False
    """Whether every server does so with a reply that it has paused."""
    decoder: ClassVar[type[Decoder]]
    renderer: ClassVar[type[Renderer]]
    splicer: ClassVar[type[Splicer]]

    @property
    def kind(self) -> str:
        """The `kind` of its providers in a config."""
        return self.part_of or self.name

    def owns(self, path: str) -> bool:
        """Whether a request to the gateway at this path is certainly in this API."""
        return path.startswith(self.root + self.route)

    def route_in(self, path: str) -> str | None:
        """Return the route that a client's path names, or None if it is outside this API."""
        return path.removeprefix(self.root) if path.startswith(self.root) else None

    def root_at(self, base_path: str) -> str:
        """Return an upstream's root, given the path of its `base_url`."""
        return (base_path or self.root).removesuffix(self.route)

    def read_route(self, route: str) -> tuple[str, Json]:
        """Split a client's route into one that this class names, and the body fields that it implies.

        Inside the supervisor, `model` and `stream` are always fields of the body.
        """
        return route, {}

    def fixed_fields(self, route: str, query: str) -> Json:
        """Return the fields that a client's route and query decide, whatever its body says."""
        return {}

    @staticmethod
    def self_contained(body: Json, headers: Mapping[str, str]) -> Json:
        """Return a body that has no server keep its history. An `ApiError` asks its client for all of it."""
        return body

    def write_route(self, route: str, body: Json) -> tuple[str, Json]:
        """Return the route and body to send upstream. This is the reverse of `read_route`."""
        return route, body

    def address(self, root: str, route: str, proxy: ProxyOptions) -> tuple[str, str]:
        """Return the path and the query of a route at an upstream with this root."""
        return root + route, proxy.query

    def headers(self, key: str, *, at_vendor: bool) -> dict[str, str]:
        """Return the headers that an upstream needs. `key` may be empty."""
        return {"authorization": f"Bearer {key}"} if key else {}

    def retry_options(self, *, at_vendor: bool) -> Mapping[str, Any]:
        """Return the sampling options that a provider uses by default after an abort."""
        return {"temperature": 0.7}

    def reply_format(self, schema: Json, given: Mapping[str, Any], *, at_vendor: bool) -> Json | None:
        """Return what to lay over the `given` options to hold a reply to a schema, if this API can."""
        return None

    def write_prefill(self, start: Message) -> Json:
        """Return the start of a reply as the last item of a history, if this API is `prefillable`."""
        raise NotImplementedError

    @abstractmethod
    def encode(self, request: Request, *, model: str, origin: str, **settings: Any) -> tuple[Json, Decoder]:
        """Return a request's body and a decoder for its reply. `settings` are the provider class's own."""

    def read(self, body: Json) -> Incoming:
        """Read a client's request, or raise `BadRequest` with the path of a malformed field.

        Once a body has passed, the other methods raise nothing but `ProviderError` for it. It may be
        partial: some of a history's items with no other field, or the other fields with an empty history.
        """
        try:
            with naming_fields(body):
                request = self._read(body)
                self.splicer(request)  # It reads the body too, and must not fail once the turn has begun.
                reply_format = object_at(self.export(body)[0], "response_format")
        except (RecursionError, ProviderError):
            raise BadRequest("the body is nested too deeply") from None
        request.structured = reply_format.get("type") in ("json_object", "json_schema")
        return request

    @abstractmethod
    def _read(self, body: Json) -> Incoming:
        """Read the history and the tools. Take each field through `checked`, here and in `export`."""

    @abstractmethod
    def write_history(self, body: Json, placed: Sequence[Placed], dialect: Any) -> None:
        """Put an altered history in the body of a request to this same API."""

    def fit_options(self, body: Json, newest_first: Iterable[Json]) -> None:  # noqa: B027
        """Take from a body the options that an upstream would refuse with this altered history."""

    @abstractmethod
    def export(self, body: Json) -> tuple[Json, list[str]]:
        """Translate a request's options to Chat Completions', and name those with no equivalent."""

    @abstractmethod
    def adopt(self, options: Json) -> tuple[Json, list[str]]:
        """Translate Chat Completions' options to this API's, and name those with no equivalent."""

    @abstractmethod
    def assemble(self, events: Sequence[SseEvent]) -> Json:
        """Join a stream's events into one response, for a client that does not stream."""

    def content_type(self, request: Incoming) -> str:
        """Return the type of the stream that answers this request."""
        return self.stream_type

    def counted(self, body: Json) -> Json:
        """Return the request that a body for `counting_route` asks about."""
        return body

    def token_count(self, tokens: int) -> Json:
        return {"input_tokens": tokens}

    def streamed(self, body: Json, overrides: Mapping[str, Any]) -> Json:
        """Return the body to send upstream, which always streams. An override of None removes a field."""
        return self.with_options(body, overrides) | {"stream": True}

    def options_in(self, body: Json) -> Mapping[str, Any]:
        """Return a request's options as one flat table, which is how retries and providers give theirs."""
        return body

    def with_options(self, body: Json, options: Mapping[str, Any]) -> Json:
        """Return a body with these flat options laid over its own. None removes one."""
        return {
            key: value
            for key, value in {**body, **options}.items()
            if value is not None or key not in options
        }

    def with_defaults(self, body: Json, defaults: Mapping[str, Any]) -> Json:
        """Return a body with those of these flat options that it lacks."""
        given = self.options_in(body)
        return self.with_options(body, {key: value for key, value in defaults.items() if key not in given})

    def read_listing(self, answer: Any) -> Listing:
        """Read an upstream's answer at `listing_route`. May raise TypeError or LookupError."""
        return read_models(answer)

    def write_listing(self, listing: Listing) -> Json:
        return write_models(listing)

    def stand_in(self, route: str, body: Json) -> Json | None:
        """Answer a request that asks for no reply, in place of a provider that does not speak this API."""
        return None

    def error(self, failure: ApiError) -> Json:
        kind = "server_error" if failure.status >= 500 else "invalid_request_error"
        return {"error": {"message": str(failure), "type": kind, "param": None, "code": failure.code}}
