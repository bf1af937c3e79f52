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
_HALT_SECONDS = 30.0
"""A halted run ends only once its children and its tools have."""
_LAST: dict[Action, tuple[type[Event], ...]] = {
    "steer": (events.Steered,),
    "abort": (events.TurnAborted,),
    "escalate": (events.Escalated,),
    "block": (),  # Any number of calls may be blocked, so the turn's commit ends it.
    "halt": (),  # The end of the run, or the pause that stands for that, is the last of it.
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
    """Gives `send` the events of each intervention together and once, and any other event alone.

    `draft` gets those of an intervention so far, and the seconds for which the rest may yet come.
    """

    def __init__(
        self,
        send: Callable[[Sequence[Event]], None],
        draft: Callable[[Sequence[Event], float], None] = lambda *_: None,
    ) -> None:
        self._send, self._draft = send, draft
        self._openings = Openings()
        self._open: dict[str, dict[str, _Gathered]] = {}
        """By run, and then by intervention."""

    def take(self, event: Event) -> None:
        of_run = self._open.get(event.run, {})
        if not isinstance(event, Part):
            is_alone = True
            for name, each in [each for each in of_run.items() if _ends(event, each[1].action)]:
                if is_alone and each.action == "halt" and _is_halted(event):
                    each.parts.append(event)
                    is_alone = False
                self._close(event.run, name)
            if is_alone:
                self._send([event])
        elif gathered := of_run.get(event.intervention):
            gathered.parts.append(event)
            if isinstance(event, _LAST[gathered.action]):
                self._close(event.run, event.intervention)
            else:
                self._draft(gathered.parts, gathered.timer.when() - asyncio.get_running_loop().time())
        elif self._openings.opens(event):
            if isinstance(event, events.LoopDetected) and event.enforced:
                seconds = _HALT_SECONDS if event.action == "halt" else _WAIT_SECONDS
                loop = asyncio.get_running_loop()
                timer = loop.call_later(seconds, self._close, event.run, event.intervention)
                self._open.setdefault(event.run, {})[event.intervention] = _Gathered(
                    event.action, [event], timer
                )
                self._draft([event], seconds)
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
        return action == "block"
    if isinstance(event, events.RunPaused):
        return event.reason != "requested"
    return isinstance(event, events.RunFinished | events.RunSuspended)


def _is_halted(end: Event) -> bool:
    return isinstance(end, events.RunPaused) or (
        isinstance(end, events.RunFinished) and end.status == "halted"
    )
