"""The routes that show what is going on now."""

from aiohttp import web

from supervisor._agents.runtime import Runtime
from supervisor._journal.journal import Journal
from supervisor._journal.store import Store
from supervisor._server.operations import asking, providers
from supervisor._server.operations.asking import RUN, Route, check_query
from supervisor._server.operations.provider_news import NewsReader
from supervisor._turn.draft import presentable, stored_draft
from supervisor._views.call_counts import repeated_calls


class Watching:
    def __init__(self, runtime: Runtime, journal: Journal) -> None:
        self._runtime, self._journal = runtime, journal
        self._news = NewsReader()
        self.routes = [
            Route("GET", "/api/providers", self._providers),
            Route("GET", f"{RUN}/reply", self._reply),
            Route("GET", f"{RUN}/calls", self._calls),
        ]

    async def _providers(self, request: web.BaseRequest) -> web.Response:
        local = providers.local_status(self._runtime.registry)

        def described(store: Store) -> object:
            return {"providers": providers.described(store, local, self._news.read(store))}

        return await asking.read(self._journal, described)

    async def _reply(self, request: web.BaseRequest, run: str) -> web.Response:
        check_query(request)
        stored = await asking.stored(self._journal, run)
        draft, age, elsewhere = None, 0.0, False
        if session := self._journal.attempts.get(run):
            draft = presentable(session.attempt.draft(session.totals.provider), session.reporter)
        elif stored.owned and not (await self._journal.call(lambda store: store.run(run)) or stored).ours:
            elsewhere = True
            draft, age = await self._journal.browse(lambda store: stored_draft(store, run)) or (None, 0.0)
        return asking.answer({"status": stored.status, "reply": draft, "age": age, "elsewhere": elsewhere})

    async def _calls(self, request: web.BaseRequest, run: str) -> web.Response:
        check_query(request)
        await asking.stored(self._journal, run)
        return await asking.read(self._journal, lambda store: {"calls": repeated_calls(store, run)})
