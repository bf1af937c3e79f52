"""The answers that are written bit by bit: events, and the export of marks."""

from collections import Counter, defaultdict
from contextlib import suppress
from functools import partial

import anyio
from aiohttp import web

from supervisor._journal.codec import decode_event, encode
from supervisor._journal.health import log
from supervisor._journal.journal import Journal
from supervisor._server.operations import asking
from supervisor._views import marks
from supervisor._views.following import POLL_SECONDS, Cursor
from supervisor.errors import JournalError
from supervisor.events import EventsMissed

_QUIET_SECONDS = 5.0


async def events(request: web.BaseRequest, journal: Journal, scope: anyio.CancelScope) -> web.StreamResponse:
    """An event's id is its position in the journal, so it means the same to any server, at any time."""
    asking.check_query(request, "type", "run", "agent", "after")
    query, last_id = request.query, request.headers.get("last-event-id", "").strip()
    after = asking.number("Last-Event-ID" if last_id else "after", last_id or query.get("after"), 0, 2**62)
    cursor = Cursor(query.getall("type", ()), query.get("run"), query.get("agent"))
    await journal.browse(lambda store: cursor.start(store, after))
    headers = asking.PRIVATE | {"content-type": "text/event-stream", "x-accel-buffering": "no"}
    response = web.StreamResponse(headers=headers)
    with scope, suppress(ConnectionError, JournalError):
        await response.prepare(request)
        # A reader that has had no event yet must still have an id to come back with.
        await response.write(b"retry: 1000\nid: %d\n\n" % cursor.position)
        wrote = anyio.current_time()
        while True:
            page = await journal.browse(lambda store: [(at, _undamaged(e)) for at, e in cursor.read(store)])
            if page or anyio.current_time() - wrote > _QUIET_SECONDS:
                frames = b"".join(b"id: %d\ndata: %s\n\n" % row for row in page)
                await response.write(frames or b"id: %d\n\n" % cursor.position)
                wrote = anyio.current_time()
            await anyio.sleep(0 if cursor.behind else POLL_SECONDS)
    response.force_close()
    return response


def _undamaged(body: bytes) -> bytes:
    """Replace a damaged event with `EventsMissed`, so that its reader can get past it."""
    try:
        decode_event(body)
    except JournalError:
        return encode(EventsMissed(run="", agent="", seq=0, time=0.0, count=1))
    return body


async def marked(request: web.BaseRequest, journal: Journal) -> web.StreamResponse:
    asking.check_query(request)
    found = await journal.browse(lambda store: store.all_marks())
    wrong = defaultdict[tuple[str, float], set[int]](set)
    for mark in found:
        if mark.verdict == "wrong":
            wrong[mark.run, mark.pruned].add(mark.intervention)
    ids = Counter[str]()
    download = {
        "content-type": "application/jsonl",
        "content-disposition": "attachment; filename=marks.jsonl",
    }
    response = web.StreamResponse(headers=asking.PRIVATE | download)
    try:
        await response.prepare(request)
        for mark in found:
            record = await journal.browse(
                partial(marks.export, mark=mark, wrong=wrong[mark.run, mark.pruned])
            )
            if isinstance(record, str):
                log.warning("the mark on %s/%d is not exported: %s", mark.run, mark.intervention, record)
            elif record:
                ids[name := record["id"]] += 1  # A name may be used again once its run is pruned.
                record["id"] = name if ids[name] == 1 else f"{name}#{ids[name]}"
                await response.write(encode(record) + b"\n")
    except (ConnectionError, JournalError):
        if request.transport:
            request.transport.abort()  # Half an export must not look whole.
    return response
