"""The server, and its routes."""

import logging
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager

import anyio
from aiohttp import web
from aiohttp.http import HttpProcessingError

from supervisor._agents.supervisor import Supervisor
from supervisor._config.agents import AgentEntry
from supervisor._config.gateway import GatewayConfig
from supervisor._gateway.exchange import Exchange, unavailable
from supervisor._gateway.headers import read_client
from supervisor._gateway.service import Forward, Service
from supervisor._server import access, forwarding
from supervisor._server.operations.controls import Dispatcher
from supervisor._server.operations.routes import Operations
from supervisor._server.responding import respond
from supervisor._views import marks
from supervisor._wire.registry import find_route
from supervisor._wire.served import Api
from supervisor._wire.text import dumps
from supervisor._wire.types import ApiError, Json
from supervisor.errors import ConfigError, JournalError, ProviderError, UsageError
from supervisor.providers._http import HttpProvider

_HEALTH, _METRICS = "/healthz", "/metrics"
_IDLE_SECONDS = 75.0

Scrape = Callable[[str], tuple[bytes, str]]
"""From an Accept header to the metrics and their content type."""


def _without_request(record: logging.LogRecord) -> bool:
    """aiohttp's error quotes the line of a request that it cannot parse, and that line may hold a key."""
    if record.exc_info and isinstance(error := record.exc_info[1], HttpProcessingError):
        record.msg, record.args = "a request was not valid HTTP (%s)", (type(error).__name__,)
        record.exc_info = None
    return True


_log = logging.getLogger("supervisor.server")
_log.addFilter(_without_request)


@asynccontextmanager
async def serving(
    supervisor: Supervisor,
    config: GatewayConfig,
    agents: Sequence[AgentEntry] = (),
    metrics: Scrape | None = None,
    fleet: Dispatcher | None = None,
) -> AsyncIterator[str]:
    """Listen, and give the address. On leaving, requests in flight have `shutdown_seconds` to finish."""
    if not (config.token or access.is_loopback(config.host)):
        raise ConfigError(f"host: {config.host!r} is not loopback, so it needs a token; set SUPERVISOR_TOKEN")
    gateway = Gateway(supervisor, config, agents, metrics, fleet)
    for endpoint in supervisor._runtime.registry.endpoints.values():
        if isinstance(endpoint.provider, HttpProvider):
            await endpoint.provider.prepare()
    await gateway.prepare()
    runner = web.ServerRunner(gateway.server, shutdown_timeout=1.0)
    await runner.setup()
    try:
        try:
            await (site := web.TCPSite(runner, config.host, config.port, backlog=4096)).start()
        except (OSError, OverflowError) as error:
            where = f"{config.host} port {config.port}"
            raise ConfigError(f"cannot listen on {where}: {error}; choose another with --port") from None
        host, port = runner.addresses[0][:2]
        try:
            yield f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        finally:
            with anyio.CancelScope(shield=True):
                await site.stop()
                await gateway.drain()
    finally:
        with anyio.CancelScope(shield=True):
            await runner.cleanup()


class Gateway:
    def __init__(
        self,
        supervisor: Supervisor,
        config: GatewayConfig,
        agents: Sequence[AgentEntry],
        metrics: Scrape | None,
        fleet: Dispatcher | None,
    ) -> None:
        self._runtime, self._config, self._metrics = supervisor._runtime, config, metrics
        if self._runtime.journal is None:
            raise ConfigError("journal: the gateway needs one")
        self._journal = self._runtime.journal
        if config.token:
            self._runtime.secrets.add([config.token])
        self._service = Service(self._runtime, self._journal, config)
        self._operations = Operations(supervisor, self._journal, agents, fleet, self._service.controls)
        self._exchanges: set[Exchange] = set()
        self._in_flight = 0
        self._stopping = False
        self.server = web.Server(
            self._handle,
            handler_cancellation=True,
            access_log=None,
            logger=_log,
            keepalive_timeout=_IDLE_SECONDS,
        )

    async def prepare(self) -> None:
        await self._journal.call(marks.keep_recordings)
        await self._service.preload()

    async def drain(self) -> None:
        self._stopping = True
        self._operations.stop()
        for seconds in (self._runtime.shutdown_seconds, 1.0):
            with anyio.move_on_after(seconds):
                while self._in_flight:
                    await anyio.sleep(0.02)
            for exchange in self._exchanges:
                exchange.cancel()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        api, route = find_route(request.path, request.headers)
        self._in_flight += 1
        try:
            access.check(request, self._config, for_model=route is not None)
            if len(self.server.connections) > (limit := self._config.max_connections):
                raise ApiError(
                    503, "too_many_connections", f"the gateway has its limit of {limit} connections"
                )
            if self._stopping:
                raise unavailable()
            if route is None:
                return await self._own_route(request)
            return await self._model_route(request, api, route)
        except ApiError as error:
            return _error_response(api, error)
        except (RecursionError, ProviderError):
            return _error_response(api, ApiError(400, "invalid_json", "the body is nested too deeply"))
        except (JournalError, UsageError) as error:
            return _error_response(api, unavailable(error))
        finally:
            self._in_flight -= 1

    async def _own_route(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.path == _HEALTH:
            return await self._health()
        if request.path == "/" or request.path.startswith("/api/"):
            return await self._operations.handle(request)
        if request.path == _METRICS and self._metrics:
            body, kind = self._metrics(request.headers.get("accept", ""))
            return web.Response(body=body, headers={"content-type": kind})
        raise ApiError(
            404, "unknown_route", "there is no such route; models are under /v1, and runs under /api"
        )

    async def _health(self) -> web.Response:
        """It needs no token, so it does not say what is wrong with the journal. The log does."""
        if await self._journal.is_writable():
            return _json({"status": "ok"})
        if self._config.pass_unrecorded:
            return _json({"status": "unrecorded"})
        return _json({"status": "journal_failed"}, 503)

    async def _model_route(self, request: web.BaseRequest, api: Api, route: str) -> web.StreamResponse:
        if not self._config.defaults:
            raise ApiError(404, "unknown_route", "this server only shows a journal; give it --upstream URL")
        if request.headers.get("upgrade", "").lower() == "websocket":
            # Clients take this status as their cue to use HTTP.
            raise ApiError(
                426, "websocket_unsupported", "the WebSocket form is not supported; use HTTP streaming"
            )
        client = read_client(request.headers, request.rel_url.raw_query_string, self._config.token, api)
        body = await access.read_body(request)
        if request.method == "GET" and route == api.listing_route:
            target = self._service.targets.default(api.name)
            if listed := await forwarding.list_models(request, api, client, target, self._config):
                return _json(listed)
        answer = await self._service.answer(request.method, api, route, request.headers, client, body)
        if isinstance(answer, Forward):
            return await forwarding.forward(request, answer, client)
        if not isinstance(answer, Exchange):
            return _json(answer)
        self._exchanges.add(answer)
        try:
            return await respond(answer, request)
        finally:
            self._exchanges.discard(answer)


def _error_response(api: Api, error: ApiError) -> web.Response:
    response = _json(api.error(error), error.status)
    if error.status in (401, 403, 408, 413, 503):
        response.force_close()
    return response


def _json(value: Json, status: int = 200) -> web.Response:
    return web.Response(status=status, body=dumps(value), content_type="application/json")
