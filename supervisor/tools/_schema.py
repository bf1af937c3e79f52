"""JSON Schema from annotations, and the types that msgspec needs help with."""

from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

import msgspec

Schema = dict[str, Any]

_DEFS = "#/$defs/"
_JSON_TYPES = {str: "string", int: "integer", bool: "boolean"}
_SUBSCHEMAS = ("items", "prefixItems", "anyOf", "oneOf", "allOf", "additionalProperties")


def decode_custom(kind: Any, value: Any) -> Any:
    """msgspec's `dec_hook`, for paths and pydantic models."""
    if hasattr(kind, "model_validate"):
        return kind.model_validate(value)
    if kind is object:
        return value
    if not isinstance(value, str):
        raise TypeError("Expected a path, as `str`")
    return kind(value)


def schemas_of(types: Sequence[Any]) -> tuple[list[Schema], Schema]:
    """One schema for each type, and the `$defs` that they share. Raises TypeError if a type has none.

    Only recursive types stay behind a `$ref`, since many servers and small models cannot follow one.
    """
    custom: Schema = {}

    def describe(kind: Any) -> Schema:
        if hasattr(kind, "model_json_schema"):
            schema: Schema = kind.model_json_schema()
            custom.update(schema.pop("$defs", {}))
            return schema
        if kind is object:
            return {"description": "Any JSON value."}
        if isinstance(kind, type) and issubclass(kind, PurePath):
            return {"type": "string"}
        raise TypeError(f"{getattr(kind, '__name__', kind)} has no JSON form")

    schemas, components = msgspec.json.schema_components(types, schema_hook=describe)
    known = custom | components
    kept: Schema = {}

    def inline(node: Any, inside: tuple[str, ...]) -> Any:
        if isinstance(node, list):
            return [inline(item, inside) for item in node]
        if not isinstance(node, dict):
            return node
        # A discriminator's mapping points into `$defs`; the tag is in each branch anyway.
        schema = {key: value for key, value in node.items() if key not in ("title", "discriminator")}
        if name := schema.get("$ref", "").removeprefix(_DEFS):
            if name not in inside:
                del schema["$ref"]
                return inline(known[name], (*inside, name)) | schema
            if name not in kept:
                kept[name] = {}
                kept[name] = inline(known[name], (name,))
        for key in schema.keys() & _SUBSCHEMAS:
            schema[key] = inline(schema[key], inside)
        if "properties" in schema:
            schema["properties"] = {key: inline(value, inside) for key, value in schema["properties"].items()}
        if len(kinds := {type(value) for value in schema.get("enum", ())}) == 1 and kinds <= set(_JSON_TYPES):
            schema.setdefault("type", _JSON_TYPES[kinds.pop()])
        return schema

    return [inline(schema, ()) for schema in schemas], kept
