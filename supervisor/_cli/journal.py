"""`supervisor runs`, `show`, `events` and `prune`. They import none of the user's code, and need no key."""

import signal
import sys
import textwrap
import time
from collections.abc import Sequence
from contextlib import closing, suppress

import msgspec

from supervisor._cli.requests import listed, request_fields, waiting_in
from supervisor._cli.show import explain
from supervisor._cli.stored import as_argument, find_run, locate, reading
from supervisor._cli.story import Story
from supervisor._cli.text import columns, complain, excerpt, json_line, one_line, print_result, printing
from supervisor._config.ages import read_age
from supervisor._config.tables import check_choices
from supervisor._journal.codec import decode_event
from supervisor._journal.head import PARENT_PAUSED
from supervisor._journal.location import open_store
from supervisor._journal.store import STATUSES, Selection, StoredRun
from supervisor._views import marks
from supervisor._views.following import POLL_SECONDS, Cursor
from supervisor._views.runs import is_metered, marked_fields
from supervisor._views.wording import clock, count, describe, duration, money

_HEADINGS = ("id", "agent", "status", "turns", "provider", "loopy_value", "tokens", "cost", "age")
_TEXT_COLUMNS = ("id", "agent", "status", "provider")
_CELL_CHARS = 48


def list_runs(
    source: str | None, journal: str | None, json: bool, limit: int, statuses: Sequence[str]
) -> None:
    wanted = {one for given in statuses for one in given.split(",")}
    check_choices(sorted(wanted), STATUSES, "--status")
    path, config = locate(source, journal)
    file = as_argument(config or path)
    with closing(open_store(path, read_only=True)) as store:
        runs = store.runs(limit=limit + 1 if limit else None, among=Selection(tuple(wanted)))
        requests = {run.id: waiting_in(store, run) for run in runs[: limit or None] if run.head.approvals}
        fields = [marked_fields(store, run) for run in runs[: limit or None]] if json else []
    for each in fields:
        each["requests"] = [request_fields(request, file) for request in requests.get(each["id"], ())]
    if limit and len(runs) > limit:
        del runs[limit:]
        complain("note", f"there are more than {count(limit, 'run')}; --limit 0 lists them all")
    if runs:
        text = "".join(map(json_line, fields)) if json else _run_table(runs, time.time())
        if not json and (waiting := [request for each in requests.values() for request in each]):
            text += f"\nCalls that wait for approval\n{textwrap.indent(listed(waiting, file), '  ')}"
        print_result(text, utf8=json)
    else:
        complain("note", "no run has that status" if wanted else "the journal has no runs")


def show_run(prefix: str, source: str | None, journal: str | None, json: bool) -> None:
    path, config = locate(source, journal)
    with closing(open_store(path, read_only=True)) as store:
        story = Story(store, find_run(store, prefix), config or "CONFIG", as_argument(config or path))
    print_result(json_line(story.fields()) if json else explain(story, time.time()), utf8=json)


def prune_runs(source: str | None, journal: str | None, json: bool, older_than: str, dry_run: bool) -> None:
    before, path = time.time() - read_age(older_than, "--older-than"), locate(source, journal)[0]
    open_store(path, read_only=True).close()  # A writable store would create a missing file.
    with closing(open_store(path, read_only=dry_run)) as store:
        if not dry_run:
            marks.keep_recordings(store)
        runs = store.prune(before, dry_run=dry_run)
    ids = "".join(f"{one_line(run)}\n" for run in runs) if dry_run else ""
    summary = f"{'Would delete' if dry_run else 'Deleted'} {count(len(runs), 'run')}.\n"
    print_result(json_line({"pruned": runs, "dry_run": dry_run}) if json else ids + summary, utf8=json)


def print_events(
    source: str | None,
    journal: str | None,
    json: bool,
    follow: bool,
    run: str | None,
    agent: str | None,
    types: Sequence[str],
    after: int | None,
) -> None:
    """Following starts from now, unless it is of one run."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with reading(source, journal) as store, suppress(KeyboardInterrupt):
        cursor = Cursor(types, None if run is None else find_run(store, run).id, agent)
        cursor.start(store, after if follow and run is None else after or 0)
        if follow:
            complain("note", f"following from id {cursor.position}; Ctrl-C ends it")
        with printing(utf8=json):
            while True:
                lines = (_event_line(position, body, json) for position, body in cursor.read(store))
                print("".join(lines), end="", flush=True)
                if not cursor.behind:
                    if not follow:
                        break
                    time.sleep(POLL_SECONDS)


def _event_line(position: int, body: bytes, json: bool) -> str:
    event = decode_event(body)
    if json:
        return json_line({"id": position, **msgspec.to_builtins(event)})
    source = f"{position} {clock(event.time)} [{event.agent} {event.run}]"
    return one_line(f"{source} {': '.join(describe(event))}") + "\n"


def _run_table(runs: Sequence[StoredRun], now: float) -> str:
    return columns([_HEADINGS, *(_row(run, now) for run in runs)], _TEXT_COLUMNS)


def _row(run: StoredRun, now: float) -> tuple[str, ...]:
    head = run.head
    tokens = f"{'~' if head.usage.estimated else ''}{head.usage.input_tokens + head.usage.output_tokens:,}"
    to_approve = head.approvals and f"{count(head.approvals, 'call')} to approve"
    aside = head.detail if head.reason == PARENT_PAUSED else to_approve
    return (
        excerpt(run.id, _CELL_CHARS),
        excerpt(head.agent, _CELL_CHARS) + (" (child)" if head.parent else ""),
        f"{run.status} ({aside})" if aside else run.status,
        f"{head.turns:,}",
        excerpt(head.provider or "-", _CELL_CHARS),
        f"{head.loopy_value:.2f}",
        tokens if is_metered(head) else "-",
        money(head.cost) if head.cost else "-",
        duration(now - run.created),
    )
