"""Which routes each role may use. A route is judged once it has been found, and never by a path's prefix."""

import re

from supervisor._config.tokens import Holder
from supervisor._wire.served import Api
from supervisor._wire.types import ApiError

_ROOT = r"/v1(?:(?:alpha|beta)\d?)?(?:/projects/[^/]+/locations/[^/]+)?(?:/publishers/[^/]+)?"
"""/v1, or one of Gemini's and Vertex AI's roots."""
_PASSED_ON = {
    "GET": re.compile(rf"{_ROOT}/models(?:/(?!operations(?:/|$))[^/]+)*|/api/(?:tags|version|ps)"),
    "POST": re.compile(
        r"/v1/(?:embeddings|moderations|rerank|tokenize|detokenize)|/api/(?:embed|embeddings)"
        rf"|{_ROOT}/models/[^/]+:(?:embedContent|batchEmbedContents)"
    ),
}
"""Routes that the gateway only passes on, and that neither read nor change what an account has stored."""


def check_own_route(holder: Holder, method: str) -> None:
    """Of the server's own routes, one that is registered for GET only reads."""
    if holder.role != "operator" and method != "GET":
        raise ApiError(403, "read_only", "this token can only read; use the operator's")


def check_model_route(holder: Holder, method: str, api: Api, route: str) -> None:
    if holder.role == "reader":
        raise ApiError(403, "read_only", "this token can only read the dashboard, and can use no model")
    if holder.role == "user" and not _is_for_users(method, api, route):
        raise ApiError(
            403,
            "forbidden_route",
            "a user's key is for replies, embeddings, token counts and lists of models; "
            "this route needs the operator's token",
        )


def _is_for_users(method: str, api: Api, route: str) -> bool:
    known = api.read_route(route)[0]
    if method == "POST" and known in (
        api.route,
        api.counting_route,
        api.compacting_route,
        api.describing_route,
    ):
        return True
    if method == "GET" and known == api.listing_route:
        return True
    path = route if api.route_in(route) == route else api.root + route
    return method in _PASSED_ON and _PASSED_ON[method].fullmatch(path) is not None
