"""Writes an exchange's response to a client's connection."""

from contextlib import suppress

from aiohttp import web

from supervisor._gateway.exchange import Exchange
from supervisor._gateway.relay import Relay
from supervisor._server.readers import ReaderWatch, shortcut


async def respond(exchange: Exchange, request: web.BaseRequest) -> web.StreamResponse:
    relay = exchange.relay
    try:
        status, headers, body = await exchange.start()
        if body is None:
            response = web.StreamResponse(status=status, headers=headers)
        else:
            response = web.Response(status=status, headers=headers, body=body)
        with suppress(ConnectionError), ReaderWatch(request, lambda: sum(map(len, relay.out))):
            await response.prepare(request)
            if body is None:
                await _stream(relay, request, response)
            await response.write_eof()
        return response
    finally:
        relay.shortcut = None
        exchange.cancel()


async def _stream(relay: Relay, request: web.BaseRequest, response: web.StreamResponse) -> None:
    while relay.out or not relay.over:
        if relay.out:
            data, relay.out, relay.shortcut = b"".join(relay.out), [], None
            await response.write(data)
            relay.shortcut = shortcut(request, response)
        else:
            await relay.wait()
