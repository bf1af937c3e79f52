"""Which of a run's estimated savings still stand."""

from collections.abc import Container, Iterable

from supervisor.events import Event, LoopDetected, RunContinued, RunRestarted, Saving

EVENTS = ("loop_detected", "run_restarted", "run_continued")
"""The types that bear on it."""


def standing(events: Iterable[Event], wrong: Container[str] = ()) -> dict[str, Saving]:
    """Return the savings by intervention. `wrong` has the interventions that are marked so.

    A reply counts once, however often it was tried. A halt counts only until the run goes on, and nothing
    counts in a loop that was a false alarm.
    """
    counted: list[LoopDetected] = []
    false_alarms = set()
    for event in events:
        if isinstance(event, LoopDetected | RunRestarted | RunContinued):
            if counted and counted[-1].action == "halt":
                counted.pop()
            if isinstance(event, LoopDetected):
                if event.intervention in wrong:
                    false_alarms.add(event.since)
                if _is_new(event, counted[-1] if counted else None):
                    counted.append(event)
    return {
        each.intervention: each.saved for each in counted if each.saved and each.since not in false_alarms
    }


def _is_new(found: LoopDetected, last: LoopDetected | None) -> bool:
    """The first release gave each attempt at a reply an estimate of its own."""
    if found.saved is None:
        return False
    is_of_a_reply = found.saved.method.startswith("had the reply")
    return not (is_of_a_reply and last and last.turn == found.turn)
