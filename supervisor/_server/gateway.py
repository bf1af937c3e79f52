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
from supervisor._config.tokens import Holder
from supervisor._gateway.exchange import Exchange, unavailable
from supervisor._gateway.headers import read_client
from supervisor._gateway.service import Forward, Service
from supervisor._gateway.users import Refusal
from supervisor._server import access, forwarding, permissions
from supervisor._server.operations.controls import Dispatcher
from supervisor._server.operations.routes import Operations, Scrape
from supervisor._server.responding import respond
from supervisor._telemetry.announcing import Announcer
from supervisor._turn.clock import loop_time
from supervisor._views import marks
from supervisor._wire.registry import find_route
from supervisor._wire.served import Api
from supervisor._wire.text import dumps
from supervisor._wire.types import ApiError, Json
from supervisor.errors import ConfigError, JournalError, ProviderError, UsageError
from supervisor.providers._http import HttpProvider

_HEALTH = "/healthz"
_IDLE_SECONDS = 75.0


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
    on_start: Callable[["Gateway"], None] | None = None,
) -> AsyncIterator[str]:
    """Listen, and give the address. On leaving, requests in flight have `shutdown_seconds` to finish."""
    access.check_host_is_guarded(config)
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
        if on_start:
            on_start(gateway)
        host, port = runner.addresses[0][:2]
        address = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        for listener in supervisor._runtime.events.listeners:
            if isinstance(listener, Announcer) and host not in ("0.0.0.0", "::"):
                listener.link_to(address)
        try:
            yield address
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
        self._runtime = supervisor._runtime
        if self._runtime.journal is None:
            raise ConfigError("journal: the gateway needs one")
        self._journal = self._runtime.journal
        self._use(config)
        self._service = Service(self._runtime, self._journal, config)
        self._operations = Operations(
            supervisor, self._journal, agents, fleet, self._service.controls, metrics, self._identify
        )
        self._exchanges: set[Exchange] = set()
        self._in_flight = 0
        self._for_models: dict[int, web.BaseRequest] = {}
        self._for_dashboard: dict[int, web.BaseRequest] = {}
        """These two have the requests in flight that have been let in, by their `id`."""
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

    def reload(self, config: GatewayConfig, agents: Sequence[AgentEntry]) -> Callable[[], bool]:
        """Use a new config, once the runtime has its policy and providers.

        Requests for models go on as they began, and the function that is returned says whether any is left.
        A stream of the dashboard's is ended if its token is no longer good.
        """
        self._use(config)
        self._service.configure(config)
        self._operations.offer(agents)
        for request in self._for_dashboard.values():
            try:
                self._identify(request)
            except ApiError:
                if request.transport:
                    request.transport.abort()
        earlier = dict(self._for_models)  # While it holds them, no other request can have one of their ids.
        return lambda: not earlier.keys().isdisjoint(self._for_models)

    def _use(self, config: GatewayConfig) -> None:
        self._config, self._tokens = config, access.Tokens(config.tokens)
        self._runtime.secrets.add(config.tokens)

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
            access.check_sender(request, self._config)
            if route is None:
                return await self._own_route(request)
            holder = self._tokens.for_model(request)
            self._check_room()
            self._for_models[id(request)] = request
            return await self._model_route(request, holder, api, route)
        except ApiError as error:
            return _error_response(api, error, self._tokens.variables if route is None else None)
        except (RecursionError, ProviderError):
            return _error_response(api, ApiError(400, "invalid_json", "the body is nested too deeply"))
        except (JournalError, UsageError) as error:
            return _error_response(api, unavailable(error))
        finally:
            self._in_flight -= 1
            self._for_models.pop(id(request), None)
            self._for_dashboard.pop(id(request), None)

    def _identify(self, request: web.BaseRequest) -> Holder:
        return self._tokens.for_dashboard(request)

    def _check_room(self) -> None:
        if len(self.server.connections) > (limit := self._config.max_connections):
            raise ApiError(503, "too_many_connections", f"the gateway has its limit of {limit} connections")
        if self._stopping:
            raise unavailable()

    async def _own_route(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.path == _HEALTH:
            self._check_room()
            return await self._health()
        if access.is_for_page(request):
            self._check_room()
            return await self._operations.dashboard(request)
        holder = self._identify(request)
        self._check_room()
        self._for_dashboard[id(request)] = request
        return await self._operations.handle(request, holder)

    async def _health(self) -> web.Response:
        """Says whether the server is healthy, for a load balancer or a container's health check.

        The `status` is `ok`. While the journal cannot be written, it is `journal_failed` with a 503, or
        `unrecorded` if the config has `pass_unrecorded`.
        """
        # It needs no token, so it does not say what is wrong with the journal. The log does.
        if await self._journal.is_writable():
            return _json({"status": "ok"})
        if self._config.pass_unrecorded:
            return _json({"status": "unrecorded"})
        return _json({"status": "journal_failed"}, 503)

    async def _model_route(
        self, request: web.BaseRequest, holder: Holder, api: Api, route: str
    ) -> web.StreamResponse:
        if request.headers.get("upgrade", "").lower() == "websocket":
            # Clients take this status as their cue to use HTTP.
            raise ApiError(
                426, "websocket_unsupported", "the WebSocket form is not supported; use HTTP streaming"
            )
        permissions.check_model_route(holder, request.method, api, route)
        if user := self._service.users[holder.user] if holder.user else None:
            user.admit(loop_time())
        client = read_client(request.headers, request.rel_url.raw_query_string, self._tokens, api, user)
        body = await access.read_body(request)
        if not self._config.defaults:
            raise ApiError(404, "unknown_route", "this server only shows a journal; give it --upstream URL")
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


def _error_response(api: Api, error: ApiError, token_env: list[str] | None = None) -> web.Response:
    """A 401 names the variables in `token_env`, so that the dashboard can say which token it wants."""
    body = api.error(error)
    if error.status == 401 and token_env is not None and isinstance(body["error"], dict):
        body["error"]["token_env"] = token_env
    response = _json(body, error.status)
    if isinstance(error, Refusal):
        response.headers.update(error.headers)
    if error.status in (401, 403, 408, 413, 503):
        response.force_close()
    return response


def _json(value: Json, status: int = 200) -> web.Response:
    return web.Response(status=status, body=dumps(value), content_type="application/json")
