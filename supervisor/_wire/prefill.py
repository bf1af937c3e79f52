"""Requests that end with the start of their own reply."""

from collections.abc import Mapping
from typing import Any

from msgspec import Raw

from supervisor._wire.options import TOKEN_LIMITS
from supervisor._wire.served import Api
from supervisor._wire.text import loads
from supervisor._wire.types import Json, Prefill, Request

CHARS_PER_TOKEN = 4
_LEAST_TOKENS = 16
_CONSTRAINTS = (
    *("grammar", "json_schema", "structured_outputs", "output_format", "format", "logprobs", "echo"),
    *("guided_json", "guided_regex", "guided_choice", "guided_grammar"),
)


def fields_of(request: Request) -> Mapping[str, Any]:
    """The fields that go upstream, whether they are a client's own or options."""
    return (request._proxy and request._proxy.body) or request.options


def is_constrained(request: Request) -> bool:
    """Whether the reply must be written in one go.

    A grammar would start from its beginning again, and a client's own prefill leaves no place for ours.
    """
    fields = fields_of(request)
    config = fields.get("output_config")
    last = (fields.get("messages") or [None])[-1]
    last = loads(bytes(last)) if isinstance(last, Raw) else last
    return (
        (isinstance(last, Mapping) and last.get("role") == "assistant")
        or any(map(fields.get, _CONSTRAINTS))
        or _kind(fields.get("response_format")) not in (None, "text")
        or _kind(fields.get("tool_choice")) not in (None, "auto", "none")
        or bool(isinstance(config, Mapping) and config.get("format"))
    )


def tokens_left(limit: int, kept: int) -> int:
    """The kept part counts against the request's limit, which is for the whole reply."""
    return max(limit - kept, min(limit, _LEAST_TOKENS))


def with_prefill(api: Api, body: Json, prefill: Prefill) -> Json:
    """Return the body with the prefill as its last message."""
    given = api.options_in(body)
    limits = {key: given[key] for key in TOKEN_LIMITS if type(given.get(key)) is int and given[key] > 0}
    left = {key: tokens_left(limit, prefill.tokens) for key, limit in limits.items()}
    history = [*body[api.history_key], api.write_prefill(prefill.message)]
    return {**api.with_options(body, left), **prefill.fields, api.history_key: history}


def _kind(choice: object) -> object:
    return choice.get("type") if isinstance(choice, Mapping) else choice
