"""The routes that show runs."""

from contextlib import suppress

import msgspec
from aiohttp import web

from supervisor._config.tables import check_choices
from supervisor._journal.journal import Journal
from supervisor._journal.store import STATUSES, Selection, Store
from supervisor._server.operations import asking
from supervisor._server.operations.asking import INTERVENTION, RUN, Route, check_query, number
from supervisor._server.operations.controls import Controls
from supervisor._views import evidence, runs
from supervisor._wire.types import BadRequest

_PAGE, _LONGEST_PAGE = 50, 500


class Reading:
    def __init__(self, journal: Journal, controls: Controls) -> None:
        self._journal, self._controls = journal, controls
        self.routes = [
            Route("GET", "/api/runs", self._list),
            Route("GET", RUN, self._run),
            Route("GET", f"{RUN}/timeline", self._timeline),
            Route("GET", INTERVENTION, self._intervention),
        ]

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

        return await asking.read(self._journal, listed)

    async def _run(self, request: web.BaseRequest, run: str) -> web.Response:
        check_query(request, "start", "limit")
        start = number("start", request.query.get("start"), 0, 2**53)
        limit = number("limit", request.query.get("limit"), 1, _LONGEST_PAGE) or _PAGE
        stored = await asking.stored(self._journal, run)
        controls, why = self._controls.offered(stored)
        offer = {"controls": controls, "limited": why}
        return await asking.read(
            self._journal, lambda store: runs.run_page(store, stored, start, limit) | offer
        )

    async def _timeline(self, request: web.BaseRequest, run: str) -> web.Response:
        check_query(request)
        await asking.stored(self._journal, run)
        return await asking.read(self._journal, lambda store: runs.run_timeline(store, run))

    async def _intervention(self, request: web.BaseRequest, run: str, which: str) -> web.Response:
        check_query(request)
        found = await asking.intervention(self._journal, run, which)
        return await asking.read(self._journal, lambda store: evidence.intervention_page(store, found))


def _before(cursor: str | None) -> tuple[float, str] | None:
    if not cursor:
        return None
    with suppress(ValueError, msgspec.DecodeError):
        before = msgspec.json.decode(bytes.fromhex(cursor), type=tuple[float, str])
        if asking.is_storable(before[1]):
            return before
    raise BadRequest("cursor: it is not valid; use the `next` of the page before")
