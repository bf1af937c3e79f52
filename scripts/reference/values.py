"""Describes a Python type in the words of TOML or of JSON."""

from collections.abc import Callable, Mapping
from os import PathLike
from types import UnionType
from typing import NamedTuple, Union, get_args, get_origin

from msgspec import inspect as types

from scripts.reference.markdown import listed

_BOUNDS = {"gt": "above", "ge": "from", "lt": "below", "le": "up to"}


class Notation(NamedTuple):
    mapping: str
    null: str
    """Empty if there is no way to write it."""
    links_structs: bool


TOML = Notation(mapping="table", null="", links_structs=False)
JSON = Notation(mapping="object", null="null", links_structs=True)


def type_words(annotation: object, notation: Notation) -> str:
    return listed(_alternatives(_inspected(annotation), notation))


def _inspected(annotation: object) -> types.Type:
    """msgspec inspects only what it could decode, which a constructor's arguments need not be."""
    if get_origin(annotation) in (Union, UnionType):
        return types.UnionType(tuple(map(_inspected, get_args(annotation))))
    return types.type_info(dict if get_origin(annotation) is Mapping else annotation)


def _alternatives(info: types.Type, notation: Notation) -> list[str]:
    match info:
        case types.Metadata(extra_json_schema={"title": title}):
            return [title]
        case types.Metadata():
            return _alternatives(info.type, notation)
        case types.UnionType():
            # The order of a union's members depends on the version of Python.
            words = {word for member in info.types for word in _alternatives(member, notation)}
            return sorted(words, key=lambda word: (word == notation.null, word.startswith("array"), word))
        case types.LiteralType():
            return [f'`"{value}"`' for value in sorted(map(str, info.values))]
        case types.NoneType():
            return [notation.null] if notation.null else []
        case types.BoolType():
            return ["boolean"]
        case types.IntType() | types.FloatType():
            return [_number(info)]
        case types.StrType():
            return ["string"]
        case types.CustomType() if info.cls is PathLike:
            return ["string"]
        case types.CustomType() if info.cls is Callable:  # type: ignore[comparison-overlap]
            return ['`"module:function"`']
        case types.CollectionType():
            return [f"array of {listed([f'{word}s' for word in _alternatives(info.item_type, notation)])}"]
        case types.StructType() if notation.links_structs:
            return [f"[{info.cls.__name__}](#{info.cls.__name__.lower()})"]
        case types.DictType(key_type=types.LiteralType() as keys):
            names = [f"`{name}`" for name in sorted(map(str, keys.values))]
            return [f"{notation.mapping} of {listed(names, 'and')}"]
        case types.DictType() | types.StructType():
            return [notation.mapping]
    raise TypeError(f"there are no words for the type {info}; add them to {__name__}")


def _number(info: types.IntType | types.FloatType) -> str:
    bounds = {words: getattr(info, name) for name, words in _BOUNDS.items()}
    limits = [f"{words} {limit:,.10g}" for words, limit in bounds.items() if limit is not None]
    return " ".join(["integer" if isinstance(info, types.IntType) else "number", *limits])
