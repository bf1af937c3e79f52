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
        """Lists the `providers`, and how each is doing.

        - `state` is its health, and `cause` is the kind of fault behind that. `faults` counts its faults in a
          row, and it has its `last_answer` and `last_fault`.
        - For a provider that is out, `requests` says what its requests do: `fall_back` to the provider in
          `takes_over`, `wait` or `fail`.
        - `breaker` is the state of its circuit breaker in this server. `failing_models` has the breaker of
          each other model whose last request failed, or of each model in use if the provider cannot be
          reached.
        - An upstream is listed once, as its endpoint that was used last. `failing_endpoints` has the others
          whose last request failed.
        """
        local = providers.local_status(self._runtime.registry)

        def described(store: Store) -> object:
            return {"providers": providers.described(store, local, self._news.read(store))}

        return await asking.read(self._journal, described)

    async def _reply(self, request: web.BaseRequest, run: str) -> web.Response:
        """Gives the run's `status`, and the `reply` that is being written, or null.

        The reply has its `provider`, the `seconds` since it was asked for, and its length in `chars`.
        `quiet_seconds` is the time since its last piece, and `silent_seconds` the time since any bytes came.
        The end of its `channel` is in `text`, followed by what is `held` back. If the run is `elsewhere`, in
        another process, all this is `age` seconds old.
        """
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
        """Lists the `calls` that the run made more than once, by their `signature`.

        Each has the `positions` of the replies that made it, and how many times it `ran`, was `blocked` by a
        monitor, or was `denied` approval.
        """
        check_query(request)
        await asking.stored(self._journal, run)
        return await asking.read(self._journal, lambda store: {"calls": repeated_calls(store, run)})
