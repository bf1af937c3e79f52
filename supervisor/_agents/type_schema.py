"""The JSON schema of a Python type, and the functions that read JSON as that type.

msgspec does both, unless the type names Pydantic's classes. If one library cannot, the other is tried.
"""

import importlib
import json
from collections.abc import Callable
from contextlib import suppress
from types import UnionType
from typing import Any, NamedTuple, Union, get_args, get_origin

import msgspec
from typing_extensions import is_typeddict

from supervisor._agents.values import classes_in, decode_other
from supervisor.errors import ConfigError
from supervisor.tools._results import fit
from supervisor.tools._schema import Schema, schemas_of

_KINDS = "a dataclass, a msgspec struct, a TypedDict, a Pydantic model, or a JSON schema as a dict"

Decode = Callable[[str], Any]


class _Reader(NamedTuple):
    described: Any
    """A type that has the same schema, and that `schemas_of` takes."""
    decode: Decode


def schema_and_decoders(kind: Any) -> tuple[Schema, list[Decode]]:
    """Each member of a union has its own decoder, since msgspec takes only unions of tagged structs."""
    if not (isinstance(kind, type) or get_origin(kind) or hasattr(kind, "__value__")):
        raise ConfigError(f"output_type: {fit(repr(kind), 100)} is not a type; give {_KINDS}")
    is_union = get_origin(kind) in (Union, UnionType)
    try:
        readers = [_reader(member) for member in (get_args(kind) if is_union else (kind,))]
        schemas, definitions = schemas_of([reader.described for reader in readers])
        schemas = [
            _in_written_order(each, reader.described) for each, reader in zip(schemas, readers, strict=True)
        ]
        schema = {"anyOf": schemas} if is_union else schemas[0]
        schema |= {"$defs": definitions} if definitions else {}
        return json.loads(json.dumps(schema)), [reader.decode for reader in readers]
    except Exception as error:
        name = kind.__name__ if isinstance(kind, type) else kind
        raise ConfigError(f"output_type: {name} cannot come from JSON ({error}); {_fix(error)}") from None


def _reader(kind: Any) -> _Reader:
    """Raises the error of the library that the type was written for."""
    is_pydantic = any(hasattr(each, "__pydantic_validator__") for each in classes_in(kind))
    first, second = (_by_pydantic, _by_msgspec) if is_pydantic else (_by_msgspec, _by_pydantic)
    try:
        return first(kind)
    except Exception:
        with suppress(Exception):
            return second(kind)
        raise


def _by_msgspec(kind: Any) -> _Reader:
    schemas_of([kind])
    return _Reader(kind, msgspec.json.Decoder(kind, strict=False, dec_hook=decode_other).decode)


def _by_pydantic(kind: Any) -> _Reader:
    if isinstance(kind, type) and hasattr(kind, "model_validate_json"):
        return _Reader(kind, kind.model_validate_json)
    model = importlib.import_module("pydantic").RootModel[kind]
    schemas_of([model])
    return _Reader(model, lambda text: model.model_validate_json(text).root)


def _in_written_order(schema: Schema, kind: Any) -> Schema:
    """msgspec sorts a TypedDict's fields, but a model must be able to give its reasons before its verdict."""
    if not is_typeddict(kind):
        return schema
    return schema | {"properties": {name: schema["properties"][name] for name in kind.__annotations__}}


def _fix(error: Exception) -> str:
    if isinstance(error, NameError):
        return "define or import that at the top of the module, where a postponed annotation is looked up"
    if "unions may not contain" in str(error):
        return "use msgspec structs with tags, or install pydantic, which reads any union"
    return f"give {_KINDS}"
