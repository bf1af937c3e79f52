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
        """Lists `runs`, newest first. `next` is the cursor of the next page, or null.

        The answer also has `counts` of all runs by status. Its `statuses`, `outcomes`, `attention` and
        `approval` count the runs that the filters find, leaving those four filters aside.

        Args:
            status: Only runs with one of these statuses, separated by commas.
            outcome: Only runs with one of these outcomes, separated by commas: `clean`, `would_steer`,
                `steered`, `would_stop` or `stopped`.
            attention: With 1, only runs that need a person's attention.
            approval: With 1, only runs with a call that waits for approval.
            recovered: With 1, only runs that recovered from a loop.
            wrong: With 1, only runs with a stop that was marked wrong.
            user: Only this user's runs. Here and in the next four, `-` finds the runs that have no such name.
            agent: Only the runs of this agent, or of this client of the gateway.
            model: Only runs on this model.
            tool: Only runs that looped on this tool.
            kind: Only runs with this kind of finding.
            since: Only runs that were last active at this time or later.
            until: Only runs that were last active before this time.
            search: Only runs with this text, in any case, in the id, the start of the task, or the name of
                the user, agent or model.
            limit: How many runs to list: 50 by default, and at most 500.
            cursor: The `next` of the page before.
            counts: With 0, the answer leaves out all the counts, which is quicker.
        """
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
        """Gives the figures of the dashboard's overview.

        `conversations`, `stopped`, `would_stop`, `steered`, `would_steer`, `recovered` and `wrong` each count
        conversations. `tokens` and `cost` are what they spent, and `loop_tokens` and `loop_cost` are the part
        that was spent in loops. These figures are given for the whole period, and again in `days` and `by`:

        - `days` has each `day` of the period, for up to ten years, with its `since` and `until`.
        - `by` has up to 100 rows for each of `user`, `agent`, `model`, `tool` and `kind`, those with the most
          stops first. A row's `name` may be null. The last two count only conversations with an intervention.
        - `more` says how many rows each of those leaves out.

        Args:
            since: The start of the period. The default is the start of the journal.
            until: The end of the period.
            utc_offset: The time zone of the days, in minutes east of UTC. The default is 0.
        """
        check_query(request, "since", "until", "utc_offset")
        since, until = _period(request)
        offset = request.query.get("utc_offset", "0")
        if not (re.fullmatch("-?[0-9]{1,3}", offset) and abs(int(offset)) <= _FURTHEST_OFFSET):
            raise BadRequest(
                f"utc_offset: {offset!r:.40} is not valid; use minutes east of UTC, such as -300"
            )
        return await asking.read(self._journal, lambda store: report.report(store, since, until, int(offset)))

    async def _run(self, request: web.BaseRequest, run: str) -> web.Response:
        """Gives one run, with a page of its messages. Besides the fields that every run has, it has these:

        - `task` and `output`, and its last 100 `children`.
        - `controls` lists the orders that it can take now, and `limited` says why there are no more.
        - `length` counts its messages, and `messages` has the page. Each message has the position that it
          `follows`. It is an `aside` if it is on no branch of the conversation, and `detached` if it opens a
          side request or a summary. `is_denial` marks one that tells the model of a denial or an expiry.
        - Each of a message's `calls` has its `signature`. One that asked a person has `approval`, whose
          `outcome` may also be `waiting`. A call to an agent has the `id`, `agent` and `status` of its
          `child`.
        - `sent` has the last 20 messages from an operator, each with `text`, `time` and `state`. `time` is
          null until a fleet's worker has taken the message.
        - `approval_requests` has the calls of the run and its descendants that wait for a person, each with
          `call_id`, `tool`, `arguments`, `caller`, `caller_run`, `time` and `expires`. A request is `overdue`
          if its time ran out while no process had the run.
        - `approval_decisions` has the last 100 requests that ended, each with `call_id`, `tool`, `reason` and
          `outcome`.

        Args:
            start: The position of the first message to give. The default gives the last page.
            limit: How many messages to give: 50 by default, and at most 500.
        """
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
        """Gives the run's `turns`, its `interventions`, and its last 200 other events as `notices`.

        Each turn is a list of values, whose names are in `columns`.
        """
        check_query(request)
        await asking.stored(self._journal, run)
        return await asking.read(self._journal, lambda store: runs.run_timeline(store, run))

    async def _intervention(self, request: web.BaseRequest, run: str, which: str) -> web.Response:
        """Shows what was repeated: the `calls`, or the `text` with the `earlier` replies and what was
        `quarantined`. If the journal no longer has that, `missing` says why.
        """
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
