"""What runs spent on turns that never committed, which only their ends report."""

from collections import OrderedDict

from msgspec import Struct

from supervisor import events
from supervisor.events import Event
from supervisor.messages import Usage

_RUNS = 10_000


class Spent(Struct):
    provider: str
    usage: Usage = Usage()
    cost: float = 0.0


class Unreported:
    """Follows the latest runs that started in this process. Any other's totals hold an unknown past."""

    def __init__(self) -> None:
        self._runs: OrderedDict[str, Spent] = OrderedDict()

    def take(self, event: Event) -> Spent | None:
        """At a run's end, return what its commits have not accounted for."""
        if isinstance(event, events.RunStarted) and event.provider:
            self._runs[event.run] = Spent(event.provider)
            if len(self._runs) > _RUNS:
                self._runs.popitem(last=False)
        if (seen := self._runs.get(event.run)) is None:
            return None
        self._runs.move_to_end(event.run)
        if isinstance(event, events.TurnCommitted | events.TurnAborted):
            seen.provider = event.provider
        if isinstance(event, events.TurnCommitted):
            seen.usage += event.usage
            seen.cost += event.cost
        if not isinstance(event, events.RunFinished):
            return None
        self._runs[event.run] = Spent(seen.provider, event.usage, event.cost)
        rest = Usage(
            max(event.usage.input_tokens - seen.usage.input_tokens, 0),
            max(event.usage.output_tokens - seen.usage.output_tokens, 0),
            max(event.usage.cached_tokens - seen.usage.cached_tokens, 0),
        )
        return Spent(seen.provider, rest, max(event.cost - seen.cost, 0.0))
