"""An agent's `output_schema` and `output_type`."""

import json
import os
from collections import Counter
from pathlib import Path
from typing import Any

from supervisor._agents.output_type import OutputType
from supervisor._config.imports import import_object
from supervisor._config.reading import read_text
from supervisor._config.tables import Table
from supervisor.errors import ConfigError


def read_output(schema: str | Table | None, reference: str | None, folder: Path, agent: str) -> object:
    """Return what `Agent` takes as its `output_type`. `agent` is the key of the agent's table."""
    if reference is not None:
        where = f"{agent}.output_type"
        if schema is not None:
            raise ConfigError(f"{where}: output_schema is given too; keep one of them")
        if ":" not in reference:
            raise ConfigError(
                f'{where}: {reference!r:.80} is not module:Class; write "mytypes:Report" for a class in '
                "mytypes.py, or give a JSON schema as output_schema"
            )
        if (kind := import_object(reference, folder, where)) is None:
            raise ConfigError(f"{where}: {reference!r} is None; name a class")
        return kind
    if schema is None:
        return None
    where = f"{agent}.output_schema"
    try:
        if isinstance(schema, str):
            if not schema.lower().endswith(".json") and not os.path.isfile(folder / schema):
                raise ConfigError(
                    f'{schema!r:.80} is not a file; give a table or a path such as "report.json", '
                    "or name a class in output_type"
                )
            where += f": {schema}"
            schema = _parse(read_text(folder / os.path.expanduser(schema), "a JSON schema"))
        OutputType(schema)  # `Agent` checks it too, but under another key.
    except ConfigError as error:
        raise ConfigError(f"{where}: {str(error).removeprefix('output_type: ')}") from None
    return schema


def _parse(text: str) -> Table:
    try:
        schema = json.loads(text, object_pairs_hook=_without_repeats)
    except RecursionError:
        raise ConfigError("values are nested too deeply; flatten them") from None
    except ConfigError:
        raise
    except ValueError as error:
        fix = "write one object, with straight double quotes, and no comments or trailing commas"
        raise ConfigError(f"not valid JSON: {error}; {fix}") from None
    if not isinstance(schema, dict):
        raise ConfigError(
            'it is not a JSON object; write a schema such as {"type": "object", "properties": {}}'
        )
    return schema


def _without_repeats(pairs: list[tuple[str, Any]]) -> Table:
    if twice := [name for name, times in Counter(name for name, _ in pairs).items() if times > 1]:
        raise ConfigError(f"{twice[0]!r:.80} is given twice in one object; remove one")
    return dict(pairs)
