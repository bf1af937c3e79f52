"""Structured output: the request fields that make a model's reply fit a JSON schema."""

from collections.abc import Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any

from supervisor._wire.types import Json

_OWN_FORMATS = (
    *("response_format", "format", "grammar", "json_schema", "structured_outputs", "output_format"),
    *(
        "guided_json",
        "guided_regex",
        "guided_choice",
        "guided_grammar",
        "text.format",
        "output_config.format",
    ),
    *(f"generationConfig.{name}" for name in ("responseSchema", "responseJsonSchema", "responseMimeType")),
)
_DEFINITIONS = ("$defs", "definitions")
_SHAPES = ("type", "enum", "const", "$ref")
_NOT_STRICT = frozenset(("allOf", "prefixItems", "patternProperties", "if", "$dynamicRef"))
_STRING_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
_PLAIN_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}


class _TooLoose(Exception):
    pass


def own_format(options: Mapping[str, Any]) -> str | None:
    """The first of a user's options that says what form the reply must have."""
    for path in _OWN_FORMATS:
        value: Any = options
        for key in path.split("."):
            value = value.get(key) if isinstance(value, Mapping) else None
        if value and value != {"type": "text"}:
            return path
    return None


def response_format(schema: Json, *, at_openai: bool) -> Json | None:
    """OpenAI holds a model to a schema only in its strict subset, and takes only an object.

    Other servers compile a grammar, which gains from the limits that the subset leaves out.
    """
    form: Json = {"name": "answer", "schema": schema}
    if at_openai:
        if schema.get("type") != "object":
            return None
        closed = strict(schema, all_required=True)
        form |= {"schema": closed or schema, "strict": closed is not None}
    return {"type": "json_schema", "json_schema": form}


def strict(schema: Json, *, all_required: bool) -> Json | None:
    """Return the schema in the subset that OpenAI and Anthropic enforce, or None if that would spoil it.

    Objects are closed, and limits such as `minimum` are left to the supervisor's own check. A map would have
    to be empty there. With `all_required`, so would a field have to be made up that may only be left out.
    """

    def rewrite(node: Any) -> Json:
        if not isinstance(node, dict) or not _NOT_STRICT.isdisjoint(node):
            raise _TooLoose
        new = {key: node[key] for key in _SHAPES if key in node}
        if branches := node.get("anyOf") or node.get("oneOf"):
            if "properties" in node:
                raise _TooLoose
            new = {"anyOf": [rewrite(branch) for branch in branches]}
        elif not new:
            raise _TooLoose
        elif new.keys() <= {"enum", "const"}:
            new = _typed_choices(new.get("enum") or [new.get("const")])
        kinds = kind if isinstance(kind := new.get("type"), list) else [kind]
        if "object" in kinds:
            new |= closed_object(node)
        if "array" in kinds:
            new["items"] = rewrite(node.get("items"))
        if node.get("format") in _STRING_FORMATS:
            new["format"] = node["format"]
        if "description" in node and "$ref" not in new:
            new["description"] = node["description"]
        for key in _DEFINITIONS:
            if key in node:
                new[key] = {name: rewrite(each) for name, each in node[key].items()}
        return new

    def closed_object(node: Json) -> Json:
        fields, required = node.get("properties"), node.get("required", [])
        if not fields or node.get("additionalProperties") or not fields.keys() >= set(required):
            raise _TooLoose
        properties = {name: rewrite(each) for name, each in fields.items()}
        if all_required:
            if not all(name in required or "default" in each for name, each in fields.items()):
                raise _TooLoose
            required = list(fields)
        return {"properties": properties, "required": required, "additionalProperties": False}

    try:
        return rewrite(schema)
    except (_TooLoose, TypeError):  # An old draft may give a keyword another shape.
        return None


def is_recursive(schema: Json) -> bool:
    """Whether a reference leads back to itself, or to a place that is not among the root's definitions."""
    parts = {f"#/{key}/{name}": part for key in _DEFINITIONS for name, part in schema.get(key, {}).items()}
    leads_to = {name: set(_references(part)) for name, part in parts.items()}
    try:
        TopologicalSorter(leads_to).prepare()
    except CycleError:
        return True
    return not parts.keys() >= set(_references(schema))


def within(options: Mapping[str, Any], table: str, form: Json) -> Json:
    """Return the option `table` with this format, and with whatever else the user has put in it."""
    given = options.get(table)
    return {table: {**(given if isinstance(given, Mapping) else {}), "format": form}}


def _typed_choices(choices: list[Any]) -> Json:
    """OpenAI wants a `type` beside a list of choices, and Anthropic takes only plain values in one."""
    if not all(type(choice) in _PLAIN_TYPES for choice in choices):
        raise _TooLoose
    branches = [
        {"type": name, "enum": alike}
        for kind, name in _PLAIN_TYPES.items()
        if (alike := [choice for choice in choices if type(choice) is kind])
    ]
    return {"anyOf": branches} if branches[1:] else branches[0]


def _references(node: Any) -> Iterator[str]:
    if isinstance(node, dict) and isinstance(target := node.get("$ref"), str):
        yield target
    for inner in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from _references(inner)
