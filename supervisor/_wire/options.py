"""Lays a caller's options over a request body."""

from collections.abc import Mapping
from typing import Any

from supervisor.errors import ProviderError

RETRY_SAMPLING: Mapping[str, Any] = {"temperature": 0.7, "frequency_penalty": 0.5}
DRY_SAMPLING: Mapping[str, Any] = {"temperature": 0.7, "dry_multiplier": 0.8}
"""DRY penalises only a token that would lengthen a copy of earlier text, so common words are left alone."""
LLAMA_CPP_SAMPLING: Mapping[str, Any] = {
    **DRY_SAMPLING,
    "dry_penalty_last_n": 1024,
    # By default a copy ends at any line break, colon or quote, and most loops have those. The list may not be
    # empty.
    "dry_sequence_breakers": ["\x01"],
}
TOKEN_LIMITS = (
    "max_completion_tokens",
    "max_output_tokens",
    "max_new_tokens",
    "max_tokens",
    "n_predict",
    "num_predict",
)
"""The names under which servers take a limit on a reply."""
OPENAI_ADVISORY = (
    *("model", "tools", "stream", "stream_options", "user", "metadata", "store", "service_tier"),
    *("safety_identifier", "prompt_cache_key", "prompt_cache_retention"),
)
"""The fields of both OpenAI APIs that are not options to translate for another API."""
_ONLY_WITH_TOOLS = ("tool_choice", "parallel_tool_calls")


def reserved(options: Mapping[str, Any]) -> str | None:
    """The first option that would take the history, the stream or its single reply from the supervisor."""
    allowed: dict[str, tuple[Any, ...]] = {"messages": (), "stream": (True,), "n": (1, None)}
    return next(
        (key for key, values in allowed.items() if key in options and options[key] not in values), None
    )


def with_options(body: dict[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """None removes a field. A list of `tools`, such as a vendor's own, adds to the request's."""
    if key := reserved(options):
        raise ProviderError("bad_request", f"options.{key}: the supervisor sets this field; remove it")
    merged = {**body, **options}
    if isinstance(options.get("tools"), list):
        merged["tools"] = [*body.get("tools", ()), *options["tools"]]
    unwanted = () if merged.get("tools") else _ONLY_WITH_TOOLS
    return {key: value for key, value in merged.items() if value is not None and key not in unwanted}
