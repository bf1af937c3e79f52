"""Reads token counts, by the names that any server gives them."""

from typing import Any

from supervisor._wire.fields import count
from supervisor._wire.types import Json
from supervisor.messages import Usage

_DETAILS = ("prompt_tokens_details", "input_tokens_details", "prompt_token_details")
_CACHE_READS = ("cached_tokens", "prompt_cache_hit_tokens", "num_cached_tokens", "cache_read_input_tokens")
_CACHE_WRITES = ("cache_write_tokens", "cache_creation_input_tokens")
_INPUTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


def openai_usage(reported: Json) -> Usage:
    """Read the counts of Chat Completions or Responses, whose input includes what a cache gave or took."""
    sent = count(reported, "prompt_tokens") or count(reported, "input_tokens")
    written = count(reported, "completion_tokens") or count(reported, "output_tokens")
    total = count(reported, "total_tokens")  # Some servers give only this, and some count thinking only here.
    sent = sent or max(total - written, 0)
    tables = [*(reported.get(name) for name in _DETAILS), reported]
    return Usage(
        input_tokens=sent,
        output_tokens=max(written, total - sent),
        cached_tokens=_first(tables, _CACHE_READS),
        cache_write_tokens=_first(tables, _CACHE_WRITES),
    )


def anthropic_usage(reported: Json) -> Usage:
    """Read the counts of Messages. A compaction is billed, but is left out of all but `iterations`."""
    steps = iterations if isinstance(iterations := reported.get("iterations"), list) else []
    tables = [
        reported,
        *(step for step in steps if isinstance(step, dict) and step.get("type") == "compaction"),
    ]

    def total(name: str) -> int:
        return sum(count(table, name) for table in tables)

    return Usage(
        input_tokens=sum(map(total, _INPUTS)),
        output_tokens=total("output_tokens"),
        cached_tokens=total("cache_read_input_tokens"),
        cache_write_tokens=total("cache_creation_input_tokens"),
    )


def gemini_usage(reported: Any) -> Usage:
    """Read a `usageMetadata`, which counts thinking, and what the server's own tools read, apart."""
    return Usage(
        input_tokens=count(reported, "promptTokenCount") + count(reported, "toolUsePromptTokenCount"),
        output_tokens=count(reported, "candidatesTokenCount") + count(reported, "thoughtsTokenCount"),
        cached_tokens=count(reported, "cachedContentTokenCount"),
    )


def any_usage(reported: Json) -> Usage:
    """Read the counts of an API that is not known."""
    if "promptTokenCount" in reported:
        return gemini_usage(reported)
    is_openai = any(name in reported for name in ("prompt_tokens", "completion_tokens", *_DETAILS))
    has_own_total = "total_tokens" in reported and not _first([reported], _INPUTS[1:])
    return openai_usage(reported) if is_openai or has_own_total else anthropic_usage(reported)


def updated(earlier: Json, later: Any) -> Json:
    """Lay a stream's later counts, which are cumulative, over its earlier ones.

    Some servers write 0 for a count that they do not repeat. A report that gives the input again means its
    zeros, as after a compaction, when nothing is read from the cache any more.
    """
    if not isinstance(later, dict):
        return earlier
    meant = _INPUTS if _first([later], _INPUTS) else ()
    return earlier | {name: value for name, value in later.items() if value or (value == 0 and name in meant)}


def _first(tables: list[Any], names: tuple[str, ...]) -> int:
    return next(filter(None, (count(table, name) for table in tables for name in names)), 0)
