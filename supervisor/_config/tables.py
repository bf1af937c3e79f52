"""Checks of TOML tables, whose errors all read `key: cause; fix`."""

import difflib
import json
import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct
from msgspec import inspect as types

from supervisor.errors import ConfigError

Table = dict[str, Any]
S = TypeVar("S", bound=Struct)

AT_THE_TOP = "at the top of the file, above the first [heading]"
_TOP_LEVEL = ("journal", "retain", "transcripts", "shutdown_seconds")
"""One of these that is added at a file's end lands in its last table."""
_FOUND: dict[type, str] = {str: "a string", list: "an array", dict: "a table"}
_DEFINED_IN = {"providers": "a provider", "mcp": "an MCP server", "agents": "an agent"}
_BOUNDS = {"gt": "above", "ge": "at least", "lt": "below", "le": "at most"}
_fields = cache(msgspec.structs.fields)


def key(table: str, name: str) -> str:
    """The dotted key of `name` in `table`, as TOML spells it."""
    part = name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else json.dumps(name, ensure_ascii=False)
    return f"{table}.{part}" if table else part


def suggest(given: str, choices: Collection[str]) -> str:
    if close := difflib.get_close_matches(given[:100].lower(), choices, 1):
        return f"did you mean {close[0]!r}?"
    return f"use one of: {', '.join(list(choices)[:40])}" if choices else "remove it"


def check_keys(table: Table, known: Collection[str], where: str) -> None:
    for name in table:
        if name not in known:
            fix = f"put it {AT_THE_TOP}" if where and name in _TOP_LEVEL else suggest(name, known)
            raise ConfigError(f"{key(where, name)}: unknown key; {fix}")


def check_choices(names: Iterable[str], choices: Collection[str], where: str) -> None:
    for name in names:
        if name not in choices:
            raise ConfigError(f"{where}: {name!r:.80} is unknown; {suggest(name, choices)}")


def check_defined(names: Iterable[str], tables: Collection[str], section: str, where: str) -> None:
    """Check that each name has a table in the file's `section`."""
    for name in names:
        if name not in tables:
            fix = suggest(name, tables) if tables else f"add a [{key(section, name)}] table"
            raise ConfigError(f"{where}: {name!r} is not {_DEFINED_IN[section]}; {fix}")


def read_struct(table: object, struct: type[S], where: str) -> S:
    """Convert field by field, so that an error names the key and all that it accepts."""
    given = read_value(table, Table, where)
    fields = {field.name: field for field in _fields(struct)}
    check_keys(given, fields, where)
    values = {}
    for name, field in fields.items():
        if name in given:
            values[name] = read_value(given[name], field.type, key(where, name))
        elif field.required:
            raise ConfigError(
                f"{key(where, name)}: missing; add it, as {_wanted(types.type_info(field.type))}"
            )
    with under(where):
        return struct(**values)


def read_value(value: object, kind: Any, where: str) -> Any:
    if isinstance(kind, type) and issubclass(kind, Struct):
        return read_struct(value, kind, where)
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError:
        info = types.type_info(kind)
    if isinstance(info, types.UnionType) and len(real := _without_none(info)) == 1:
        info = real[0]
    if isinstance(value, str) and isinstance(info, types.LiteralType):
        check_choices([value], list(map(str, info.values)), where)
    if isinstance(value, dict) and isinstance(info, types.DictType):
        if isinstance(info.key_type, types.LiteralType):
            check_keys(value, list(map(str, info.key_type.values)), where)
        for name, item in value.items():
            read_value(item, kind.__args__[1], key(where, name))
    found = _FOUND.get(type(value)) or str(value).lower()
    raise ConfigError(f"{where}: {found} does not fit here; use {_wanted(info)}")


def beside(folder: Path, value: object, where: str, *, existing: bool = False) -> Path:
    """Resolve a folder that the config names against `folder`, which holds the config."""
    if not (text := read_value(value, str, where)).strip() or "\0" in text:
        raise ConfigError(f'{where}: {text!r} is not a path; name a folder, such as "."')
    path: Path = folder / os.path.expanduser(text)
    if existing and not os.path.isdir(path):
        raise ConfigError(f"{where}: there is no folder {path}; name one, relative to this file")
    return path


@contextmanager
def under(where: str) -> Iterator[None]:
    """Put a table's key before a constructor's error, which begins with its argument's name."""
    try:
        yield
    except ConfigError as error:
        joint = "." if re.match(r"[\w.\[\]]+: ", str(error)) else ": "
        raise ConfigError(f"{where}{joint}{error}" if where else str(error)) from None


def _without_none(info: types.UnionType) -> list[types.Type]:
    """Return the members of a union other than None, which TOML cannot express."""
    return [one for one in info.types if not isinstance(one, types.NoneType)]


def _wanted(info: types.Type) -> str:
    match info:
        case types.Metadata():
            return _wanted(info.type)
        case types.UnionType():
            return " or ".join(_wanted(one) for one in _without_none(info))
        case types.LiteralType():
            return "one of " + ", ".join(json.dumps(value) for value in info.values)
        case types.IntType() | types.FloatType():
            noun = "a whole number" if isinstance(info, types.IntType) else "a number"
            limits = ((words, getattr(info, name)) for name, words in _BOUNDS.items())
            return ", ".join([noun, *(f"{words} {limit:g}" for words, limit in limits if limit is not None)])
        case types.StrType() if info.max_length:
            return f"a string of {info.min_length or 0} to {info.max_length} characters"
        case types.StrType():
            return "a string in quotes"
        case types.BoolType():
            return "true or false"
        case types.CollectionType(item_type=types.AnyType()):
            return "an array in [brackets]"
        case types.CollectionType():
            return f"an array in [brackets], each item {_wanted(info.item_type)}"
        case _:
            return "a table"
