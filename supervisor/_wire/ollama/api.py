"""The registry's entries for /api/chat and /api/generate."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from msgspec import Raw

from supervisor._wire.checked import object_at, objects_at, string_at
from supervisor._wire.decoder import Decoder
from supervisor._wire.fields import read_function, with_notes, write_function
from supervisor._wire.history import normalise
from supervisor._wire.lines import frame_line
from supervisor._wire.ollama import models, options, outgoing
from supervisor._wire.ollama.messages import read_messages, with_images, write_message
from supervisor._wire.ollama.stream import OllamaDecoder
from supervisor._wire.options import with_options
from supervisor._wire.schemas import with_plain_root
from supervisor._wire.served import PROMPT_KEY, Api, Entry, Incoming, Placed, Vendor
from supervisor._wire.text import loads
from supervisor._wire.types import ApiError, Json, Request
from supervisor.messages import Message

_ROUTES = (
    *("chat", "tags", "show", "version", "ps", "status", "me", "embed", "embeddings"),
    *("pull", "push", "create", "copy", "delete", "blobs"),
)
"""Named one by one, because the operator's API is under /api too."""
_UNLOADING = (0, "0", "0s", "0m", "0h")


class OllamaChat(Api):
    name = "ollama"
    vendor = Vendor(name="ollama", url="http://127.0.0.1:11434", key_variable="OLLAMA_API_KEY")
    root = "/api"
    other_roots = ("/v1",)
    route = "/chat"
    listing_route: ClassVar[str | None] = "/tags"
    describing_route = "/show"
    stream_type = "application/x-ndjson"
    frame = staticmethod(frame_line)
    keep_alive = None  # Its clients fail on a line that is not JSON.
    prefillable = True
    completing_api = "ollama-generate"  # Its /v1/completions cannot be told `num_ctx`.
    decoder = OllamaDecoder
    renderer: ClassVar[type[outgoing.ChatRenderer]] = outgoing.ChatRenderer
    splicer = outgoing.LineSplicer
    assemble = staticmethod(outgoing.assemble)
    read_listing = staticmethod(models.read_tags)
    write_listing = staticmethod(models.write_tags)
    options_in = staticmethod(options.flat)
    with_options = staticmethod(options.laid_over)

    def owns(self, path: str) -> bool:
        return path.startswith("/api/") and path.split("/")[2] in _ROUTES

    def root_at(self, base_path: str) -> str:
        """The address may be the one that OpenAI's clients are given."""
        return base_path.removesuffix("/api/chat").removesuffix("/api").removesuffix("/v1") + self.root

    def retry_options(self, *, at_vendor: bool) -> Mapping[str, Any]:
        return options.RETRY_SAMPLING

    def reply_format(self, schema: Json, given: Mapping[str, Any], *, at_vendor: bool) -> Json | None:
        return {"format": schema}

    def write_prefill(self, start: Message) -> Json:
        return write_message(start)

    def encode(self, request: Request, *, model: str, origin: str, **settings: Any) -> tuple[Json, Decoder]:
        messages = list(map(write_message, normalise(request, origin, self.valid_id)))
        fields: Json = {"model": model, "messages": messages, "stream": True, **options.KEEP_EVERYTHING}
        # With no tool_choice, the only way to forbid calls is to offer no tools.
        if request.tools and request.options.get("tool_choice") != "none":
            functions = (write_function(with_plain_root(tool)) for tool in request.tools)
            fields["tools"] = [{"type": "function", "function": function} for function in functions]
        body = options.laid_over({}, with_options(fields, options.native(request.options)))
        return body, OllamaDecoder(origin)

    def _read(self, body: Json) -> Incoming:
        request = _incoming(body)
        request.entries += read_messages(objects_at(body, "messages"), request.foreign)
        for tool in objects_at(body, "tools"):
            request.tools.append(read_function(object_at(tool, "function", required=True), request.foreign))
        return request

    def write_history(self, body: Json, placed: Sequence[Placed], dialect: Any) -> None:
        body[self.history_key] = [_item(each) for each in placed if not each.entry or each.entry.raw]

    def export(self, body: Json) -> tuple[Json, list[str]]:
        return options.export(body, ("messages", "tools"))

    def adopt(self, options: Json) -> tuple[Json, list[str]]:
        return options, []  # `encode` takes them by these names too.

    def with_defaults(self, body: Json, defaults: Mapping[str, Any]) -> Json:
        return super().with_defaults(body, options.native(defaults))

    def stand_in(self, route: str, body: Json) -> Json | None:
        if route == self.route and body:  # With nothing to answer, it loads or unloads the model.
            reason = "unload" if body.get("keep_alive") in _UNLOADING else "load"
            is_empty = not (body.get("messages") or body.get("prompt"))
            return self.renderer(body.get("model") or "").only_line(reason) if is_empty else None
        if route not in models.FIXED_ANSWERS:
            raise ApiError(404, "unknown_route", f"/api{route} needs a default provider of kind ollama")
        return models.FIXED_ANSWERS[route]

    def error(self, failure: ApiError) -> Json:
        return {"error": str(failure), "code": failure.code}


class OllamaGenerate(OllamaChat):
    """A prompt is read as one user message, and whatever the supervisor has to say is added to its text."""

    name = "ollama-generate"
    part_of = "ollama"
    route = "/generate"
    listing_route = None
    history_key = PROMPT_KEY
    prefillable = False
    renderer = outgoing.GenerateRenderer

    def owns(self, path: str) -> bool:
        return path == self.root + self.route

    def encode(self, request: Request, *, model: str, origin: str, **settings: Any) -> tuple[Json, Decoder]:
        """Ask for the rest of a text. Only the model's template can place a suffix."""
        prompt = "\n\n".join(message.text for message in request.messages)
        fields: Json = {"model": model, "stream": True, **options.KEEP_EVERYTHING}
        suffix = (given := options.native(request.options)).pop("suffix", None)
        body = options.laid_over({"prompt": prompt}, with_options(fields, given))
        return body | ({"suffix": suffix} if suffix else {"raw": True}), OllamaDecoder(origin)

    def _read(self, body: Json) -> Incoming:
        request = _incoming(body)
        request.is_completion = any(map(body.get, ("raw", "suffix", "template")))
        prompt, system = string_at(body, "prompt"), string_at(body, "system")
        if prompt and system:
            request.entries.append(Entry(Message("system", system)))
        if PROMPT_KEY in body:
            request.entries += read_messages(objects_at(body, PROMPT_KEY), request.foreign)
        elif prompt:
            item = {"role": "user", "content": prompt, "images": body.get("images")}
            request.entries.append(Entry(Message("user", with_images(prompt, body)), (item,)))
        return request

    def export(self, body: Json) -> tuple[Json, list[str]]:
        exported, refused = options.export(body, ("prompt", "system", "images", "raw", "suffix", PROMPT_KEY))
        return exported | ({"suffix": body["suffix"]} if body.get("suffix") else {}), refused

    def streamed(self, body: Json, overrides: Mapping[str, Any]) -> Json:
        body = super().streamed(body, overrides)
        items = [loads(bytes(item)) if isinstance(item, Raw) else item for item in body.pop(PROMPT_KEY, ())]
        said = [string_at(item, "content") for item in items if item["role"] == "user"]
        return body | {"prompt": "\n\n".join(said)} if said else body


API = OllamaChat()
MORE_APIS = (OllamaGenerate(),)


def _incoming(body: Json) -> Incoming:
    return Incoming(body, streams_unasked=True, unsupervised=bool(body.get("_debug_render_only")))


def _item(placed: Placed) -> Json:
    if placed.entry is None:
        return write_message(placed.message)
    raw = placed.entry.raw[0]
    return raw | {"content": with_notes(raw.get("content"), placed.notes)} if placed.notes else raw
