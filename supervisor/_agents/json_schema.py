"""Checks answers against a JSON schema. Nothing is ever fetched for it."""

import json
from collections.abc import Mapping
from itertools import islice
from typing import Any

import jsonschema
import msgspec
import referencing
import referencing.exceptions
import referencing.jsonschema

from supervisor.errors import ConfigError
from supervisor.tools._results import fit

_FAULTS = 10
_FAULT_CHARS = 300


class SchemaDecoder:
    """A schema that is not valid, or that refers to anything outside itself, raises `ConfigError` here."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        try:
            self.schema: dict[str, Any] = json.loads(json.dumps(dict(given), allow_nan=False))
        except (TypeError, ValueError, RecursionError) as error:
            raise ConfigError(f"output_type: the schema is not JSON ({error})") from None
        try:
            jsonschema.Draft202012Validator({"properties": {"$schema": {"type": "string"}}}).validate(given)
            kind = jsonschema.validators.validator_for(self.schema, jsonschema.Draft202012Validator)
            kind.check_schema(self.schema)
            self._validator = kind(self.schema, registry=referencing.Registry())
            root = referencing.Resource.from_contents(self.schema, referencing.jsonschema.DRAFT202012)
            _resolve_all(root, referencing.Registry().resolver_with_root(root))
            for sample in (None, {}, []):  # type: ignore[var-annotated]
                list(self._validator.iter_errors(sample))
        except (jsonschema.SchemaError, jsonschema.ValidationError) as error:
            raise ConfigError(f"output_type: this is not a valid JSON schema: {_fault(error)}") from None
        except RecursionError:
            raise ConfigError("output_type: the schema's references go round in a circle") from None
        if self.schema and self.schema.keys().isdisjoint(kind.VALIDATORS):
            raise ConfigError(
                "output_type: the schema has no keyword that checks anything; "
                'describe fields as in {"type": "object", "properties": {...}}'
            )

    def decode(self, text: str) -> Any:
        """Return plain data, or raise `ValueError` with the first few faults."""
        data = msgspec.json.decode(text)
        errors = islice(self._validator.iter_errors(data), _FAULTS)
        if faults := [_fault(jsonschema.exceptions.best_match([error])) for error in errors]:
            raise ValueError("; ".join(faults))
        return data


def _resolve_all(resource: Any, resolver: Any) -> None:
    """The validator would find a bad reference only when an answer led to it."""
    for keyword in ("$ref", "$dynamicRef") if isinstance(resource.contents, dict) else ():
        if isinstance(reference := resource.contents.get(keyword), str):
            try:
                resolver.lookup(reference)
            except (referencing.exceptions.Unresolvable, ValueError, TypeError):
                raise ConfigError(
                    f"output_type: {keyword} {reference!r} is not within the schema, and nothing is fetched; "
                    "put it under $defs"
                ) from None
    for inner in resource.subresources():
        _resolve_all(inner, resolver.in_subresource(inner))


def _fault(error: Any) -> str:
    return f"{fit(error.message, _FAULT_CHARS)} - at `{error.json_path}`"
