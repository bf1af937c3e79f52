"""`supervisor events`."""

import signal
import sys
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from datetime import datetime

import msgspec

from supervisor._cli.journal import locate
from supervisor._cli.printing import write_result
from supervisor._cli.stored import find_run
from supervisor._cli.text import complain, one_line, safe_json
from supervisor._journal.codec import decode_event
from supervisor._journal.location import open_store
from supervisor._views.following import POLL_SECONDS, Cursor
from supervisor._views.wording import describe
from supervisor._wire.text import dumps
from supervisor.errors import SupervisorError


def print_events(
    source: str | None,
    journal: str | None,
    json: bool,
    follow: bool,
    run: str | None,
    agent: str | None,
    types: Sequence[str],
    after: int | None,
) -> int:
    """Return the exit code. Following starts from now, unless it is of one run."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    try:
        with (
            closing(open_store(locate(source, journal)[0], read_only=True)) as store,
            suppress(KeyboardInterrupt),
        ):
            cursor = Cursor(types, None if run is None else find_run(store, run).id, agent)
            cursor.start(store, after if follow and run is None else after or 0)
            if follow:
                complain("note", f"following from id {cursor.position}; Ctrl-C ends it")
            while True:
                lines = "".join(_line(position, body, json) for position, body in cursor.read(store))
                if (fate := write_result(lines, "utf-8" if json else None)) != "written":
                    return 0 if fate == "unread" else 2
                if not cursor.behind:
                    if not follow:
                        break
                    time.sleep(POLL_SECONDS)
    except SupervisorError as error:
        complain("error", str(error))
        return 2
    return 0


def _line(position: int, body: bytes, json: bool) -> str:
    event = decode_event(body)
    if json:
        return safe_json(dumps({"id": position, **msgspec.to_builtins(event)}).decode()) + "\n"
    clock = datetime.fromtimestamp(event.time).strftime("%Y-%m-%d %H:%M:%S")
    return one_line(f"{position} {clock} [{event.agent} {event.run}] {': '.join(describe(event))}") + "\n"
