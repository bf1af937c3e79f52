"""Which of the workers that a run has lost can be laid to it.

A worker records a run's *stay* before any of the run's code runs, and deletes the record when it lets the run
go, or has had it for `WATCH_SECONDS`. A record that the next worker finds is a *loss*, unless the run was
doing nothing that could kill a process.

Every run at work on the dead worker has that loss, so it proves nothing. After two in a row a run is a
*suspect*, and its next stay is a *trial*: it must last about twice as long as the one that was lost. Suspects
are tried in ever smaller groups, and one that dies as a group of one is then given a worker to itself. Only
the deaths there are counted. A run that lasts its trial is cleared of everything.
"""

from collections.abc import Sequence
from typing import cast

from msgspec import Struct
from msgspec.structs import replace

from supervisor._journal.postgres_stays import Stay, StayTable
from supervisor._journal.records import open_calls
from supervisor._journal.store import UNFINISHED, Store, StoredRun

WATCH_SECONDS = 600.0
LOSSES_TO_SUSPECT = 2
CRASHES_TO_FAIL = 3


class Heartbeat(Struct, frozen=True):
    """What Temporal passes on of the latest stay, even if the journal was down when that ended."""

    key: int = 0
    seconds: float = 0.0
    left: bool = False
    """Its worker was alive at the end."""


class Record(Struct, frozen=True):
    """A run's losses in a row, oldest first, and how many turns its family has had."""

    losses: Sequence[Stay]
    turns: int

    @property
    def crashes(self) -> int:
        return sum(loss.alone for loss in self.losses)

    @property
    def is_suspect(self) -> bool:
        return len(self.losses) >= LOSSES_TO_SUSPECT

    @property
    def group(self) -> int:
        """How many were in its last trial, or 0 if it has had none."""
        return self.losses[-1].group if self.losses else 0

    def watch_seconds(self, takeover_seconds: float) -> float:
        """How long its next stay must last to clear it. A loss is timed only to within a heartbeat or two."""
        if not self.is_suspect:
            return WATCH_SECONDS
        return 2 * (self.losses[-1].lasted or 0.0) + takeover_seconds

    @property
    def verdict(self) -> str:
        return (
            f"it seems to kill its worker: it lost {len(self.losses)} in a row, and was the only run on "
            f"{self.crashes} of them; check their logs for a crash or a lack of memory, then continue it"
        )


def stays_in(store: Store) -> StayTable:
    """A fleet's journal is always in PostgreSQL."""
    return cast(StayTable, store)


def review(store: Store, run: StoredRun, key: int, last: Heartbeat, *, custom: bool) -> Record:
    """Judge the stay before the one with this `key`. `custom` says that the family may have a `main`."""
    table, family = stays_in(store), [run]
    for each in family:
        family += store.runs(parent=each.id) if each.head.status != "queued" else ()
    turns = sum(each.head.turns for each in family)
    stays = table.stays(run.id, key)
    if stays and (stay := stays[-1]).lasted is None:
        heard = last if last.key == stay.key else Heartbeat()
        if heard.left or not table.is_as_left(run.id, stay):
            table.forget_stay(run.id, stay.key)
        elif not _had_call_in_flight(store, family) and (
            _was_at_rest(table, family, stay) or (turns > stay.turns and not custom)
        ):
            table.forget_stay(run.id, stay.key, and_earlier=True)
        else:
            table.update_stay(run.id, replace(stay, lasted=heard.seconds))
        stays = table.stays(run.id, key)
    return Record(stays, turns)


def _was_at_rest(table: StayTable, family: list[StoredRun], stay: Stay) -> bool:
    """Whether it had settled down on that worker to wait for a person, and nothing had woken it."""
    root = family[0]
    return (
        root.head.status in ("waiting", "paused")
        and root.updated > stay.began
        and not any(each.head.status == "running" for each in family)
        and not table.has_order_in_hand(root.id)
    )


def _had_call_in_flight(store: Store, family: list[StoredRun]) -> bool:
    """A `main` that waits for a message may have one in another task."""
    unfinished = (each.id for each in family if each.head.status in UNFINISHED)
    return any(call.child is None for run in unfinished for call in open_calls(store, run))
