"""Reading an API request's query and body, and writing its answer."""

import re
from collections.abc import Awaitable, Callable
from typing import NamedTuple, TypeVar

import msgspec
from aiohttp import web

from supervisor._config.tables import suggest
from supervisor._journal.codec import encode
from supervisor._journal.journal import Journal
from supervisor._journal.store import Store, StoredRun
from supervisor._server import access
from supervisor._views import runs
from supervisor._wire.types import ApiError, BadRequest
from supervisor.events import LoopDetected

T = TypeVar("T")

PRIVATE = {
    "cache-control": "no-store",
    "x-content-type-options": "nosniff",
    "cross-origin-resource-policy": "same-origin",
}
RUN = "/api/runs/([^/]+)"
INTERVENTION = f"{RUN}/interventions/([0-9]{{1,9}})"
_BODY_BYTES = 2**22


class Route(NamedTuple):
    """`handle` takes the request, and then each of the pattern's groups.

    Its docstring is the route's entry in the manual, and the `Args` there are the query's parameters.
    """

    method: str
    pattern: str
    handle: Callable[..., Awaitable[web.StreamResponse]]


def check_query(request: web.BaseRequest, *known: str) -> None:
    """Refuse unknown parameters, since a misspelt filter would quietly match everything."""
    for name, value in request.query.items():
        if name not in known:
            fix = suggest(name, known) if known else "this route takes none"
            raise BadRequest(f"{name!r:.40} is not a parameter; {fix}")
        if not is_storable(value):
            raise BadRequest(f"{name}: it holds a character that no name can")


def is_storable(text: str) -> bool:
    return not re.search("[\0\ud800-\udfff]", text)


def number(name: str, given: str | None, low: int, high: int) -> int | None:
    if given is None:
        return None
    if not (re.fullmatch("[0-9]{1,19}", given) and low <= int(given) <= high):
        raise BadRequest(f"{name}: {given!r:.40} is not valid; use a whole number from {low} to {high}")
    return int(given)


async def body(request: web.BaseRequest, form: type[T]) -> T:
    raw = await access.read_body(request, _BODY_BYTES)
    try:
        return msgspec.json.decode(raw.strip() or b"{}", type=form)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise BadRequest(f"the body is not valid: {error!s:.300}") from None


def answer(value: object, status: int = 200) -> web.Response:
    data = value if isinstance(value, bytes) else encode(value)
    return web.Response(status=status, body=data, content_type="application/json", headers=PRIVATE)


async def read(journal: Journal, make: Callable[[Store], object]) -> web.Response:
    """Answer with what `make` reads from the journal. It is encoded off the event loop too."""
    return answer(await journal.browse(lambda store: encode(make(store))))


async def stored(journal: Journal, run: str) -> StoredRun:
    if is_storable(run) and (found := await journal.browse(lambda store: store.run(run))):
        return found
    raise ApiError(404, "unknown_run", f"the journal has no run {run!r:.200}; it may have been pruned")


async def intervention(journal: Journal, run: str, which: str) -> LoopDetected:
    await stored(journal, run)
    found = await journal.browse(lambda store: runs.interventions(store, run))
    if int(which) in found:
        return found[int(which)]
    raise ApiError(404, "unknown_intervention", f"no monitor made an intervention {which} in run {run}")
