"""The answers that are written bit by bit: events, and the export of marks."""

import json
from collections import Counter, defaultdict
from contextlib import suppress
from functools import partial
from tempfile import SpooledTemporaryFile
from typing import IO

import anyio
from aiohttp import web

from supervisor._journal.codec import decode_event, encode
from supervisor._journal.health import log
from supervisor._journal.journal import Journal
from supervisor._journal.marks import StoredMark
from supervisor._journal.store import Store
from supervisor._server.operations import asking
from supervisor._views import marks
from supervisor._views.following import POLL_SECONDS, Cursor
from supervisor.errors import JournalError
from supervisor.events import EventsMissed

_QUIET_SECONDS = 5.0
_SPOOLED_BYTES = 2**26
_CHUNK_BYTES = 2**20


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
    """The export is made before it is sent, so that its headers can say what it leaves out."""
    asking.check_query(request)
    with SpooledTemporaryFile(_SPOOLED_BYTES) as file:
        left_out = await _export(journal, file)
        headers = {
            "content-type": "application/jsonl",
            "content-length": str(file.tell()),
            "content-disposition": "attachment; filename=marks.jsonl",
            "x-supervisor-left-out": str(left_out.total()),
            "x-supervisor-left-out-why": json.dumps(dict(left_out.most_common())),
        }
        response = web.StreamResponse(headers=asking.PRIVATE | headers)
        file.seek(0)
        with suppress(ConnectionError):
            await response.prepare(request)
            while chunk := await anyio.to_thread.run_sync(file.read, _CHUNK_BYTES):
                await response.write(chunk)
    return response


async def _export(journal: Journal, file: IO[bytes]) -> Counter[str]:
    """Write the marks' recordings, and return how many marks were left out for each reason."""
    found = await journal.browse(lambda store: store.all_marks())
    wrong = defaultdict[tuple[str, float], set[int]](set)
    for mark in found:
        if mark.verdict == "wrong":
            wrong[mark.run, mark.pruned].add(mark.intervention)
    ids, left_out = Counter[str](), Counter[str]()

    def write(store: Store, mark: StoredMark) -> None:
        record = marks.export(store, mark, wrong[mark.run, mark.pruned])
        if isinstance(record, str):
            log.warning("the mark on %s/%d is not exported: %s", mark.run, mark.intervention, record)
            left_out[record] += 1
        else:
            ids[name := record["id"]] += 1  # A name may be used again once its run is pruned.
            record["id"] = name if ids[name] == 1 else f"{name}#{ids[name]}"
            file.write(encode(record) + b"\n")

    for mark in found:
        await journal.browse(partial(write, mark=mark))
    return left_out
