"""Ollama's options. A request has the model's settings in an `options` table, and the rest beside it.

Inside the supervisor all are flat, as in other APIs, and may have their names from Chat Completions.
"""

from collections.abc import Mapping
from typing import Any

from supervisor._wire.checked import object_at
from supervisor._wire.fields import leftovers
from supervisor._wire.types import Json

RETRY_SAMPLING: Mapping[str, Any] = {"temperature": 0.8, "repeat_penalty": 1.15, "repeat_last_n": 256}
"""By default the penalty looks back 64 tokens, and many loops are longer. Some models' runners ignore it."""
KEEP_EVERYTHING: Mapping[str, Any] = {"truncate": False, "shift": False}
"""Without these, Ollama drops the start of a history that does not fit, and says nothing."""
_OUTSIDE = (
    *("model", "messages", "tools", "stream", "format", "think", "keep_alive", "logprobs", "top_logprobs"),
    *KEEP_EVERYTHING,
)
_SAME = ("temperature", "top_p", "top_k", "stop", "frequency_penalty", "presence_penalty")
_RENAMED = {
    "max_tokens": "num_predict",
    "max_completion_tokens": "num_predict",
    "repetition_penalty": "repeat_penalty",
    "response_format": "format",
    "reasoning_effort": "think",
}
_IGNORED = ("tool_choice", "parallel_tool_calls")
"""Ollama has nothing like them, and takes them without effect on its OpenAI routes too."""
_THINK: Mapping[str, Any] = {"none": False, "minimal": "low", "xhigh": "high"}
_EFFORT: Mapping[Any, str] = {False: "none", True: "medium", "max": "high"}


def flat(body: Mapping[str, Any]) -> Json:
    """Return a request's options as one table. Ollama ignores a model's setting outside `options`."""
    inner = body.get("options")
    return {key: body[key] for key in _OUTSIDE if key in body} | (inner if isinstance(inner, dict) else {})


def native(options: Mapping[str, Any]) -> Json:
    """Return flat options by Ollama's names. Where one has two names, the later counts."""
    inner = options.get("options")
    own = dict(inner) if isinstance(inner, Mapping) else {}
    for key, value in options.items():
        if key != "options" and key not in _IGNORED:
            own[_RENAMED.get(key, key)] = _native_value(key, value)
    return own


def laid_over(body: Json, options: Mapping[str, Any]) -> Json:
    """Return the body with each option in its place, and the others as they were. None removes one."""
    outer, inner = dict(body), dict(body.get("options") or {})
    for key, value in native(options).items():
        table = outer if key in _OUTSIDE else inner
        if value is None:
            table.pop(key, None)
        else:
            table[key] = value
    return outer | {"options": inner} if inner or body.get("options") else outer


def export(body: Json, known: tuple[str, ...]) -> tuple[Json, list[str]]:
    """The settings that other APIs lack only tune the model or load it, so they are left out."""
    inner = object_at(body, "options")
    options = {key: inner[key] for key in leftovers(inner, ()) if key in _SAME}
    if type(limit := inner.get("num_predict")) is int and limit > 0:
        options["max_tokens"] = limit
    if type(seed := inner.get("seed")) is int and seed >= 0:
        options["seed"] = seed
    if isinstance(think := body.get("think"), bool | str):
        options["reasoning_effort"] = _EFFORT.get(think, think)
    if isinstance(form := body.get("format"), dict) and form:
        schema = {"name": "response", "schema": form}
        options["response_format"] = {"type": "json_schema", "json_schema": schema}
    elif form:
        options["response_format"] = {"type": "json_object"}
    translated = ("model", "stream", "options", "think", "format", "keep_alive", *KEEP_EVERYTHING, *known)
    return options, [key for key in leftovers(body, translated) if body[key]]


def _native_value(key: str, value: Any) -> Any:
    match key, value:
        case "stop", str():
            return [value]
        case "reasoning_effort", str():
            return _THINK.get(value, value)
        case "response_format", {"type": "json_schema", "json_schema": {"schema": dict(schema)}}:
            return schema
        case "response_format", {"type": kind}:
            return None if kind == "text" else "json"
    return value
