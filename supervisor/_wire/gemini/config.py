"""Translates options between their Chat Completions names and Gemini's `generationConfig` and `toolConfig`.

The supervisor's own options keep the flat names until a request is sent, so that a retry can change them, and
a provider can leave out one that a model refuses, as in any other API.
"""

from collections.abc import Mapping
from typing import Any

from supervisor._wire.gemini.routes import ROUTE_FIELDS
from supervisor._wire.gemini.schemas import schema_at
from supervisor._wire.gemini.spelling import key_of, object_at, other_fields, string_at, value_at
from supervisor._wire.tuning import TUNING, effort_for
from supervisor._wire.types import Json

_SAMPLING = {
    "temperature": "temperature",
    "top_p": "topP",
    "top_k": "topK",
    "seed": "seed",
    "frequency_penalty": "frequencyPenalty",
    "presence_penalty": "presencePenalty",
    "max_tokens": "maxOutputTokens",
    "stop": "stopSequences",
}
_FLAT = (*_SAMPLING, "reasoning_effort", "response_format", "tool_choice", "parallel_tool_calls")
_BUDGETS = {"none": 0, "minimal": 512, "low": 1024, "medium": 8192, "high": 24_576}
"""Every model that thinks takes a budget, and only the newer ones take a level."""
_MODES = {"required": "ANY", "any": "ANY", "none": "NONE"}
_CHOICES = {"ANY": "required", "2": "required", "NONE": "none", "3": "none"}
_READ = ("contents", "systemInstruction", "tools", "toolConfig", "generationConfig")
_ADVISORY = ("safetySettings", "labels", "serviceTier", "store")
_READ_CONFIG = (
    *_SAMPLING.values(),
    *("thinkingConfig", "responseMimeType", "responseSchema", "responseJsonSchema"),
    *("candidateCount", "responseModalities", "mediaResolution"),
)


def sampling(body: Json) -> Json:
    """Return the sampling that a client asks for, by the flat names."""
    config = object_at(body, "generationConfig")
    given = {flat: value_at(config, name) for flat, name in _SAMPLING.items()}
    found = {flat: value for flat, value in given.items() if value not in (None, [])}
    if isinstance(top_k := found.get("top_k"), float) and top_k.is_integer():
        found["top_k"] = int(top_k)  # Google's SDK writes it as a float, which other APIs refuse.
    return found


def wants_more_than_text(body: Json) -> list[str]:
    """Name the options that ask for several replies, or for pictures or speech."""
    config = object_at(body, "generationConfig")
    kinds = value_at(config, "responseModalities") or []
    named = [] if value_at(config, "candidateCount") in (None, 0, 1) else ["candidateCount"]
    is_text = all(
        str(kind).upper() in ("TEXT", "1") for kind in (kinds if isinstance(kinds, list) else [kinds])
    )
    return named if is_text else [*named, "responseModalities"]


def wants_thoughts(body: Json) -> bool:
    return bool(value_at(object_at(object_at(body, "generationConfig"), "thinkingConfig"), "includeThoughts"))


def allowed_functions(body: Json) -> list[Any]:
    names = value_at(_calling(body), "allowedFunctionNames") or []
    return names if isinstance(names, list) else [names]


def export(body: Json) -> tuple[Json, list[str]]:
    config, options = object_at(body, "generationConfig"), sampling(body)
    refused = [*other_fields(config, _READ_CONFIG), *wants_more_than_text(body)]
    if effort := _effort(object_at(config, "thinkingConfig")):
        options["reasoning_effort"] = effort
    kind, schema = string_at(config, "responseMimeType"), schema_at(config, "response")
    if kind == "application/json" and schema:
        options["response_format"] = {
            "type": "json_schema",
            "json_schema": {"name": "response", "schema": schema},
        }
    elif kind == "application/json":
        options["response_format"] = {"type": "json_object"}
    elif kind not in ("", "text/plain"):
        refused.append("responseMimeType")
    if choice := _CHOICES.get(str(_calling(body).get("mode") or "").upper()):
        options["tool_choice"] = choice
    unknown = other_fields(body, (*ROUTE_FIELDS, *_READ, *_ADVISORY))
    return options, [*(f"generationConfig.{name}" for name in refused), *unknown]


def adopt(options: Json) -> tuple[Json, list[str]]:
    refused = [key for key in options if key not in _FLAT and key not in TUNING]
    if options.get("parallel_tool_calls") is False:
        refused.append("parallel_tool_calls")
    for key, write in (("response_format", _format), ("tool_choice", _calling_config)):
        if options.get(key) and write(options[key]) is None:
            refused.append(key)
    return {key: value for key, value in options.items() if key in _FLAT}, refused


def flattened(body: Json) -> Json:
    found = sampling(body) if isinstance(value_at(body, "generationConfig"), dict) else {}
    return overridden(body, found) | found


def overridden(body: Json, overrides: Mapping[str, Any]) -> Json:
    """Take from `generationConfig` what has an override, which `nested` then puts in its place."""
    if not isinstance(config := value_at(body, "generationConfig"), dict):
        return body
    gone = {key_of(config, _SAMPLING[flat]) for flat in overrides if flat in _SAMPLING}
    if gone.isdisjoint(config):
        return body
    return body | {key_of(body, "generationConfig"): {key: config[key] for key in config if key not in gone}}


def nested(body: Json) -> Json:
    """Move the flat options to where Gemini has them. A field that is there already stays as it is."""
    flat = {key: body[key] for key in _FLAT if body.get(key) is not None}
    rest = {key: value for key, value in body.items() if key not in _FLAT}
    config = {_SAMPLING[key]: value for key, value in flat.items() if key in _SAMPLING}
    if isinstance(stop := flat.get("stop"), str):
        config["stopSequences"] = [stop]
    if effort := flat.get("reasoning_effort"):
        config["thinkingConfig"] = {"thinkingBudget": _BUDGETS.get(str(effort), _BUDGETS["high"])}
    config |= _format(flat.get("response_format")) or {}
    calling = _calling_config(flat.get("tool_choice")) or {}
    for name, fields in (("generationConfig", config), ("toolConfig", calling)):
        if fields:
            own = given if isinstance(given := value_at(rest, name), dict) else {}
            rest[key_of(rest, name)] = own | {
                key_of(own, field): value for field, value in fields.items() if value_at(own, field) is None
            }
    return rest


def _calling(body: Json) -> Json:
    return object_at(object_at(body, "toolConfig"), "functionCallingConfig")


def _effort(thinking: Json) -> str | None:
    level, budget = str(value_at(thinking, "thinkingLevel")).lower(), value_at(thinking, "thinkingBudget")
    if level in ("minimal", "low", "medium", "high"):
        return level
    if not isinstance(budget, int | float) or budget < 0:  # A negative budget leaves it to the model.
        return None
    return effort_for(budget) if budget else "none"


def _format(response_format: Any) -> Json | None:
    match response_format:
        case {"type": "json_schema", "json_schema": {"schema": schema}}:
            return {"responseMimeType": "application/json", "responseJsonSchema": schema}
        case {"type": "json_object"}:
            return {"responseMimeType": "application/json"}
        case {"type": "text"}:
            return {}
    return None


def _calling_config(choice: Any) -> Json | None:
    match choice:
        case "auto":
            return {}
        case str() if choice in _MODES:
            return {"functionCallingConfig": {"mode": _MODES[choice]}}
        case {"function": {"name": name}}:
            return {"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": [name]}}
    return None
