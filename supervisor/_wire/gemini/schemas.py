"""Reads a schema, which Gemini takes either as JSON Schema or in its own subset of OpenAPI."""

from typing import Any

from supervisor._wire.gemini.spelling import camel, value_at
from supervisor._wire.types import Json

_TYPES = ("type_unspecified", "string", "number", "integer", "boolean", "array", "object", "null")
"""In the order of their numbers, which some clients send in their place."""
_COUNTS = ("minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties")
_ONLY_GEMINI = ("nullable", "propertyOrdering", "example")


def schema_at(holder: Json, name: str) -> Any:
    """Return the JSON Schema in the field `{name}JsonSchema`, or in its OpenAPI twin; or None."""
    twin = "parameters" if name == "parameters" else f"{name}Schema"
    return value_at(holder, f"{name}JsonSchema") or _as_json_schema(value_at(holder, twin))


def _as_json_schema(given: Any) -> Any:
    if isinstance(given, list):
        return [_as_json_schema(each) for each in given]
    if not isinstance(given, dict):
        return given
    schema: Json = {}
    for key, value in given.items():
        name = camel(key)
        if value is None or name in _ONLY_GEMINI:
            continue
        if name in ("properties", "defs", "$defs") and isinstance(value, dict):
            members = {member: _as_json_schema(each) for member, each in value.items()}
            schema["$defs" if name == "defs" else name] = members
        elif name in ("items", "anyOf", "additionalProperties"):
            schema[name] = _as_json_schema(value)
        elif name == "ref" and isinstance(value, str):
            schema["$ref"] = value.replace("#/defs/", "#/$defs/")
        elif name in _COUNTS and isinstance(value, str) and value.isdecimal() and len(value) < 20:
            schema[name] = int(value)  # Protocol buffers write a 64-bit number as text.
        elif name != "type":
            schema[name] = value
        elif (kind := _type(value)) != _TYPES[0]:
            schema[name] = kind
    return {"anyOf": [schema, {"type": "null"}]} if given.get("nullable") and schema else schema


def _type(value: Any) -> Any:
    if type(value) is int and 0 <= value < len(_TYPES):
        return _TYPES[value]
    return value.lower() if isinstance(value, str) else value
