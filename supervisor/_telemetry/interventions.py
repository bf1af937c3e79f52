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
        self._open: dict[str, _Gathered] = {}

    def take(self, event: Event) -> None:
        if not isinstance(event, Part):
            for intervention, each in tuple(self._open.items()):
                if each.parts[0].run == event.run and _ends(event, each.action):
                    self._close(intervention)
            self._send([event])
        elif gathered := self._open.get(event.intervention):
            gathered.parts.append(event)
            if isinstance(event, _LAST[gathered.action]):
                self._close(event.intervention)
        elif self._openings.opens(event):
            if isinstance(event, events.LoopDetected) and event.enforced:
                timer = asyncio.get_running_loop().call_later(_WAIT_SECONDS, self._close, event.intervention)
                self._open[event.intervention] = _Gathered(event.action, [event], timer)
            else:
                self._send([event])

    def end(self) -> None:
        for intervention in tuple(self._open):
            self._close(intervention)

    def _close(self, intervention: str) -> None:
        gathered = self._open.pop(intervention)
        gathered.timer.cancel()
        self._send(gathered.parts)


def _ends(event: Event, action: Action) -> bool:
    if isinstance(event, events.TurnCommitted):
        return action in ("block", "halt")
    if isinstance(event, events.RunPaused):
        return event.reason != "requested"
    return isinstance(event, events.RunFinished | events.RunSuspended)
