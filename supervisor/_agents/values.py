"""Users' values as JSON, and back. Nothing is unpickled, and reading imports no module."""

import math
import sys
import weakref
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any, get_args

import msgspec

from supervisor._journal.records import Packed
from supervisor.errors import ConfigError

_COLLECTIONS: dict[str, Any] = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_packed_classes: weakref.WeakValueDictionary[str, type] = weakref.WeakValueDictionary()


def pack(value: Any, what: str = "the value") -> Packed:
    """Copy a value. Raises `ConfigError` if JSON cannot hold it."""
    try:
        return _pack(value)
    except Exception as error:  # a class's own serialiser may raise anything
        cause = "it holds itself" if isinstance(error, RecursionError) else error
        raise ConfigError(
            f"{what} cannot be stored ({cause}); use JSON values, dataclasses, msgspec structs or pydantic "
            "models, and for a run use its id"
        ) from None


def try_to_pack(value: Any) -> Packed | None:
    try:
        return pack(value)
    except ConfigError:
        return None


def unpack(packed: Packed, hint: Any = object) -> Any:
    """Make the value again. One whose class is not loaded, or no longer fits it, comes back as plain data."""
    if packed.type in _COLLECTIONS or packed.type == "dict":
        items = (unpack(msgspec.convert(item, Packed)) for item in packed.data)
        return _COLLECTIONS.get(packed.type, dict)(items)
    if packed.type == "float":
        return float(packed.data)
    data = msgspec.to_builtins(packed.data)
    if packed.type and (kind := _find(packed.type, hint)):
        try:
            return msgspec.convert(data, kind, dec_hook=decode_other, str_keys=True)
        except Exception:
            return data
    return data


def know_classes(hint: Any) -> None:
    """Let `unpack` find the classes in an annotation, even those that were defined in a function."""
    _packed_classes.update({_name(kind): kind for kind in classes_in(hint)})


def _pack(value: Any) -> Packed:
    if _is_plain(value):
        return Packed(msgspec.to_builtins(value))
    kind = type(value)
    if kind is float:
        return Packed(repr(value), "float")
    if kind is dict or kind in _COLLECTIONS.values():
        items = value.items() if kind is dict else value
        return Packed([msgspec.to_builtins(_pack(item)) for item in items], kind.__name__)
    _packed_classes[_name(kind)] = kind
    return Packed(msgspec.to_builtins(value, enc_hook=encode_other, str_keys=True), _name(kind))


def _is_plain(value: Any) -> bool:
    if type(value) is list:
        return all(map(_is_plain, value))
    if type(value) is dict:
        return all(type(key) is str and _is_plain(item) for key, item in value.items())
    return value is None or type(value) in (str, int, bool) or (type(value) is float and math.isfinite(value))


def encode_other(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    if isinstance(value, PurePath):
        return str(value)
    raise TypeError(f"it holds a {type(value).__name__}")


def decode_other(kind: Any, data: Any) -> Any:
    if hasattr(kind, "model_validate_json"):  # A strict model takes a date as text only from JSON.
        return kind.model_validate_json(msgspec.json.encode(data))
    if kind is object:
        return data
    if issubclass(kind, PurePath):
        return kind(data)
    raise TypeError(kind)


def _name(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def _find(name: str, hint: Any) -> type | None:
    if hinted := next((kind for kind in classes_in(hint) if _name(kind) == name), None):
        return hinted
    module, _, path = name.partition(":")
    found: Any = sys.modules.get(module)
    for attribute in path.split("."):
        found = getattr(found, attribute, None)
    return found if isinstance(found, type) else _packed_classes.get(name)


def classes_in(hint: Any) -> Iterator[type]:
    if isinstance(hint, type):
        yield hint
    for member in hint if isinstance(hint, tuple) else get_args(hint):
        yield from classes_in(member)
