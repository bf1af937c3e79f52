"""Which headers cross the gateway, in each direction."""

import hmac
from collections.abc import Mapping

from supervisor._gateway.call import Client
from supervisor._guard.keys import digest
from supervisor._wire.registry import KEY_HEADERS

_HOP = {
    *("connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"),
    *("content-length", "content-encoding", "content-type"),
}
_NOT_UPSTREAM = _HOP | {
    "host",
    "accept",
    "accept-encoding",
    "expect",
    "cookie",
    "origin",
    "referer",
    "forwarded",
}
_NOT_TO_CLIENT = _HOP | {"date", "server", "set-cookie", "alt-svc", "strict-transport-security", "location"}
_PRIVATE = ("x-supervisor-", "proxy-", "sec-", "x-forwarded-", "access-control-")


def _without_scheme(credential: str) -> str:
    scheme, _, rest = credential.strip().partition(" ")
    return rest.strip() if scheme.lower() == "bearer" else credential.strip()


def is_token(credential: str, token: str) -> bool:
    return hmac.compare_digest(_without_scheme(credential).encode(errors="replace"), token.encode())


def read_client(headers: Mapping[str, str], query: str, token: str | None) -> Client:
    kept: dict[str, str] = {}
    for given, value in headers.items():
        name = given.lower()
        hidden = (
            name in _NOT_UPSTREAM
            or name.startswith(_PRIVATE)
            or not (value.isascii() and value.isprintable())
        )
        if not hidden and not (token and name in KEY_HEADERS and is_token(value, token)):
            kept[name] = f"{kept[name]},{value}" if name in kept else value
    keys = [_without_scheme(kept[name]) for name in KEY_HEADERS if name in kept]
    identity = digest("credential", *sorted(set(keys)))
    return Client(headers=kept, query=query, key=next(filter(None, keys), ""), identity=identity)


def response_headers(upstream: Mapping[str, str]) -> dict[str, str]:
    """Return the upstream's headers that a client may see, such as its request id and rate limits."""
    return {
        name: value
        for given, value in upstream.items()
        if (name := given.lower()) not in _NOT_TO_CLIENT and not name.startswith(_PRIVATE) and value.isascii()
    }
