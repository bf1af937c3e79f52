"""Reads a request's fields as Google's servers do.

A field has a name in camelCase and one in snake_case, and a list may be given as its only item.
"""

import re
from functools import cache
from typing import Any

from supervisor._wire import checked
from supervisor._wire.types import Json

_CAPITAL = re.compile(r"[A-Z]")
_JOINT = re.compile(r"(?<=[a-z])_([a-z])")


def camel(key: str) -> str:
    return _JOINT.sub(lambda match: match[1].upper(), key)


@cache
def _snake(name: str) -> str:
    return _CAPITAL.sub(lambda match: f"_{match[0].lower()}", name)


def key_of(holder: Json, name: str) -> str:
    """Return the key under which `holder` has the field with this camelCase name, or else the name."""
    return other if holder.get(name) is None and (other := _snake(name)) in holder else name


def value_at(holder: Json, name: str) -> Any:
    return holder.get(key_of(holder, name))


def string_at(holder: Json, name: str) -> str:
    return checked.string_at(holder, key_of(holder, name))


def object_at(holder: Json, name: str) -> Json:
    return checked.object_at(holder, key_of(holder, name))


def objects_at(holder: Json, name: str, *, required: bool = False) -> list[Json]:
    key = key_of(holder, name)
    if isinstance(only := holder.get(key), dict):
        return [only]
    return checked.objects_at(holder, key, required=required)


def other_fields(holder: Json, known: tuple[str, ...]) -> list[str]:
    """Name the fields that are set and not `known`. An empty object counts, since it switches a tool on."""
    return [
        key for key, value in holder.items() if camel(key) not in known and value not in (None, [], False)
    ]
