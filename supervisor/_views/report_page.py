"""A period's report as one HTML file: the dashboard's overview, and the rows behind its figures."""

import time

from supervisor._journal.head import summary_columns
from supervisor._journal.listing import DIMENSIONS, Selection
from supervisor._journal.store import Store, StoredRun
from supervisor._views import page
from supervisor._views.runs import Json, marked_fields

_ROOM = {("stopped", "would_stop"): 5000, ("steered", "would_steer"): 2000, ("clean",): 2000}
"""How many rows with these outcomes are listed, the newest first."""
_TASK_CHARS = 120
_LISTED = (
    *("id", "status", "outcome", "recovered", "wrong", "parent", "provider", "turns", "updated"),
    *("usage", "tokens", "cost", "loop_tokens", "loopy_value", "trend"),
)


def html(store: Store, figures: Json) -> bytes:
    """`figures` is the result of `report.report`. Of what was said, the file has only each task's start."""
    listed: list[StoredRun] = []
    left_out = {"flagged": 0, "clean": 0}
    for outcomes, room in _ROOM.items():
        among = Selection(outcomes=outcomes, since=figures["since"], until=figures["until"])
        listed += (found := store.runs(limit=room, among=among))
        if len(found) == room:
            more = sum(each.runs for each in store.by_state(among)) - room
            left_out["clean" if "clean" in outcomes else "flagged"] += more
    listed.sort(key=lambda run: (run.created, run.id), reverse=True)
    rows = [_row(store, run) for run in listed]
    period = {"time": time.time(), "figures": figures, "runs": rows, "left_out": left_out}
    start, end = page.report()
    return start.encode() + page.data("period", period) + end.encode()


def _row(store: Store, run: StoredRun) -> Json:
    """Its names are those that the figures are counted by, so that a figure's link finds it."""
    fields, columns = marked_fields(store, run), summary_columns(run.id, run.head)
    names = {dimension: columns[column] or None for dimension, column in DIMENSIONS.items()}
    task = run.head.task and run.head.task[:_TASK_CHARS]
    return {name: fields[name] for name in _LISTED} | names | {"task": task}
