"""Finds the public modules and the commands."""

import importlib
import pkgutil
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import supervisor

MADE_FOR_THE_USER = {"Context", "Conversation", "FleetRun", "Run", "Turn"}
"""Their constructors are not promised."""


def public_modules(package: ModuleType = supervisor) -> Iterator[ModuleType]:
    yield package
    for found in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        if "._" not in found.name:
            module = importlib.import_module(found.name)
            yield from public_modules(module) if found.ispkg else [module]


def is_ours(thing: object) -> bool:
    return getattr(thing, "__module__", "").partition(".")[0] == "supervisor"


def with_subcommands(name: str, command: Any) -> Iterator[tuple[str, Any]]:
    yield name, command
    for own, each in sorted(getattr(command, "commands", {}).items()):
        yield from with_subcommands(f"{name} {own}", each)
