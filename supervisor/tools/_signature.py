"""What a function takes: told to the model as a schema, and checked on the way back."""

import functools
import inspect
import typing
from collections.abc import Callable
from contextlib import suppress
from inspect import Parameter
from types import SimpleNamespace
from typing import Annotated, Any
from weakref import WeakKeyDictionary

import msgspec

from supervisor.errors import ConfigError
from supervisor.tools._schema import Schema, decode_custom, schemas_of

_OBJECT = msgspec.json.Decoder(dict[str, msgspec.Raw] | None)


class BadArguments(Exception):
    """The model's arguments do not fit. The text is written for the model."""


class Signature:
    """A function's parameters. Those that a partial has bound are hidden, and cannot be overridden."""

    def __init__(self, function: Callable[..., Any]) -> None:
        source, self._hidden = _unwrap(function)
        if inspect.isgeneratorfunction(source) or inspect.isasyncgenfunction(source):
            raise ConfigError("it is a generator; return the whole result")
        self.description, notes = _read_docstring(function, source)
        parameters = _parameters(function, self._hidden)
        types = [_annotation(parameter, source) for parameter in parameters]
        self._decoders = {p.name: _decoder(p.name, kind) for p, kind in zip(parameters, types, strict=True)}
        self._named = {p.name: p for p in parameters if p.kind is not Parameter.VAR_KEYWORD}
        self._extra = next((self._decoders[p.name] for p in parameters if p.name not in self._named), None)

        schemas, definitions = schemas_of(types)
        properties: Schema = {}
        self.schema: Schema = {"type": "object", "properties": properties, "additionalProperties": False}
        for parameter, kind, schema in zip(parameters, types, schemas, strict=True):
            if parameter.name not in self._named:
                self.schema["additionalProperties"] = schema or True
                continue
            if note := _annotated_note(kind) or notes.get(parameter.name):
                schema["description"] = note
            if parameter.default is Parameter.empty:
                self.schema.setdefault("required", []).append(parameter.name)
            else:
                with suppress(TypeError, ValueError):  # A sentinel has no JSON form.
                    schema["default"] = msgspec.json.decode(msgspec.json.encode(parameter.default))
            properties[parameter.name] = schema
        if definitions:
            self.schema["$defs"] = definitions

    def bind(self, arguments: str) -> tuple[list[Any], dict[str, Any]]:
        """Turn the model's JSON into arguments, or raise `BadArguments` with every fault in it."""
        try:
            given = _OBJECT.decode(arguments.strip() or "{}") or {}
        except msgspec.ValidationError:
            raise BadArguments("they must be one JSON object") from None
        except (ValueError, RecursionError) as error:
            raise BadArguments(f"they are not valid JSON ({error})") from None

        values, faults = {}, []
        for name, raw in given.items():
            parameter = self._named.get(name)
            decoder = self._decoders[name] if parameter else self._extra
            if decoder is None or name in self._hidden:
                faults.append(f"{name!r} is not a parameter")
                continue
            try:
                values[name] = decoder.decode(raw)
            except (ValueError, RecursionError) as error:
                # Models often write null for a parameter that they mean to leave out.
                if not (parameter and parameter.default is not Parameter.empty and bytes(raw) == b"null"):
                    faults.append(f"{name!r}: {error}")
        faults += (f"{name!r} is missing" for name in self.schema.get("required", ()) if name not in given)
        if faults:
            raise BadArguments("; ".join(faults))
        positional = (p for p in self._named.values() if p.kind is Parameter.POSITIONAL_ONLY)
        return [values.pop(p.name, p.default) for p in positional], values

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self._named)

    @property
    def takes_others(self) -> bool:
        return self._extra is not None

    def by_name(self, args: list[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Return what `bind` gave, with the defaults of the parameters that it left out."""
        positional = (p.name for p in self._named.values() if p.kind is Parameter.POSITIONAL_ONLY)
        defaults = {name: parameter.default for name, parameter in self._named.items()}
        return defaults | dict(zip(positional, args, strict=True)) | kwargs


_functions: WeakKeyDictionary[object, Signature] = WeakKeyDictionary()
_methods: WeakKeyDictionary[object, Signature] = WeakKeyDictionary()


def signature_of(function: Callable[..., Any]) -> Signature:
    """Read `function` once. A method is read once for all instances."""
    cache, key = (_methods, function.__func__) if inspect.ismethod(function) else (_functions, function)
    with suppress(KeyError, TypeError):
        return cache[key]
    signature = Signature(function)
    with suppress(TypeError):  # It has no hash, or takes no weak reference.
        cache[key] = signature
    return signature


def _unwrap(function: Any) -> tuple[Any, set[str]]:
    """The function whose source holds the annotations, and the keywords bound on the way to it."""
    bound: set[str] = set()
    while True:
        if isinstance(function, functools.partial):
            bound.update(function.keywords)
            function = function.func
        elif inspect.ismethod(function):
            function = function.__func__
        elif hasattr(function, "__wrapped__"):
            function = function.__wrapped__
        else:
            return (function if inspect.isroutine(function) else type(function).__call__), bound


def _parameters(function: Callable[..., Any], hidden: set[str]) -> list[Parameter]:
    try:
        parameters = [p for p in inspect.signature(function).parameters.values() if p.name not in hidden]
    except (TypeError, ValueError) as error:
        raise ConfigError(f"its signature cannot be read ({error}); wrap it in a function") from None
    if parameters and parameters[0].name == "self":
        raise ConfigError("it is a method with no instance; give instance.method")
    for parameter in parameters:
        if parameter.kind is Parameter.VAR_POSITIONAL:
            raise ConfigError(
                f"a model cannot fill *{parameter.name}; "
                "take a list, or use functools.wraps if this is a decorator's wrapper"
            )
    return parameters


def _annotation(parameter: Parameter, source: Any) -> Any:
    """Resolved one at a time, so that a return type imported only for type checking does no harm."""
    if parameter.annotation is Parameter.empty:
        return Any
    holder = SimpleNamespace(__annotations__={"it": parameter.annotation})
    try:
        return typing.get_type_hints(holder, getattr(source, "__globals__", {}), include_extras=True)["it"]
    except Exception as error:
        raise ConfigError(
            f"the annotation of {parameter.name!r} cannot be resolved ({error}); "
            "define or import its type at the top level of the module"
        ) from None


def _decoder(name: str, kind: Any) -> msgspec.json.Decoder[Any]:
    try:
        schemas_of([kind])
        return msgspec.json.Decoder(kind, strict=False, dec_hook=decode_custom)
    except Exception as error:
        raise ConfigError(
            f"parameter {name!r} cannot come from JSON ({error}); "
            "change its type, or bind it with functools.partial"
        ) from None


def _annotated_note(kind: Any) -> str | None:
    for extra in typing.get_args(kind)[1:] if typing.get_origin(kind) is Annotated else ():
        if isinstance(note := getattr(extra, "description", extra), str):
            return note
    return None


def _read_docstring(function: Any, source: Any) -> tuple[str, dict[str, str | None]]:
    while isinstance(function, functools.partial) and "__doc__" not in vars(function):
        function = function.func
    text = inspect.cleandoc(function.__doc__ or source.__doc__ or "")
    if "\n" not in text:
        return text, {}
    import docstring_parser  # Slow to import, and most programs never get here.

    try:
        parsed = docstring_parser.parse("\n" + text)
    except Exception:  # Prose that only looks like one of its styles.
        return text, {}
    notes = {param.arg_name: param.description for param in parsed.params}
    if not notes:
        return text, {}
    gap = "\n\n" if parsed.blank_after_short_description else "\n"
    prose = gap.join(filter(None, (parsed.short_description, parsed.long_description)))
    if parsed.returns and parsed.returns.description:
        prose += f"\n\nReturns: {parsed.returns.description}"
    return prose.strip(), notes
