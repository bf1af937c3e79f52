"""Reads the fields of a client's request, and names the one that is malformed.

Each function takes an object and a key. If the field is not what it should be, `Malformed` holds on to
that object, and `naming_fields` then searches the body for it. So no path is built for a valid request,
and a field that is never read is never refused. An optional field that is absent, null or empty reads
as empty.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

from supervisor._wire.types import BadRequest, Json


class Malformed(TypeError):
    """`holder[key]` is missing, or is not what was `expected`."""

    def __init__(self, holder: Json | list[Any], key: str | int, expected: str) -> None:
        super().__init__(f"{key}: expected {expected}")
        self.holder, self.key, self.expected = holder, key, expected


@contextmanager
def naming_fields(body: Json) -> Iterator[None]:
    """Turn `Malformed` into a `BadRequest` that gives the field's path in `body`."""
    try:
        yield
    except Malformed as error:
        path = _path_to(error.holder, body) + _step(error.key)
        raise BadRequest(f"{path.removeprefix('.')}: expected {error.expected}") from None


def string_at(holder: Json, key: str, *, required: bool = False) -> str:
    """A `required` string must be present, but may be null."""
    value = holder.get(key)
    if isinstance(value, str):
        return value
    if value is None and (not required or key in holder):
        return ""
    raise Malformed(holder, key, "a string")


def choice_at(holder: Json, key: str, choices: Collection[str]) -> str:
    value = holder.get(key)
    if isinstance(value, str) and value in choices:
        return value
    raise Malformed(holder, key, f"one of {', '.join(choices)}")


def number_at(holder: Json, key: str) -> float:
    value = holder.get(key) or 0
    if isinstance(value, int | float):
        return value
    raise Malformed(holder, key, "a number")


def object_at(holder: Json, key: str, *, required: bool = False) -> Json:
    value = holder.get(key)
    if isinstance(value, dict):
        return value
    if value or required:
        raise Malformed(holder, key, "an object")
    return {}


def objects_at(
    holder: Json, key: str, *, required: bool = False, expected: str = "a list of objects"
) -> list[Json]:
    value = holder.get(key)
    if not isinstance(value, list):
        if value or required:
            raise Malformed(holder, key, expected)
        return []
    for item in value:
        if not isinstance(item, dict):
            raise Malformed(value, value.index(item), "an object")
    return value


def parts_at(holder: Json, key: str, *, required: bool = False) -> list[Json]:
    """Read the parts of a field that may also be a string, once the caller has seen that it is not one."""
    return objects_at(holder, key, required=required, expected="a string or a list of objects")


def _path_to(wanted: object, body: Json) -> str:
    pending: list[tuple[Any, str]] = [(body, "")]
    while pending:
        value, path = pending.pop()
        if value is wanted:
            return path
        members = value.items() if isinstance(value, dict) else enumerate(value)
        pending += ((item, path + _step(key)) for key, item in members if isinstance(item, dict | list))
    return ""


def _step(key: str | int) -> str:
    return f"[{key}]" if isinstance(key, int) else f".{key}"
