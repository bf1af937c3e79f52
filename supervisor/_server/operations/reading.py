"""The routes that show runs."""

import re
from collections.abc import Sequence
from contextlib import suppress

import msgspec
from aiohttp import web

from supervisor._config.tables import check_choices
from supervisor._journal.journal import Journal
from supervisor._journal.listing import DIMENSIONS
from supervisor._journal.store import STATUSES, Selection, Store
from supervisor._journal.tally import OUTCOMES
from supervisor._server.operations import asking
from supervisor._server.operations.asking import INTERVENTION, RUN, Route, check_query, number
from supervisor._server.operations.controls import Controls
from supervisor._views import evidence, report, runs
from supervisor._wire.types import BadRequest

_PAGE, _LONGEST_PAGE = 50, 500
_SWITCHES = ("attention", "approval", "recovered", "wrong")
_FILTERS = ("status", "outcome", *_SWITCHES, *DIMENSIONS, "since", "until", "search")
_NONE = "-"
_FURTHEST_OFFSET = 14 * 60


class Reading:
    def __init__(self, journal: Journal, controls: Controls) -> None:
        self._journal, self._controls = journal, controls
        self.routes = [
            Route("GET", "/api/runs", self._list),
            Route("GET", "/api/report", self._report),
            Route("GET", RUN, self._run),
            Route("GET", f"{RUN}/timeline", self._timeline),
            Route("GET", INTERVENTION, self._intervention),
        ]

    async def _list(self, request: web.BaseRequest) -> web.Response:
        check_query(request, *_FILTERS, "cursor", "limit", "counts")
        limit = number("limit", request.query.get("limit"), 1, _LONGEST_PAGE) or _PAGE
        among, has_counts = _selection(request), number("counts", request.query.get("counts"), 0, 1) != 0

        def listed(store: Store) -> object:
            found = store.runs(limit=limit + 1, among=among)
            last = found[limit - 1] if found[limit:] else None
            cursor = last and msgspec.json.encode((last.created, last.id)).hex()
            shown = [runs.marked_fields(store, run) for run in found[:limit]]
            return {"runs": shown, "next": cursor, **(report.counts(store, among) if has_counts else {})}

        return await asking.read(self._journal, listed)

    async def _report(self, request: web.BaseRequest) -> web.Response:
        check_query(request, "since", "until", "utc_offset")
        since, until = _period(request)
        offset = request.query.get("utc_offset", "0")
        if not (re.fullmatch("-?[0-9]{1,3}", offset) and abs(int(offset)) <= _FURTHEST_OFFSET):
            raise BadRequest(
                f"utc_offset: {offset!r:.40} is not valid; use minutes east of UTC, such as -300"
            )
        return await asking.read(self._journal, lambda store: report.report(store, since, until, int(offset)))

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


def _selection(request: web.BaseRequest) -> Selection:
    query = request.query

    def several(name: str, choices: Sequence[str]) -> tuple[str, ...]:
        given = {one for value in query.getall(name, ()) for one in value.split(",") if one}
        check_choices(given, choices, name)
        return tuple(given)

    def is_on(name: str) -> bool:
        return bool(number(name, query.get(name), 0, 1))

    since, until = _period(request)
    names = {name: query[name] for name in DIMENSIONS if name in query}
    names = {name: "" if value == _NONE else value for name, value in names.items()}
    return Selection(
        statuses=several("status", STATUSES),
        outcomes=several("outcome", OUTCOMES),
        agent=names.pop("agent", None),
        names=names,
        text=query.get("search"),
        before=_before(query.get("cursor")),
        since=since,
        until=until,
        recovered=is_on("recovered"),
        wrong=is_on("wrong"),
        attention=is_on("attention"),
        approval=is_on("approval"),
    )


def _period(request: web.BaseRequest) -> tuple[float | None, float | None]:
    def moment(name: str) -> float | None:
        if (given := request.query.get(name)) is None:
            return None
        if not re.fullmatch(r"[0-9]{1,10}(\.[0-9]{1,20})?", given):
            raise BadRequest(f"{name}: {given!r:.40} is not valid; use Unix time, in seconds")
        return float(given)

    since, until = moment("since"), moment("until")
    if since is not None and until is not None and until < since:
        raise BadRequest("until: it is before since")
    return since, until


def _before(cursor: str | None) -> tuple[float, str] | None:
    if not cursor:
        return None
    with suppress(ValueError, msgspec.DecodeError):
        before = msgspec.json.decode(bytes.fromhex(cursor), type=tuple[float, str])
        if asking.is_storable(before[1]):
            return before
    raise BadRequest("cursor: it is not valid; use the `next` of the page before")
