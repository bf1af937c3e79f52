"""Who may use the server, and how much of it."""

import hashlib
import ipaddress
from collections.abc import Mapping
from urllib.parse import urlsplit

import anyio
from aiohttp import web

from supervisor._config.gateway import GatewayConfig
from supervisor._config.tokens import Holder
from supervisor._gateway.headers import without_scheme
from supervisor._wire.registry import KEY_HEADERS, KEY_PARAMETERS
from supervisor._wire.types import ApiError
from supervisor.errors import ConfigError

MAX_BODY_BYTES = 64 * 2**20
_BODY_SECONDS = 60.0
_ANYONE = Holder("operator")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower().rstrip(".") == "localhost"


class Tokens:
    """Finds a token's holder by a digest, so that the time it takes says nothing of any token."""

    def __init__(self, holders: Mapping[str, Holder]) -> None:
        self._holders = {_digest(token): holder for token, holder in holders.items()}
        dashboard = [holder for holder in holders.values() if holder.role != "user"]
        self._has_dashboard = bool(dashboard)
        self.variables = [holder.variable for holder in dashboard if holder.variable]
        """The names of those that hold the dashboard's tokens."""

    def __contains__(self, token: object) -> bool:
        return bool(self._holders) and isinstance(token, str) and _digest(token) in self._holders

    def for_model(self, request: web.BaseRequest) -> Holder:
        """Return who asks for a model, or raise a 401.

        Only such a request may have its token in the query, where a browser's history would keep it.
        """
        if holder := self._find(request, KEY_PARAMETERS):
            return holder
        fix = "send it as the API key, or in X-Supervisor-Token"
        raise ApiError(401, "invalid_token", f"the gateway's token or key is missing or wrong; {fix}")

    def for_dashboard(self, request: web.BaseRequest) -> Holder:
        """Return who asks for one of the server's own routes, or raise a 401. A user's key is no token."""
        holder = self._find(request, ())
        if holder and holder.role != "user":
            return holder
        if not self._has_dashboard:
            said = (
                "this server has only users' keys, which are for models, as under /v1; "
                "for the dashboard, start it with SUPERVISOR_TOKEN"
            )
        elif holder:
            said = (
                "a user's key is good for models only, as under /v1; "
                "here, use the operator's or the read-only token"
            )
        else:
            said = "the gateway's token is missing or wrong; send it as the API key, or in X-Supervisor-Token"
        raise ApiError(401, "invalid_token", said)

    def _find(self, request: web.BaseRequest, parameters: tuple[str, ...]) -> Holder | None:
        if not self._holders:
            return _ANYONE
        given = [request.headers.get(name) for name in ("x-supervisor-token", *KEY_HEADERS)]
        given += (request.query.get(name) for name in parameters)
        holders = (self._holders.get(_digest(without_scheme(each))) for each in given if each)
        return next(filter(None, holders), None)


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="surrogatepass")).digest()


def check_host_is_guarded(config: GatewayConfig) -> None:
    if not (config.tokens or is_loopback(config.host)):
        raise ConfigError(f"host: {config.host!r} is not loopback, so it needs a token; set SUPERVISOR_TOKEN")


def is_for_page(request: web.BaseRequest) -> bool:
    """The dashboard's page holds no data, so it needs no token, and a link from anywhere may open it."""
    return request.path == "/" and request.method in ("GET", "HEAD")


def check_sender(request: web.BaseRequest, config: GatewayConfig) -> None:
    """Refuse a request whose Host or Origin shows that a web page sent it."""
    address = request.headers.get("host", "")
    try:
        host = urlsplit(f"//{address}").hostname or ""
    except ValueError:
        host = ""
    if not (
        is_loopback(host) or host in config.allowed_hosts or (config.tokens and not config.allowed_hosts)
    ):
        raise ApiError(403, "forbidden_host", "this Host is not allowed; list it in gateway.allowed_hosts")
    if is_for_page(request):
        return
    origin = request.headers.get("origin")
    foreign = origin is not None and origin.lower().partition("://")[2] != address.lower()
    if foreign or request.headers.get("sec-fetch-site") in ("cross-site", "same-site"):
        raise ApiError(403, "forbidden_origin", "a page from another origin may not use this server")


async def read_body(request: web.BaseRequest, limit: int | None = None) -> bytes:
    limit = limit or MAX_BODY_BYTES
    too_large = ApiError(413, "request_too_large", f"the request is over {limit >> 20} MiB")
    if (request.content_length or 0) > limit:
        raise too_large
    if request.headers.get("expect", "").lower() == "100-continue":
        await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    pieces, size = [], 0
    try:
        while not request.content.at_eof():
            with anyio.fail_after(_BODY_SECONDS):
                pieces.append(piece := await request.content.readany())
            if (size := size + len(piece)) > limit:
                raise too_large
    except TimeoutError:
        raise ApiError(408, "request_timeout", f"the body stalled for {_BODY_SECONDS:g} seconds") from None
    except web.RequestPayloadError:
        raise ApiError(
            400, "invalid_body", "the body cannot be decoded; check its Content-Encoding"
        ) from None
    return b"".join(pieces)
