"""The routes that show what is going on now."""

from aiohttp import web

from supervisor._agents.runtime import Runtime
from supervisor._journal.journal import Journal
from supervisor._server.operations import asking, providers
from supervisor._server.operations.asking import Route


class Watching:
    def __init__(self, runtime: Runtime, journal: Journal) -> None:
        self._runtime, self._journal = runtime, journal
        self.routes = [Route("GET", "/api/providers", self._providers)]

    async def _providers(self, request: web.BaseRequest) -> web.Response:
        endpoints = self._runtime.registry.endpoints
        local = {name: providers.local_status(endpoint) for name, endpoint in endpoints.items()}
        return await asking.read(
            self._journal, lambda store: {"providers": providers.with_journal_status(store, local)}
        )
