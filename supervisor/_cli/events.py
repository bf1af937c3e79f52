"""`supervisor events`."""

import signal
import sys
import time
from collections.abc import Sequence
from contextlib import closing, suppress

import msgspec

from supervisor._cli.journal import locate
from supervisor._cli.printing import printing, reports_errors
from supervisor._cli.stored import find_run
from supervisor._cli.text import complain, json_line, one_line
from supervisor._journal.codec import decode_event
from supervisor._journal.location import open_store
from supervisor._views.following import POLL_SECONDS, Cursor
from supervisor._views.wording import clock, describe


@reports_errors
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
    with (
        closing(open_store(locate(source, journal)[0], read_only=True)) as store,
        suppress(KeyboardInterrupt),
    ):
        cursor = Cursor(types, None if run is None else find_run(store, run).id, agent)
        cursor.start(store, after if follow and run is None else after or 0)
        if follow:
            complain("note", f"following from id {cursor.position}; Ctrl-C ends it")
        with printing(utf8=json):
            while True:
                lines = (_line(position, body, json) for position, body in cursor.read(store))
                print("".join(lines), end="", flush=True)
                if not cursor.behind:
                    if not follow:
                        break
                    time.sleep(POLL_SECONDS)
    return 0


def _line(position: int, body: bytes, json: bool) -> str:
    event = decode_event(body)
    if json:
        return json_line({"id": position, **msgspec.to_builtins(event)})
    source = f"{position} {clock(event.time)} [{event.agent} {event.run}]"
    return one_line(f"{source} {': '.join(describe(event))}") + "\n"
