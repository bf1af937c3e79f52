"""Gemini's paths, which name the version, the model and the method, and on Vertex AI the project too.

A path is a root, such as /v1beta or /v1/projects/P/locations/L/publishers/google, and then a tail, such as
/models/M:generateContent. Since the root varies, a route of this API is a whole path.
"""

import re
from urllib.parse import quote, unquote

from supervisor._wire.types import Json, ProxyOptions

ROOT = "/v1beta"
GENERATE, COUNT = "/generateContent", "/countTokens"
ROUTE_FIELDS = ("model", "stream", "root", "alt")
"""What the path and the query say, as fields of the body inside the supervisor."""

_VERSION = r"/v1(?:(?:alpha|beta)\d?)?"
_SCOPE = r"(?:/projects/[^/]+/locations/[^/]+)?(?:/publishers/[^/]+)?"
_PATH = re.compile(rf"(?P<media>/upload|/download)?(?P<root>{_VERSION}{_SCOPE})(?P<tail>/.+)")
_BASE = re.compile(rf"(?P<mount>.*){_VERSION}(?P<scope>{_SCOPE})")
_METHOD = re.compile(r"/(?P<name>.+):(?P<method>generateContent|streamGenerateContent|countTokens)")
_COLLECTIONS = ("models/", "tunedModels/", "endpoints/")


def is_route(path: str) -> bool:
    return _PATH.fullmatch(path) is not None


def is_only_ours(path: str) -> bool:
    """Other APIs have their routes under /v1 too."""
    if not (parts := _PATH.fullmatch(path)):
        return False
    return bool(parts["media"] or parts["root"] != "/v1" or _METHOD.fullmatch(parts["tail"]))


def is_vertex(root: str) -> bool:
    return root.count("/") > 1


def root_at(base_path: str) -> str:
    path = base_path.removesuffix("/models").removesuffix("/openai")
    return path if _BASE.fullmatch(path) else path + ROOT


def read(route: str) -> tuple[str, Json]:
    parts = _PATH.fullmatch(route)
    called = _METHOD.fullmatch(parts["tail"]) if parts and not parts["media"] else None
    if not (parts and called and called["name"].startswith(_COLLECTIONS)):
        return route, {}
    implied = {
        "model": called["name"].removeprefix("models/"),
        "stream": called["method"] == "streamGenerateContent",
        "root": parts["root"],
    }
    return COUNT if called["method"] == "countTokens" else GENERATE, implied


def fixed_fields(route: str, query: str) -> Json:
    return read(route)[1] | {"alt": "sse" if "sse" in map(_alt, query.split("&")) else None}


def write(route: str, body: Json) -> str:
    """Return the route for a body's `ROUTE_FIELDS`, with the query that it needs."""
    model = str(body["model"])
    collection = next(filter(model.startswith, _COLLECTIONS), "models/")
    name = quote(model.removeprefix(collection), safe=":@", errors="replace")
    named = f"{body.get('root', ROOT)}/{collection}{name}"
    if route == COUNT or not body.get("stream"):
        return f"{named}:{route.removeprefix('/')}"
    return f"{named}:streamGenerateContent{'?alt=sse' if body.get('alt') else ''}"


def address(root: str, route: str, proxy: ProxyOptions) -> tuple[str, str]:
    """Return the path and query at an upstream with this root.

    The client's version and project are kept only for the upstream that it meant, unless that has a project
    of its own.
    """
    path, _, own_query = route.partition("?")
    asked, base = _PATH.fullmatch(path), _BASE.fullmatch(root)
    if not (asked and base):
        return root + path, proxy.query
    if not proxy.own_path or base["scope"]:
        path = f"{asked['media'] or ''}{root.removeprefix(base['mount'])}{asked['tail']}"
    kept = (field for field in proxy.query.split("&") if not (own_query and _alt(field) is not None))
    return base["mount"] + path, "&".join(filter(None, (own_query, *kept)))


def _alt(field: str) -> str | None:
    """The form that this field of a query asks the response to have, if it is about that."""
    name, _, value = unquote(field).partition("=")
    return value.partition(";")[0] if name in ("alt", "$alt") else None
