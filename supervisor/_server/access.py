"""Who may use the server, and how much of it."""

import ipaddress
from urllib.parse import urlsplit

import anyio
from aiohttp import web

from supervisor._config.gateway import GatewayConfig
from supervisor._gateway.headers import is_token
from supervisor._wire.registry import KEY_HEADERS, KEY_PARAMETERS
from supervisor._wire.types import ApiError

MAX_BODY_BYTES = 64 * 2**20
_BODY_SECONDS = 60.0


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower().rstrip(".") == "localhost"


def check(request: web.BaseRequest, config: GatewayConfig, *, for_model: bool = False) -> None:
    """Refuse a request with a wrong token, or whose Host or Origin shows that a web page sent it.

    Only a request `for_model` may have the token in its query, where a browser's history would keep it.
    """
    address = request.headers.get("host", "")
    try:
        host = urlsplit(f"//{address}").hostname or ""
    except ValueError:
        host = ""
    if not (is_loopback(host) or host in config.allowed_hosts or (config.token and not config.allowed_hosts)):
        raise ApiError(403, "forbidden_host", "this Host is not allowed; list it in gateway.allowed_hosts")
    if request.path == "/" and request.method in ("GET", "HEAD"):
        return  # The dashboard's page holds no data, and a link from anywhere may open it.
    origin = request.headers.get("origin")
    foreign = origin is not None and origin.lower().partition("://")[2] != address.lower()
    if foreign or request.headers.get("sec-fetch-site") in ("cross-site", "same-site"):
        raise ApiError(403, "forbidden_origin", "a page from another origin may not use this server")
    if config.token and request.path != "/healthz":
        given = [request.headers.get(name, "") for name in ("x-supervisor-token", *KEY_HEADERS)]
        if for_model:
            given += (request.query.get(name, "") for name in KEY_PARAMETERS)
        if not any(is_token(each, config.token) for each in given):
            fix = "send it as the API key, or in X-Supervisor-Token"
            raise ApiError(401, "invalid_token", f"the gateway's token is missing or wrong; {fix}")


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
