"""Two proxies that only relay bytes: python -m benchmarks.gateway.bare starlette|aiohttp PORT UPSTREAM"""

import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import aiohttp

_ROUTE = "/v1/chat/completions"
_JSON = {"content-type": "application/json"}


def _session(upstream: str) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(upstream, connector=aiohttp.TCPConnector(limit=0), headers=_JSON)


def on_starlette(port: int, upstream: str) -> None:
    import uvicorn
    from starlette.applications import Starlette
    from starlette.requests import Request
    from starlette.responses import Response, StreamingResponse
    from starlette.routing import Route

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[dict[str, Any]]:
        async with _session(upstream) as session:
            yield {"session": session}

    async def relay(request: Request) -> Response:
        answer = await request.state.session.post(_ROUTE, data=await request.body())

        async def body() -> AsyncIterator[bytes]:
            async with answer:
                async for data in answer.content.iter_any():
                    yield data

        return StreamingResponse(body(), answer.status, media_type=answer.content_type)

    routes = [Route(_ROUTE, relay, methods=["POST"]), Route("/healthz", Response())]
    uvicorn.run(Starlette(routes=routes, lifespan=lifespan), host="127.0.0.1", port=port, log_level="error")


def on_aiohttp(port: int, upstream: str) -> None:
    from aiohttp import web

    async def application() -> web.Application:
        session = _session(upstream)

        async def relay(request: web.Request) -> web.StreamResponse:
            async with session.post(_ROUTE, data=await request.read()) as answer:
                response = web.StreamResponse(status=answer.status)
                response.content_type = answer.content_type
                await response.prepare(request)
                async for data in answer.content.iter_any():
                    await response.write(data)
            return response

        async def health(request: web.Request) -> web.Response:
            return web.Response()

        app = web.Application()
        app.add_routes([web.post(_ROUTE, relay), web.get("/healthz", health)])
        app.on_cleanup.append(lambda _: session.close())
        return app

    web.run_app(application(), host="127.0.0.1", port=port, access_log=None, print=None)


if __name__ == "__main__":
    {"starlette": on_starlette, "aiohttp": on_aiohttp}[sys.argv[1]](int(sys.argv[2]), sys.argv[3])
