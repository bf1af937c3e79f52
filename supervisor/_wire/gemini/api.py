"""The registry's entry for Gemini's API."""

from collections.abc import Mapping, Sequence
from typing import Any

from supervisor._wire.decoder import Decoder
from supervisor._wire.fields import read_function
from supervisor._wire.gemini import config, outgoing, routes
from supervisor._wire.gemini.contents import read_contents, read_input
from supervisor._wire.gemini.request import encode_request, write_contents
from supervisor._wire.gemini.schemas import schema_at
from supervisor._wire.gemini.spelling import object_at, objects_at, other_fields, string_at, value_at
from supervisor._wire.gemini.stream import GeminiDecoder
from supervisor._wire.reply_format import response_format
from supervisor._wire.served import Api, Entry, Incoming, Placed, Vendor
from supervisor._wire.types import ApiError, Json, Request
from supervisor.messages import Message

_STATUSES = {
    401: "UNAUTHENTICATED",
    402: "RESOURCE_EXHAUSTED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    408: "DEADLINE_EXCEEDED",
    429: "RESOURCE_EXHAUSTED",
    502: "UNAVAILABLE",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}


class Gemini(Api):
    name = "gemini"
    vendor = Vendor(
        name="gcp.gemini", url="https://generativelanguage.googleapis.com", key_variable="GEMINI_API_KEY"
    )
    root = routes.ROOT
    route = routes.GENERATE
    counting_route = routes.COUNT
    key_header = version_header = "x-goog-api-key"
    key_parameter = "key"
    keep_alive = b"\r\n\r\n"  # Google's SDKs would try to parse a comment.
    history_key = "contents"
    needs_unique_ids = False
    signs_calls = True
    decoder = GeminiDecoder
    renderer = outgoing.GeminiRenderer
    splicer = outgoing.GeminiSplicer
    frame = staticmethod(outgoing.frame)
    assemble = staticmethod(outgoing.assemble)
    owns = staticmethod(routes.is_only_ours)
    root_at = staticmethod(routes.root_at)
    read_route = staticmethod(routes.read)
    fixed_fields = staticmethod(routes.fixed_fields)
    address = staticmethod(routes.address)
    options_in = staticmethod(config.flattened)
    export = staticmethod(config.export)
    adopt = staticmethod(config.adopt)

    def route_in(self, path: str) -> str | None:
        return path if routes.is_route(path) else None

    def write_route(self, route: str, body: Json) -> tuple[str, Json]:
        rest = {key: value for key, value in body.items() if key not in routes.ROUTE_FIELDS}
        return routes.write(route, body), config.nested(rest)

    def headers(self, key: str, *, at_vendor: bool) -> dict[str, str]:
        return {self.key_header: key} if key else {}

    def content_type(self, request: Incoming) -> str:
        return "application/json" if outgoing.is_array(request) else self.stream_type

    def encode(self, request: Request, *, model: str, origin: str, **settings: Any) -> tuple[Json, Decoder]:
        body = encode_request(request, model=model, origin=origin)
        return config.overridden(body, request.options), GeminiDecoder(origin, unique_ids=True)

    def reply_format(self, schema: Json, given: Mapping[str, Any], *, at_vendor: bool) -> Json | None:
        return {"response_format": response_format(schema, at_openai=False)}

    def _read(self, body: Json) -> Incoming:
        request = Incoming(body, unsupervised=bool(config.wants_more_than_text(body)))
        if system := objects_at(object_at(body, "systemInstruction"), "parts"):
            request.entries.append(Entry(Message("system", read_input(system, request.foreign))))
        request.entries += read_contents(objects_at(body, "contents", required=True), request.foreign)
        allowed = config.allowed_functions(body)
        for tool in objects_at(body, "tools"):
            request.foreign += (
                f"a tool of type {kind!r}" for kind in other_fields(tool, ("functionDeclarations",))
            )
            for given in objects_at(tool, "functionDeclarations"):
                fields = {key: string_at(given, key) for key in ("name", "description")}
                if not allowed or fields["name"] in allowed:
                    schema = {"parameters": schema_at(given, "parameters")}
                    request.tools.append(read_function(fields | schema, request.foreign))
        return request

    def write_history(self, body: Json, placed: Sequence[Placed], dialect: Any) -> None:
        body["contents"] = write_contents(placed)

    def with_options(self, body: Json, options: Mapping[str, Any]) -> Json:
        return super().with_options(config.overridden(body, options), options)

    def streamed(self, body: Json, overrides: Mapping[str, Any]) -> Json:
        """Some requests would lose by being streamed. Those are judged once their reply is whole.

        Vertex AI's Model Armor screens only unstreamed requests, and a project can require it for all.
        """
        screened = routes.is_vertex(body.get("root", "")) or value_at(body, "modelArmorConfig")
        has_logprobs = value_at(object_at(body, "generationConfig"), "responseLogprobs")
        stream = bool(body.get("stream") or not (screened or has_logprobs))
        return self.with_options(body, overrides) | {"stream": stream, "alt": "sse"}

    def counted(self, body: Json) -> Json:
        return inner if isinstance(inner := value_at(body, "generateContentRequest"), dict) else body

    def token_count(self, tokens: int) -> Json:
        return {"totalTokens": tokens}

    def stand_in(self, route: str, body: Json) -> Json | None:
        if route == self.route:
            return None
        raise ApiError(404, "unknown_route", f"{route} needs a default provider of kind gemini")

    def error(self, failure: ApiError) -> Json:
        status = _STATUSES.get(failure.status, "INTERNAL" if failure.status >= 500 else "INVALID_ARGUMENT")
        cause = {
            "@type": "type.googleapis.com/google.rpc.ErrorInfo",
            "reason": failure.code,
            "domain": "loop-supervisor",
        }
        return {
            "error": {"code": failure.status, "message": str(failure), "status": status, "details": [cause]}
        }


API = Gemini()
