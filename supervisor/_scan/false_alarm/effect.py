"""What other policies would change in the stored runs that have a stop."""

import time
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Literal

from msgspec import Struct

from supervisor._journal.marks import Verdict
from supervisor._journal.store import Selection, Store, StoredRun
from supervisor._journal.tally import STOPS
from supervisor._scan.false_alarm.cases import StoppedRun, why_unreadable
from supervisor.errors import JournalError
from supervisor.policy import Policy

MOST_RUNS = 200
_STOPPED = Selection(outcomes=STOPS)


class Changed(Struct, frozen=True):
    """A run that would be `freed` of every stop, or be stopped `later`."""

    id: str
    task: str | None
    change: Literal["freed", "later"]
    verdict: Verdict | None


class Effect(Struct):
    """Of the `stopped` runs, the `replayed` ones are counted. A laxer policy hardly stops any other."""

    stopped: int = 0
    replayed: int = 0
    passing: int = 0
    """How many the replay does not stop under the policy in force either."""
    freed: int = 0
    later: int = 0
    marked_right: int = 0
    """Of those that are freed or stopped later, as is `marked_wrong`."""
    marked_wrong: int = 0
    runs: list[Changed] = []

    def add(self, changed: Changed) -> None:
        self.runs.append(changed)
        self.freed += changed.change == "freed"
        self.later += changed.change == "later"
        self.marked_right += changed.verdict == "right"
        self.marked_wrong += changed.verdict == "wrong"

    def harm(self) -> tuple[int, int]:
        """How many runs it frees that are marked right, and that are not marked."""
        freed = [each.verdict for each in self.runs if each.change == "freed"]
        return freed.count("right"), freed.count(None)


def effects(
    store: Store, first: str, policy: Policy, others: Sequence[Policy], deadline: float
) -> list[Effect]:
    """Compare each of the `others` with `policy`, until the `deadline` of `time.process_time`."""
    total = sum(count.runs for count in store.by_state(_STOPPED))
    found = [Effect(stopped=total) for _ in others]
    for run in _stopped_runs(store, first):
        if run.id != first and time.process_time() > deadline:
            break
        try:
            if why_unreadable(store, run.id):
                continue
            case = (stopped := StoppedRun(store, run, policy)).whole()
        except JournalError:  # It is damaged, or has just been pruned.
            continue
        if not case.lines:
            continue
        before = min((stop.place for stop in case.stops(policy)), default=None)
        for other, effect in zip(others, found, strict=True):
            effect.replayed += 1
            if before is None:
                effect.passing += 1
                continue
            after = min((stop.place for stop in case.stops(other)), default=None)
            if after is None or after > before:
                change: Literal["freed", "later"] = "later" if after else "freed"
                effect.add(Changed(run.id, run.head.task, change, stopped.verdict))
    return found


def _stopped_runs(store: Store, first: str) -> Iterator[StoredRun]:
    """Yield `first`, then the runs with a stop that are marked right, or wrong, and then the newest."""
    marked = (run for run, _, _ in sorted(store.marks(), key=lambda mark: mark[2] != "right"))
    newest = (run.id for run in store.runs(among=_STOPPED, limit=MOST_RUNS))
    runs = map(store.run, dict.fromkeys([first, *marked, *newest]))
    return islice((run for run in runs if run and run.head.tally.outcome in STOPS), MOST_RUNS)
