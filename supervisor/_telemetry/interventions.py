"""Which events make one intervention."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from supervisor import events
from supervisor.events import _TYPES, Action, Event
from supervisor.events import _Intervention as Part

__all__ = ["PART_TYPES", "Gatherer", "Openings", "Part", "action_of"]

PART_TYPES = frozenset(name for name, kind in _TYPES.items() if issubclass(kind, Part))

_REMEMBERED = 4096
_WAIT_SECONDS = 5.0
"""For the rest of an intervention, which never comes if a gateway's client leaves in the middle of it."""
_LAST: dict[Action, tuple[type[Event], ...]] = {
    "steer": (events.Steered,),
    "abort": (events.TurnAborted,),
    "escalate": (events.Escalated,),
    "block": (),  # Any number of calls may be blocked, so the turn's commit ends it.
    "halt": (events.TurnAborted,),
}


def action_of(opening: Part) -> Action:
    if isinstance(opening, events.LoopDetected):
        return opening.action
    return "escalate" if isinstance(opening, events.Escalated) else "steer"


class Openings:
    """Tells an intervention's first event from those that follow."""

    def __init__(self) -> None:
        self._detected: OrderedDict[str, None] = OrderedDict()

    def opens(self, event: Part) -> bool:
        if isinstance(event, events.LoopDetected):
            self._detected[event.intervention] = None
            if len(self._detected) > _REMEMBERED:
                self._detected.popitem(last=False)
            return True
        return (
            isinstance(event, events.Steered | events.Escalated) and event.intervention not in self._detected
        )


class _Gathered(NamedTuple):
    action: Action
    parts: list[Event]
    timer: asyncio.TimerHandle


class Gatherer:
    """Gives `send` the events of each intervention together and once, and any other event alone."""

    def __init__(self, send: Callable[[Sequence[Event]], None]) -> None:
        self._send = send
        self._openings = Openings()
        self._open: dict[str, dict[str, _Gathered]] = {}
        """By run, and then by intervention."""

    def take(self, event: Event) -> None:
        of_run = self._open.get(event.run, {})
        if not isinstance(event, Part):
            for name in [name for name, each in of_run.items() if _ends(event, each.action)]:
                self._close(event.run, name)
            self._send([event])
        elif gathered := of_run.get(event.intervention):
            gathered.parts.append(event)
            if isinstance(event, _LAST[gathered.action]):
                self._close(event.run, event.intervention)
        elif self._openings.opens(event):
            if isinstance(event, events.LoopDetected) and event.enforced:
                loop = asyncio.get_running_loop()
                timer = loop.call_later(_WAIT_SECONDS, self._close, event.run, event.intervention)
                self._open.setdefault(event.run, {})[event.intervention] = _Gathered(
                    event.action, [event], timer
                )
            else:
                self._send([event])

    def end(self) -> None:
        for run, of_run in tuple(self._open.items()):
            for intervention in tuple(of_run):
                self._close(run, intervention)

    def _close(self, run: str, intervention: str) -> None:
        gathered = self._open[run].pop(intervention)
        if not self._open[run]:
            del self._open[run]
        gathered.timer.cancel()
        self._send(gathered.parts)


def _ends(event: Event, action: Action) -> bool:
    if isinstance(event, events.TurnCommitted):
        return action in ("block", "halt")
    if isinstance(event, events.RunPaused):
        return event.reason != "requested"
    return isinstance(event, events.RunFinished | events.RunSuspended)
