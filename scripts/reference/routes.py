"""The page of HTTP routes. Who may call each is found by asking the server's own checks."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from scripts.reference import source
from scripts.reference.markdown import listed, paragraph, table
from scripts.reference.public import model_routes
from supervisor import Supervisor
from supervisor._config.tokens import Holder, Role
from supervisor._server import gateway, permissions
from supervisor._server.operations.asking import INTERVENTION, RUN, Route
from supervisor._server.operations.routes import Operations
from supervisor._wire.served import Api
from supervisor._wire.types import ApiError

_ANYONE = "anyone, with no token"
_TOKENS: dict[Role, str] = {"operator": "the operator's token", "reader": "the read-only token"}
_TOKENS_AND_KEYS: dict[Role, str] = {**_TOKENS, "user": "a user's key"}


def blocks() -> Iterator[str]:
    yield "# HTTP routes"
    yield paragraph(
        "Every route of `supervisor serve`. [The HTTP API](../http-api.md) has a worked example, the fields "
        "of a run, and the errors. The tokens that are named here matter once the server has any; see "
        "[Access](../access.md). Times are Unix seconds."
    )
    yield "## The dashboard and its API"
    yield from section(Route("GET", gateway._HEALTH, gateway.Gateway._health), _ANYONE)
    for route in _own_routes():
        callers = _callers(partial(permissions.check_own_route, method=route.method), _TOKENS)
        yield from section(route, _ANYONE if route.pattern == "/" else callers)
    yield "## The gateway"
    yield paragraph(
        "These routes take and give what the same routes of each vendor's API do. The "
        "[gateway](../gateway.md) passes other routes of those APIs on to its upstream, and "
        "[Access](../access.md) says which of them a user's key may call."
    )
    yield table(["Route", "API", "Who may call it", "What it does"], _model_rows())


def _own_routes() -> list[Route]:
    unused: Any = None
    routes = Operations(Supervisor(), unused, (), None, unused, None, unused)._routes
    return sorted(routes, key=lambda route: (_paths(route.pattern), route.method))


def section(route: Route, callers: str) -> Iterator[str]:
    first, *others = _paths(route.pattern)
    spellings = [f"`{route.method} {first}`", *(f"`/{path.rpartition('/')[2]}`" for path in others)]
    yield f"### {', '.join(spellings)}"
    yield source.description(route.handle)
    yield f"Who may call it: {callers}."
    parameters = source.arguments(route.handle).items()
    yield table(["Query parameter", "Meaning"], ((f"`{name}`", meaning) for name, meaning in parameters))


def _paths(pattern: str) -> list[str]:
    """Return the paths that a pattern matches. It may end in a choice of words."""
    path = pattern.replace(INTERVENTION, f"{RUN}/interventions/{{number}}").replace(RUN, "/api/runs/{id}")
    stem, _, choices = path.removesuffix(")").partition("(")
    return [stem + choice for choice in choices.split("|")]


def _model_rows() -> Iterator[tuple[str, str, str, str]]:
    meanings = source.attributes(Api)
    for method, path, api, attribute in model_routes():
        meaning = source.required(meanings.get(attribute), f"Api.{attribute}")
        served = api.route_in(path) or getattr(api, attribute)
        check = partial(permissions.check_model_route, method=method, api=api, route=served)
        yield f"`{method} {path}`", f"`{api.kind}`", _callers(check, _TOKENS_AND_KEYS).capitalize(), meaning


def _callers(check: Callable[[Holder], None], candidates: dict[Role, str]) -> str:
    allowed = []
    for role, words in candidates.items():
        with suppress(ApiError):
            check(Holder(role))
            allowed.append(words)
    return listed(allowed)
