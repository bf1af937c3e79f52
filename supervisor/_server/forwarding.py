"""The routes that are not supervised."""

from contextlib import suppress

import aiohttp
import anyio
from aiohttp import web
from msgspec.structs import replace

from supervisor._config.gateway import GatewayConfig
from supervisor._gateway.call import Client, Target
from supervisor._gateway.charges import Charge
from supervisor._gateway.headers import response_headers, without_keys
from supervisor._gateway.service import Forward
from supervisor._wire.listing import Listing
from supervisor._wire.registry import DEFAULT_API
from supervisor._wire.served import Api
from supervisor._wire.text import loads
from supervisor._wire.types import ApiError, Json
from supervisor.errors import ProviderError
from supervisor.providers._http import HttpProvider
from supervisor.providers._transport import AiohttpResponse

_LIST_SECONDS = 5.0


async def forward(request: web.BaseRequest, sent: Forward, client: Client) -> web.StreamResponse:
    """Send a request to the first provider as it is, stream the answer back, and charge for it."""
    api, route, body, target = sent
    provider, charge = target.chain[0].provider, Charge(target.chain[0], client, request.method, route, body)
    # The response ends only once it is returned, so a client that has it whole has been charged.
    async with charge.incurring():
        try:
            upstream = await _open(request, api, route, body, client, target)
        except ApiError as error:
            if error.code != "stall":
                charge.waive()
            raise
        assert isinstance(provider, HttpProvider)
        if upstream.status >= 300:
            charge.waive()
        async with upstream:
            return await _relay(request, upstream, provider, charge)


async def _relay(
    request: web.BaseRequest, upstream: aiohttp.ClientResponse, provider: HttpProvider, charge: Charge
) -> web.StreamResponse:
    response = web.StreamResponse(status=upstream.status, headers=response_headers(upstream.headers))
    response.headers["content-type"] = upstream.headers.get("content-type", "application/octet-stream")
    response.headers["x-supervisor-mode"] = "unsupervised"
    try:
        await response.prepare(request)
        async for data in upstream.content.iter_any():
            charge.feed(data)
            await response.write(provider._endpoint.without_keys(data) if upstream.status >= 400 else data)
    except (aiohttp.ClientError, ConnectionError):
        if request.transport:  # A body that was cut short must not look whole.
            request.transport.abort()
    return response


async def list_models(
    request: web.BaseRequest, api: Api, client: Client, target: Target, config: GatewayConfig
) -> Json | None:
    """The providers and aliases, and then the default provider's own models if it will say.

    Return None if that provider's own answer will do.
    """
    provider, ours = target.chain[0].provider, dict.fromkeys((*config.named, *config.aliases))
    is_native = isinstance(provider, HttpProvider) and provider._has_root(api)
    if is_native and not ours:
        return None
    asked = api if is_native else DEFAULT_API
    theirs: Listing = {}
    with (
        anyio.move_on_after(_LIST_SECONDS),
        suppress(ApiError, ValueError, LookupError, TypeError, aiohttp.ClientError),
    ):
        async with await _open(request, asked, asked.listing_route or "", b"", client, target) as upstream:
            theirs = asked.read_listing(loads(await upstream.read()))
    others = {name: entry if is_native else None for name, entry in theirs.items() if name not in ours}
    return api.write_listing(ours | others)


async def _open(
    request: web.BaseRequest, api: Api, route: str, body: bytes, client: Client, target: Target
) -> aiohttp.ClientResponse:
    endpoint = target.chain[0]
    if not isinstance(provider := endpoint.provider, HttpProvider):
        raise ApiError(
            404, "unknown_route", f"provider {endpoint.name!r} runs in this process, and has no such route"
        )
    proxy = client.proxy(trusted=target.takes_key, native=True)
    given = {name: request.headers.get(name, "") for name in ("content-type", "accept")}
    kept = {name: value for name, value in given.items() if value and value.isascii()}
    # A query may hold a key, and a POST may have picked a provider that the key was not meant for.
    query = client.query
    if not target.takes_key:
        query = "" if request.method == "POST" else without_keys(query)
    try:
        with anyio.fail_after(max(provider.stall_seconds, 600)):
            proxy = replace(proxy, headers={**proxy.headers, **kept}, query=query)
            response = await provider._send(request.method, route, body, proxy, provider._root_for(api))
            assert isinstance(response, AiohttpResponse)
            return response.raw
    except ProviderError as error:
        raise ApiError(502, error.kind, str(provider._endpoint.scrubbed(error, client.key))) from None
    except TimeoutError:
        raise ApiError(504, "stall", f"provider {endpoint.name!r} did not answer") from None
