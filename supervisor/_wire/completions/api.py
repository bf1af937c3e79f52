"""The registry's entry for /v1/completions."""

from collections.abc import Mapping, Sequence
from typing import Any

from supervisor._wire.chat.api import with_usage
from supervisor._wire.checked import objects_at, string_at
from supervisor._wire.completions import outgoing
from supervisor._wire.completions.stream import CompletionDecoder
from supervisor._wire.decoder import Decoder
from supervisor._wire.fields import leftovers
from supervisor._wire.history import normalise
from supervisor._wire.options import OPENAI_ADVISORY, RETRY_SAMPLING, with_options
from supervisor._wire.served import OPENAI, PROMPT_KEY, Api, Entry, Incoming, Placed
from supervisor._wire.tuning import TUNING
from supervisor._wire.types import Json, Request
from supervisor.errors import ProviderError
from supervisor.messages import Image, Message

_SHARED = (
    *("max_tokens", "temperature", "top_p", "top_k", "stop", "seed", "frequency_penalty", "presence_penalty"),
    "suffix",
)
_ADVISORY = (*OPENAI_ADVISORY, *TUNING, "prompt", PROMPT_KEY)
_DEFAULTS = {
    **{"n": 1, "best_of": 1, "echo": False, "use_beam_search": False},
    **{"suffix": "", "frequency_penalty": 0, "presence_penalty": 0},
}
_NOT_STREAMED = ("n", "best_of", "echo", "prompt_logprobs", "use_beam_search")
"""With these there is more in a response than one new text, or a server will not stream it."""
_MAX_TOKENS = 1024
"""The API's own default is 16."""
_SPEAKERS = {"user": "User: ", "assistant": "Assistant: "}


class Completions(Api):
    """A prompt is read as one user message. It always goes upstream as the client wrote it."""

    name = "completions"
    vendor = OPENAI
    route = "/completions"
    history_key = PROMPT_KEY
    completes = True
    decoder = CompletionDecoder
    renderer = outgoing.CompletionRenderer
    splicer = outgoing.CompletionSplicer
    assemble = staticmethod(outgoing.assemble)

    def owns(self, path: str) -> bool:
        return path == self.root + self.route

    def retry_options(self, *, at_vendor: bool) -> Mapping[str, Any]:
        return RETRY_SAMPLING

    def encode(self, request: Request, *, model: str, origin: str, **settings: Any) -> tuple[Json, Decoder]:
        history = normalise(request, origin, self.valid_id)
        has_images = any(isinstance(part, Image) for message in history for part in message.parts)
        if request.tools or has_images or any(message.tool_calls for message in history):
            raise ProviderError("bad_request", "a completion takes no tools or images; use another kind")
        body = with_usage({"model": model, **_prompt(history), "max_tokens": _MAX_TOKENS, "stream": True})
        return with_options(body, request.options), CompletionDecoder(origin)

    def _read(self, body: Json) -> Incoming:
        request, text = Incoming(body, is_completion=True), ""
        match body.get("prompt"):
            case str(text) | [str(text)]:
                pass
            case [list(tokens)] | ([int(), *_] as tokens):
                text = f"[{len(tokens)} tokens]"
                request.foreign.append("a prompt of tokens")
        given = (key for key in leftovers(body, (), _DEFAULTS) if key in _NOT_STREAMED)
        request.unsupervised = not text or any(given)
        items = objects_at(body, PROMPT_KEY) if PROMPT_KEY in body else [{"text": text}] * bool(text)
        request.entries += (Entry(Message("user", string_at(item, "text")), (item,)) for item in items)
        return request

    def write_history(self, body: Json, placed: Sequence[Placed], dialect: Any) -> None:
        body[PROMPT_KEY] = []

    def export(self, body: Json) -> tuple[Json, list[str]]:
        options = {key: body[key] for key in leftovers(body, (), _DEFAULTS) if key in _SHARED}
        return options, list(leftovers(body, (*_SHARED, *_ADVISORY), _DEFAULTS))

    def adopt(self, options: Json) -> tuple[Json, list[str]]:
        own = {key: value for key, value in options.items() if key in _SHARED}
        return own, list(leftovers(options, (*_SHARED, *TUNING, "tool_choice", "parallel_tool_calls")))

    def streamed(self, body: Json, overrides: Mapping[str, Any]) -> Json:
        return super().streamed(with_usage(body), {**overrides, PROMPT_KEY: None})


API = Completions()


def _prompt(history: Sequence[Message]) -> Json:
    """A lone message goes as it is, after any system prompt. A conversation is written as a transcript."""
    if not any(message.role == "assistant" for message in history):
        return {"prompt": "\n\n".join(message.text for message in history)}
    turns = [_SPEAKERS.get(message.role, "") + message.text.strip() for message in history]
    return {"prompt": "\n\n".join((*turns, "Assistant:")), "stop": ["\nUser:"]}
