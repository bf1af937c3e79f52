"""The API's routes."""

import asyncio
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, get_args
from urllib.parse import unquote

import anyio
import msgspec
from aiohttp import web
from msgspec import Struct

from supervisor._agents.supervisor import Supervisor
from supervisor._config.agents import AgentEntry
from supervisor._config.tables import check_choices
from supervisor._journal.codec import encode
from supervisor._journal.journal import Journal
from supervisor._journal.marks import Verdict
from supervisor._journal.records import Order, OrderAction
from supervisor._journal.store import STATUSES, Selection, Store, StoredRun
from supervisor._server.operations import asking, providers, streams
from supervisor._server.operations.asking import answer, check_query, number
from supervisor._server.operations.controls import Controls, Dispatcher
from supervisor._views import evidence, following, marks, page, runs
from supervisor._wire.types import ApiError, BadRequest
from supervisor.errors import ConfigError, UsageError
from supervisor.events import LoopDetected

_PAGE, _LONGEST_PAGE = 50, 500
_RUN = "/api/runs/([^/]+)"
_INTERVENTION = f"{_RUN}/interventions/([0-9]{{1,9}})"


class _Launch(Struct, forbid_unknown_fields=True):
    agent: str
    task: str | None = None


class _Message(Struct, forbid_unknown_fields=True):
    text: str


class _Nothing(Struct, forbid_unknown_fields=True):
    pass


class _Mark(Struct, forbid_unknown_fields=True):
    verdict: Verdict | None


class Operations:
    def __init__(
        self, supervisor: Supervisor, journal: Journal, agents: Sequence[AgentEntry], fleet: Dispatcher | None
    ) -> None:
        self._runtime, self._journal = supervisor._runtime, journal
        self._controls = Controls(supervisor, agents, fleet)
        self._subscribers: set[anyio.CancelScope] = set()
        self._routes: list[tuple[str, str, Callable[..., Any]]] = [
            ("GET", "/", self._dashboard),
            ("GET", "/api/runs", self._list),
            ("POST", "/api/runs", self._launch),
            ("GET", _RUN, self._run),
            ("GET", f"{_RUN}/timeline", self._timeline),
            ("POST", f"{_RUN}/({'|'.join(get_args(OrderAction))})", self._order),
            ("GET", _INTERVENTION, self._intervention),
            ("POST", f"{_INTERVENTION}/mark", self._mark),
            ("GET", "/api/marks", lambda request: streams.marked(request, journal)),
            ("GET", "/api/events", self._events),
            ("GET", "/api/events/schema", self._schema),
            ("GET", "/api/agents", self._agents),
            ("GET", "/api/providers", self._providers),
        ]

    def stop(self) -> None:
        for scope in self._subscribers:
            scope.cancel()

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        path = request.rel_url.raw_path  # An id may hold a slash.
        found = {verb: (m, act) for verb, pattern, act in self._routes if (m := re.fullmatch(pattern, path))}
        if not found:
            raise ApiError(404, "unknown_route", "there is no such route; GET /api/runs lists the runs")
        if (method := "GET" if (request.method, path) == ("HEAD", "/") else request.method) not in found:
            raise ApiError(405, "wrong_method", f"this route takes {' or '.join(found)}")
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

    async def _dashboard(self, request: web.BaseRequest) -> web.Response:
        policy = f"{page.content_policy()}; connect-src 'self'; frame-ancestors 'none'"
        headers = asking.PRIVATE | {"content-security-policy": policy, "referrer-policy": "no-referrer"}
        return web.Response(text=page.dashboard(), content_type="text/html", headers=headers)

    async def _list(self, request: web.BaseRequest) -> web.Response:
        check_query(request, "status", "agent", "search", "cursor", "limit")
        query = request.query
        limit = number("limit", query.get("limit"), 1, _LONGEST_PAGE) or _PAGE
        statuses = {one for given in query.getall("status", ()) for one in given.split(",") if one}
        check_choices(statuses, STATUSES, "status")
        before = _before(query.get("cursor"))
        among = Selection(tuple(statuses), agent=query.get("agent"), text=query.get("search"), before=before)

        def listed(store: Store) -> object:
            found = store.runs(limit=limit + 1, among=among)
            last = found[limit - 1] if found[limit:] else None
            cursor = last and msgspec.json.encode((last.created, last.id)).hex()
            shown = [runs.run_fields(run) for run in found[:limit]]
            return {"runs": shown, "next": cursor, "counts": dict.fromkeys(STATUSES, 0) | store.counts()}

        return await self._read(listed)

    async def _launch(self, request: web.BaseRequest) -> web.Response:
        check_query(request)
        asked = await asking.body(request, _Launch)
        if asked.task is not None and not asked.task.strip():
            raise BadRequest("task: it is empty; leave it out to use the config's")
        run = await self._controls.launch(asked.agent, asked.task)
        return answer(runs.run_fields(await self._stored(run)), 201)

    async def _run(self, request: web.BaseRequest, run: str) -> web.Response:
        check_query(request, "start", "limit")
        start = number("start", request.query.get("start"), 0, 2**53)
        limit = number("limit", request.query.get("limit"), 1, _LONGEST_PAGE) or _PAGE
        stored = await self._stored(run)
        controls, why = self._controls.offered(stored)
        offer = {"controls": controls, "limited": why}
        return await self._read(lambda store: runs.run_page(store, stored, start, limit) | offer)

    async def _timeline(self, request: web.BaseRequest, run: str) -> web.Response:
        check_query(request)
        await self._stored(run)
        return await self._read(lambda store: runs.run_timeline(store, run))

    async def _order(self, request: web.BaseRequest, run: str, action: OrderAction) -> web.Response:
        check_query(request)
        asked = await asking.body(request, _Message if action == "message" else _Nothing)
        text = asked.text if isinstance(asked, _Message) else ""
        if action == "message" and not text.strip():
            raise BadRequest("text: it is empty; say what the agent should do")
        # Its own task, since a client that leaves must not cut an order in half.
        giving = asyncio.ensure_future(self._give(run, Order(action, text)))
        giving.add_done_callback(lambda done: done.cancelled() or done.exception())
        done = await asyncio.shield(giving)
        return answer(runs.run_fields(await self._stored(run)), 200 if done else 202)

    async def _give(self, run: str, order: Order) -> bool:
        return await self._controls.give(await self._stored(run), order)

    async def _intervention(self, request: web.BaseRequest, run: str, which: str) -> web.Response:
        check_query(request)
        found = await self._found(run, which)
        return await self._read(lambda store: evidence.intervention_page(store, found))

    async def _mark(self, request: web.BaseRequest, run: str, which: str) -> web.Response:
        check_query(request)
        verdict = (await asking.body(request, _Mark)).verdict
        journal, number = self._journal, int(which)
        marked = {"number": number, "verdict": verdict}

        def forget(store: Store) -> bool:
            return not store.run(run) and store.forget_pruned_mark(run, number)

        if verdict is None and asking.is_storable(run) and await journal.call(forget):
            return answer(marked)
        await self._found(run, which)
        recorded = await journal.browse(lambda store: marks.record(store, run, number)) if verdict else None

        def mark(store: Store) -> bool:
            store.mark(run, number, verdict)
            if isinstance(recorded, marks.Recorded):
                store.keep_recording(run, number, encode(recorded))
            return (run, number) in store.unrecorded_marks()

        return answer(marked | ({"missing": recorded} if await journal.call(mark) else {}))

    async def _events(self, request: web.BaseRequest) -> web.StreamResponse:
        self._subscribers.add(scope := anyio.CancelScope())
        try:
            return await streams.events(request, self._journal, scope)
        finally:
            self._subscribers.discard(scope)

    async def _schema(self, request: web.BaseRequest) -> web.Response:
        return answer(following.schema())

    async def _agents(self, request: web.BaseRequest) -> web.Response:
        entries = self._controls.agents.items()
        agents = [{"name": name, "provider": one.agent.provider, "task": one.task} for name, one in entries]
        return answer({"agents": agents})

    async def _providers(self, request: web.BaseRequest) -> web.Response:
        endpoints = self._runtime.registry.endpoints
        local = {name: providers.local_status(endpoint) for name, endpoint in endpoints.items()}
        return await self._read(lambda store: {"providers": providers.with_journal_status(store, local)})

    async def _read(self, make: Callable[[Store], object]) -> web.Response:
        """Answer with what `make` reads from the journal. It is encoded off the event loop too."""
        return answer(await self._journal.browse(lambda store: encode(make(store))))

    async def _stored(self, run: str) -> StoredRun:
        if asking.is_storable(run) and (stored := await self._journal.browse(lambda store: store.run(run))):
            return stored
        raise ApiError(404, "unknown_run", f"the journal has no run {run!r:.200}; it may have been pruned")

    async def _found(self, run: str, which: str) -> LoopDetected:
        await self._stored(run)
        found = await self._journal.browse(lambda store: runs.interventions(store, run))
        if int(which) in found:
            return found[int(which)]
        raise ApiError(404, "unknown_intervention", f"no monitor made an intervention {which} in run {run}")


def _before(cursor: str | None) -> tuple[float, str] | None:
    if not cursor:
        return None
    with suppress(ValueError, msgspec.DecodeError):
        before = msgspec.json.decode(bytes.fromhex(cursor), type=tuple[float, str])
        if asking.is_storable(before[1]):
            return before
    raise BadRequest("cursor: it is not valid; use the `next` of the page before")
