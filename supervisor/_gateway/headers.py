"""Which headers cross the gateway, in each direction."""

import re
from collections.abc import Container, Mapping
from urllib.parse import parse_qsl, unquote_plus

from supervisor._gateway.call import Client
from supervisor._gateway.users import User
from supervisor._guard.keys import digest
from supervisor._secrets import looks_like_a_key
from supervisor._wire.registry import DEFAULT_API, KEY_HEADERS, KEY_PARAMETERS
from supervisor._wire.served import Api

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
_CREDENTIAL = re.compile(
    r"(api.?key|(access|subscription).key|^key|auth|authorization|token|secret)$", re.IGNORECASE
)
_PLACEHOLDER = re.compile(r"[a-z_]{1,24}")
"""Such as "your_api_key". Hiding one could also change the name of a field in the run's records."""
_MOST_SECRETS = 16
"""Each costs a pass over all that the run stores."""
_PRODUCT = re.compile(r"[^\s/(]+(?:/(?!v?\d)[^\s/(]+)*")
"""The start of a User-Agent, up to its version."""
_PROGRAM_CHARS = 64


def without_scheme(credential: str) -> str:
    scheme, _, rest = credential.strip().partition(" ")
    return rest.strip() if scheme.lower() == "bearer" else credential.strip()


def read_client(
    headers: Mapping[str, str],
    query: str,
    tokens: Container[str] = (),
    api: Api = DEFAULT_API,
    user: User | None = None,
) -> Client:
    """The gateway's own `tokens` are dropped, wherever they were sent.

    A key in the query moves to the API's header, so that no URL holds it and one rule says who gets it.
    """
    secrets = _secrets(headers, query)
    query, query_key = _without_key(query, tokens, api)
    sent = {token for value in headers.values() if (token := without_scheme(value)) in tokens}
    kept: dict[str, str] = {}
    for given, value in headers.items():
        name = given.lower()
        hidden = name in _NOT_UPSTREAM or name.startswith(_PRIVATE) or not _fits_a_header(value)
        if not hidden and not (sent and any(token in value for token in sent)):
            kept[name] = f"{kept[name]},{value}" if name in kept else value
    if query_key and _fits_a_header(query_key) and not kept.get(api.key_header):
        kept[api.key_header] = query_key
    keys = [without_scheme(kept[name]) for name in KEY_HEADERS if name in kept]
    return Client(
        headers=kept,
        query=query,
        key=next(filter(None, keys), ""),
        identity=digest("user", user.name) if user else digest("credential", *sorted(set(keys))),
        secrets=secrets,
        user=user.name if user else None,
        spend=user.spend if user else None,
        program=_program(headers),
        mode=user.mode if user else None,
    )


def _program(headers: Mapping[str, str]) -> str | None:
    if not (name := headers.get("x-supervisor-agent", "").strip()):
        name = product[0] if (product := _PRODUCT.match(headers.get("user-agent", ""))) else ""
    return "".join(filter(str.isprintable, name[:_PROGRAM_CHARS])) or None


def _fits_a_header(value: str) -> bool:
    return value.isascii() and value.isprintable()


def _without_key(query: str, tokens: Container[str], api: Api) -> tuple[str, str]:
    """Return the query, as it was written but without the tokens or the API's key, and that key."""
    kept, key = [], ""
    for field in query.split("&"):
        name, _, value = map(unquote_plus, field.partition("="))
        if without_scheme(value) in tokens:
            continue
        if name == api.key_parameter:
            key = key or value
        else:
            kept.append(field)
    return "&".join(kept), key


def without_keys(query: str) -> str:
    """Return the query, as it was written, without the fields in which any API has its key."""
    fields = query.split("&")
    return "&".join(field for field in fields if unquote_plus(field.partition("=")[0]) not in KEY_PARAMETERS)


def _secrets(headers: Mapping[str, str], query: str) -> tuple[str, ...]:
    """Return the credentials in the headers and the query, without a scheme such as Bearer or Basic."""
    fields = [*headers.items(), *parse_qsl(query)]
    fields.sort(key=lambda field: field[0].lower() not in KEY_HEADERS)
    values = (value for name, value in fields if _CREDENTIAL.search(name))
    forms = dict.fromkeys(form for value in values for form in (without_scheme(value), *value.split()[-1:]))
    keys = [form for form in forms if looks_like_a_key(form) and not _PLACEHOLDER.fullmatch(form)]
    return tuple(keys[:_MOST_SECRETS])


def response_headers(upstream: Mapping[str, str]) -> dict[str, str]:
    """Return the upstream's headers that a client may see, such as its request id and rate limits."""
    return {
        name: value
        for given, value in upstream.items()
        if (name := given.lower()) not in _NOT_TO_CLIENT and not name.startswith(_PRIVATE) and value.isascii()
    }
