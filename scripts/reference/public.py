"""Finds the public modules, the commands and the routes for models."""

import importlib
import pkgutil
from collections.abc import Iterator
from types import ModuleType
from typing import Any, NamedTuple

import supervisor
from supervisor._wire.registry import APIS
from supervisor._wire.served import Api

MADE_FOR_THE_USER = {"Context", "Conversation", "FleetRun", "Run", "Turn"}
"""Their constructors are not promised."""
_METHODS = {
    "route": "POST",
    "counting_route": "POST",
    "compacting_route": "POST",
    "listing_route": "GET",
    "describing_route": "POST",
}


class ModelRoute(NamedTuple):
    method: str
    path: str
    api: Api
    attribute: str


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


def model_routes() -> Iterator[ModelRoute]:
    """Yield every route that an API declares. A new kind of route is a KeyError until it has a method."""
    for attribute in (name for name in Api.__annotations__ if name.endswith("route")):
        method = _METHODS[attribute]
        for api in APIS.values():
            if (route := getattr(api, attribute)) and not (api.part_of and attribute != "route"):
                path, _ = api.write_route(route, {"model": "MODEL"})
                yield ModelRoute(method, api.root + path.removeprefix(api.root), api, attribute)
