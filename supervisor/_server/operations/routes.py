"""The table of the API's routes."""

import re
from collections.abc import Callable, Sequence
from urllib.parse import unquote

import anyio
from aiohttp import web

from supervisor._agents.supervisor import Supervisor
from supervisor._config.agents import AgentEntry
from supervisor._config.tokens import Holder
from supervisor._gateway.control import ConversationControls
from supervisor._journal.journal import Journal
from supervisor._server import permissions
from supervisor._server.operations import asking, streams
from supervisor._server.operations.asking import Route, answer
from supervisor._server.operations.controls import Controls, Dispatcher
from supervisor._server.operations.marking import Marking
from supervisor._server.operations.ordering import Ordering
from supervisor._server.operations.reading import Reading
from supervisor._server.operations.watching import Watching
from supervisor._views import following, page
from supervisor._wire.types import ApiError, BadRequest
from supervisor.errors import ConfigError, UsageError

Scrape = Callable[[str], tuple[bytes, str]]
"""From an Accept header to the metrics and their content type."""

_METRICS = "/metrics"


class Operations:
    def __init__(
        self,
        supervisor: Supervisor,
        journal: Journal,
        agents: Sequence[AgentEntry],
        fleet: Dispatcher | None,
        conversations: ConversationControls,
        metrics: Scrape | None,
        identify: Callable[[web.BaseRequest], Holder],
    ) -> None:
        self._journal, self._metrics, self._identify = journal, metrics, identify
        runtime, controls = supervisor._runtime, Controls(supervisor, agents, fleet, conversations)
        self._controls = controls
        self._subscribers: set[anyio.CancelScope] = set()
        self._routes = [
            Route("GET", "/", self.dashboard),
            Route("GET", _METRICS, self._scrape),
            Route("GET", "/api/access", self._access),
            Route("GET", "/api/events", self._events),
            Route("GET", "/api/events/schema", self._schema),
            *Reading(journal, controls).routes,
            *Ordering(journal, controls).routes,
            *Marking(runtime, journal).routes,
            *Watching(runtime, journal).routes,
        ]

    def stop(self) -> None:
        for scope in self._subscribers:
            scope.cancel()

    def offer(self, agents: Sequence[AgentEntry]) -> None:
        """Launch these agents from now on."""
        self._controls.agents = {entry.agent.name: entry for entry in agents}

    async def handle(self, request: web.BaseRequest, holder: Holder) -> web.StreamResponse:
        path = request.rel_url.raw_path  # An id may hold a slash.
        found = {verb: (m, act) for verb, pattern, act in self._routes if (m := re.fullmatch(pattern, path))}
        if not found:
            raise ApiError(
                404,
                "unknown_route",
                "there is no such route; models are under /v1, and GET /api/runs lists the runs",
            )
        if (method := "GET" if (request.method, path) == ("HEAD", _METRICS) else request.method) not in found:
            raise ApiError(405, "wrong_method", f"this route takes {' or '.join(found)}")
        permissions.check_own_route(holder, method)
        match, act = found[method]
        try:
            response: web.StreamResponse = await act(request, *map(unquote, match.groups()))
        except ConfigError as error:
            raise BadRequest(str(error)) from None
        except UsageError as error:
            raise ApiError(409, "conflict", str(error)) from None
        except TimeoutError as error:
            raise ApiError(504, "no_answer", str(error)) from None
        return response

    async def dashboard(self, request: web.BaseRequest) -> web.Response:
        """Gives the dashboard's page. The page holds no data, and reads all that it shows from the routes
        below.
        """
        policy = f"{page.content_policy()}; connect-src 'self'; frame-ancestors 'none'"
        headers = asking.PRIVATE | {"content-security-policy": policy, "referrer-policy": "no-referrer"}
        return web.Response(text=page.dashboard(), content_type="text/html", headers=headers)

    async def _access(self, request: web.BaseRequest) -> web.Response:
        """Gives the `role` of the request's token: `operator`, or `reader` for the read-only token."""
        asking.check_query(request)
        return answer({"role": self._identify(request).role})

    async def _scrape(self, request: web.BaseRequest) -> web.Response:
        """Gives the Prometheus metrics."""
        if self._metrics is None:
            raise ApiError(404, "unknown_route", "this server has no metrics")
        body, kind = self._metrics(request.headers.get("accept", ""))
        return web.Response(body=body, headers={"content-type": kind})

    async def _events(self, request: web.BaseRequest) -> web.StreamResponse:
        """Streams the events of every process that writes to the journal, as server-sent events.

        In each, `data` is the event and `id` is its place in the journal.

        Args:
            type: Only events of these types, separated by commas.
            run: Only this run's events.
            agent: Only this agent's events.
            after: Start after the event with this id, where 0 is the beginning. The header `Last-Event-ID`
                overrides it. With neither, the stream starts from now.
        """
        self._subscribers.add(scope := anyio.CancelScope())
        try:
            return await streams.events(request, self._journal, scope)
        finally:
            self._subscribers.discard(scope)

    async def _schema(self, request: web.BaseRequest) -> web.Response:
        """Gives the JSON Schema of the events."""
        return answer(following.schema())
