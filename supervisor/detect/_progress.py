"""The progress detector: measures how much that is new a run still produces."""

from collections import deque

from supervisor.detect._text import digest
from supervisor.detect._types import Committed, Draft, Finding, Observation, Reading, Reported, Results
from supervisor.events import Loopy
from supervisor.policy import Policy


class ProgressDetector:
    """Gives `loopy_value`, and says when a run has made progress."""

    def __init__(self, policy: Policy | None = None) -> None:
        self._seen: deque[bytes] = deque(maxlen=256)
        self._value = 0.0

    def check(self, draft: Draft) -> Finding | None:
        if self._value < 0.95:
            return None
        ids = tuple(call.id for call in draft.message.tool_calls)
        return Finding("no_progress", "many turns have brought nothing new", "stop", "progress", ids)

    def observe(self, seen: Observation) -> Reading:
        new = isinstance(seen, Reported)
        texts = None
        if isinstance(seen, Results):
            texts = [result.text for result in seen.results if not result.blocked]
        elif isinstance(seen, Committed) and not seen.message.tool_calls:
            texts = [seen.message.text]
        for key in map(digest, texts or ()):
            if key not in self._seen:
                new = True
                self._seen.append(key)
        if new:
            self._value = 0.0
        elif texts is not None:
            self._value += (1 - self._value) / 4
        value = self._value
        return Reading(progressed=new, loopy=Loopy(value, value, 0.0, 1 - value, 1 - value))
