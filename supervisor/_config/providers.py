"""The `[providers.NAME]` tables."""

import graphlib
import inspect
import os
from pathlib import Path
from typing import Literal, NotRequired, TypedDict

from msgspec import Struct

from supervisor._config.secret_files import read_secret_file
from supervisor._config.tables import Table, check_defined, check_keys, key, read_value, under
from supervisor.errors import ConfigError
from supervisor.providers import Provider
from supervisor.providers._kinds import KINDS

KEY_FILE = "api_key_file"
"""A file that holds the API key, in place of `api_key_env`. A reload reads it again."""


class ProviderTable(TypedDict):
    """A model, and how to reach it. The key itself may not be in the config, so `api_key` is refused."""

    kind: Literal[*KINDS]  # type: ignore[valid-type]
    """The API that the model is behind, or `local` to run it in this process. `openai` is Chat Completions,
    which most servers speak.
    """
    fallbacks: NotRequired[list[str]]
    """The names of the providers that take over, in order. They may not form a circle."""


class ProviderEntry(Struct, frozen=True):
    provider: Provider
    fallbacks: tuple[str, ...]
    recipe: object = None
    """What the provider was made from. A reload keeps a provider whose recipe is the same."""

    def __repr__(self) -> str:
        return f"ProviderEntry({self.provider!r}, {self.fallbacks})"  # The recipe may hold a key.


def read_providers(tables: dict[str, Table], folder: Path) -> dict[str, ProviderEntry]:
    fallbacks = read_fallbacks(tables)
    return {
        name: _build(table, fallbacks[name], folder, key("providers", name)) for name, table in tables.items()
    }


def read_fallbacks(tables: dict[str, Table]) -> dict[str, tuple[str, ...]]:
    """Return each provider's fallbacks, without building any provider."""
    fallbacks = {}
    for name, table in tables.items():
        where = f"{key('providers', name)}.fallbacks"
        fallbacks[name] = read_value(table.get("fallbacks", ()), tuple[str, ...], where)
        check_defined(fallbacks[name], tables, "providers", where)
    try:
        graphlib.TopologicalSorter(fallbacks).prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        raise ConfigError(
            f"{key('providers', cycle[-2])}.fallbacks: circular ({' -> '.join(cycle)}); "
            f"remove {cycle[-1]!r} here"
        ) from None
    return fallbacks


def _build(table: Table, fallbacks: tuple[str, ...], folder: Path, where: str) -> ProviderEntry:
    if "api_key" in table:
        raise ConfigError(
            f"{where}.api_key: keys do not belong in this file; "
            "put the key in an environment variable, and name that in api_key_env, or a file in api_key_file"
        )
    if "kind" not in table:
        raise ConfigError(f"{where}.kind: missing; add it, as one of: {', '.join(KINDS)}")
    kind = read_value(table["kind"], Literal[*KINDS], f"{where}.kind")
    constructor = KINDS[kind]

    parameters = inspect.signature(constructor).parameters
    check_keys(table, [*ProviderTable.__annotations__, *setting_names(constructor)], where)
    for name, parameter in parameters.items():
        if parameter.default is parameter.empty and name not in table:
            raise ConfigError(f'{where}.{name}: missing; add {name} = "..."')
    arguments = {name: value for name, value in table.items() if name in parameters}
    if KEY_FILE in table:
        if "api_key_env" in table:
            raise ConfigError(f"{where}.api_key_file: api_key_env is given too; keep one of them")
        file = read_value(table[KEY_FILE], str, f"{where}.api_key_file")
        arguments["api_key"] = read_secret_file(file, folder, f"{where}.api_key_file")
    with under(where):
        if kind == "local" and isinstance(arguments.get("model"), str):
            arguments["model"] = _model_or_folder(arguments["model"], folder)
        return ProviderEntry(constructor(**arguments), fallbacks, (kind, arguments))


def setting_names(constructor: type[Provider]) -> list[str]:
    """A table has its provider's arguments, but never the key itself."""
    return [KEY_FILE if name == "api_key" else name for name in inspect.signature(constructor).parameters]


def _model_or_folder(model: str, folder: Path) -> str:
    path = os.path.join(folder, os.path.expanduser(model))
    if model and os.path.isdir(path):
        return path
    if model.startswith((".", "~")) or os.path.isabs(model):
        raise ConfigError(f"model: there is no folder {path}; give a model's folder or its Hugging Face name")
    return model
