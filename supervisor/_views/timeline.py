"""A run's events, gathered into its chart, its interventions and its other news."""

from collections import deque
from collections.abc import Iterable, Mapping
from typing import Any

from supervisor import events
from supervisor._journal.records import Quarantined
from supervisor._views.wording import describe
from supervisor.events import Event, LoopDetected, Loopy

COLUMNS = ("turn", "position", "loopy_value", "recurrence", "cycles", "novelty", "progress")
_NOTICES = 200
_NOTICE_CHARS = 500
_SHOWN = ("turn", "since", "position", "time", "action", "enforced", "monitor", "kind", "evidence", "saved")


def timeline(happened: Iterable[Event], marks: Mapping[int, str]) -> dict[str, Any]:
    turns: list[tuple[float, ...]] = []
    interventions: dict[str, dict[str, Any]] = {}
    notices: deque[dict[str, Any]] = deque(maxlen=_NOTICES)
    halted = None
    for event in happened:
        if isinstance(event, events.TurnCommitted):
            turns.append(point(event.turn, event.position, event.loopy))
        elif isinstance(event, LoopDetected):
            if _loop_of(event) == halted and not (event.enforced or number_of(event) in marks):
                continue  # A scan, and the first release, go on finding the loop that they would have halted.
            halted = _loop_of(event) if event.action == "halt" and not event.enforced else None
            shown = {name: getattr(event, name) for name in _SHOWN}
            marked = {"number": number_of(event), "verdict": marks.get(number_of(event))}
            interventions[event.intervention] = shown | marked | {"dropped": False, "steps": []}
        elif opened := interventions.get(getattr(event, "intervention", "")):
            opened["steps"].append(_described(event))
            opened["dropped"] |= isinstance(event, events.TurnAborted)
        else:
            notices.append(_described(event) | {"time": event.time, "turn": len(turns)})
    return {
        "columns": COLUMNS,
        "turns": turns,
        "interventions": list(interventions.values()),
        "notices": list(notices),
    }


def point(turn: int, position: int, loopy: Loopy) -> tuple[float, ...]:
    parts = loopy.value, loopy.recurrence, loopy.cycles, loopy.novelty, loopy.progress
    return turn, position, *(round(part, 2) for part in parts)


def number_of(found: LoopDetected | Quarantined) -> int:
    return int(found.intervention.rpartition("/")[2])


def _loop_of(found: LoopDetected) -> tuple[int, bool]:
    return found.since, found.monitor == "stream"


def _described(event: Event) -> dict[str, Any]:
    what, particulars = describe(event)
    return {"type": event.type, "what": what, "detail": particulars[:_NOTICE_CHARS]}
