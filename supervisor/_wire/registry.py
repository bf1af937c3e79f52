"""Every wire API that providers speak and the gateway serves.

To add one, write a folder whose `api.py` defines `API`, and name the folder in `_FOLDERS`. If its
servers give replies at other routes too, `MORE_APIS` has an API for each.
"""

import re
from collections.abc import Mapping
from importlib import import_module

from supervisor._wire.served import Api

_FOLDERS = (
    "chat",
    "responses",
    "anthropic",
    "ollama",
    "completions",
    "gemini",
)
_MODULES = [import_module(f"supervisor._wire.{folder}.api") for folder in _FOLDERS]

APIS: Mapping[str, Api] = {
    api.name: api for module in _MODULES for api in (module.API, *getattr(module, "MORE_APIS", ()))
}
API_KINDS = tuple(dict.fromkeys(api.kind for api in APIS.values()))
DEFAULT_API = APIS["openai"]
KEY_HEADERS = (*dict.fromkeys(api.key_header for api in APIS.values()), "api-key")
"""The headers in which a client may send its key. The last is Azure's."""
KEY_PARAMETERS = tuple(api.key_parameter for api in APIS.values() if api.key_parameter)
FEATURE_HEADERS = tuple(name for api in APIS.values() for name in api.feature_headers)

_ROUTE = re.compile(r"(?:/(?!\.\.?(?:/|$))[\w.:@~+=,-]+)+", re.ASCII)


def find_route(path: str, headers: Mapping[str, str]) -> tuple[Api, str | None]:
    """Return the API that a client speaks, and the rest of its path after that API's root.

    The route is None if the path is outside the root, or is not safe to pass on to an upstream.
    """
    path = re.sub("/+", "/", path).rstrip("/")
    by_path = [api for api in APIS.values() if api.owns(path)]
    by_header = [api for api in APIS.values() if api.version_header and api.version_header in headers]
    api = [*by_path, *by_header, DEFAULT_API][0]
    route = api.route_in(path)
    return api, route if route and _ROUTE.fullmatch(_without_model(api, route)) else None


def _without_model(api: Api, route: str) -> str:
    """A route that names a model is written anew for the upstream, so the name may hold any character."""
    known, implied = api.read_route(route)
    if "model" in implied and known in (api.route, api.counting_route):
        return api.write_route(known, implied | {"model": "any"})[0].partition("?")[0]
    return route
