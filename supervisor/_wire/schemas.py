"""Rewrites a tool's schema into the one shape that every API takes: a plain object at its root."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from supervisor._wire.types import Json
from supervisor.messages import ToolSchema

_REFUSED_AT_ROOT = frozenset(
    ("anyOf", "oneOf", "allOf", "$ref", "not", "enum", "const", "if", "then", "else")
)
_DEFINED = ("#/$defs/", "#/definitions/")
_MAX_PARTS = 256
"""References may form a circle, or multiply."""


def with_plain_root(tool: ToolSchema) -> ToolSchema:
    """Return the tool with the properties of all its schema's branches in one object.

    The result accepts all that the original did, so the tool itself must still check its arguments. The
    description gains the sets of arguments that the alternatives require.
    """
    root = tool.parameters
    if _REFUSED_AT_ROOT.isdisjoint(root):
        return tool
    variants: dict[str, list[Any]] = {}
    choices: list[str] = []
    budget = iter(range(_MAX_PARTS))

    def gather(schema: Any) -> dict[str, None]:
        """Collect a schema's properties, and return the names that it always requires, in order."""
        if not isinstance(schema, dict) or next(budget, None) is None:
            return {}
        properties = schema.get("properties")
        for name, variant in properties.items() if isinstance(properties, dict) else ():
            if variant not in variants.setdefault(name, []):
                variants[name].append(variant)
        required = dict.fromkeys(name for name in _listed(schema, "required") if isinstance(name, str))
        for part in (*_listed(schema, "allOf"), _target(schema.get("$ref"), root)):
            required |= gather(part)
        for key in ("anyOf", "oneOf"):
            if branches := [gather(branch) for branch in _listed(schema, key)]:
                required |= {name: None for name in branches[0] if all(name in each for each in branches)}
                if all(each.keys() - required.keys() for each in branches):
                    choices.append(" or ".join(dict.fromkeys(f"({', '.join(each)})" for each in branches)))
        gather(schema.get("then"))
        gather(schema.get("else"))
        return required

    required = gather(root)
    plain = {key: value for key, value in root.items() if key not in _REFUSED_AT_ROOT}
    plain.pop("discriminator", None)
    plain["type"] = "object"
    plain["properties"] = {name: _either(found) for name, found in variants.items()}
    if required:
        plain["required"] = list(required)
    hints = (f"Give the arguments {choice}." for choice in dict.fromkeys(choices))
    return replace(tool, description="\n\n".join(filter(None, (tool.description, *hints))), parameters=plain)


def as_property(schema: Json, name: str) -> Json:
    """Return the schema of an object that has one property, whose references lead where they did."""

    def moved(node: Any) -> Any:
        if isinstance(node, list):
            return [moved(item) for item in node]
        if not isinstance(node, dict):
            return node
        target = node.get("$ref")
        if isinstance(target, str) and target.split("/")[0] == "#" and not target.startswith(_DEFINED):
            node = node | {"$ref": f"#/properties/{name}{target[1:]}"}
        return {key: moved(value) for key, value in node.items()}

    inner = {key: value for key, value in moved(schema).items() if key not in ("$schema", "$id")}
    shared = {key: inner.pop(key) for key in ("$defs", "definitions") if key in inner}
    outer = {"type": "object", "properties": {name: inner}, "required": [name], "additionalProperties": False}
    return outer | shared


def _either(variants: list[Any]) -> Any:
    return variants[0] if len(variants) == 1 else {"anyOf": variants}


def _listed(schema: Json, key: str) -> Iterator[Any]:
    return iter(value if isinstance(value := schema.get(key), list) else ())


def _target(reference: Any, root: Json) -> Any:
    """Return what a reference within the schema points to, or None."""
    if not isinstance(reference, str) or not reference.startswith("#/"):
        return None
    node: Any = root
    for step in reference.split("/")[1:]:
        node = node.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(node, dict) else None
    return node
