"""Finds the least settings under which a case passes. Each proposal has been replayed as it stands."""

import time
from bisect import bisect_left
from collections.abc import Collection
from typing import Any

from supervisor._scan.false_alarm.cases import Case, Stop
from supervisor._scan.false_alarm.settings import Proposal, Reach, Setting, applied, bearing_on, table_of
from supervisor.detect._calls import read_call
from supervisor.detect._results import read_result
from supervisor.policy import Policy


class Search:
    """`deadline` is by `time.process_time`. Past it, nothing more is tried, and `hurried` is set."""

    def __init__(self, case: Case, policy: Policy, deadline: float) -> None:
        self._case, self._policy, self._deadline = case, policy, deadline
        self._stops: dict[str, Stop | None] = {}
        self.hurried = False

    def proposals(self, *, enforced: bool) -> list[Proposal]:
        """Return those that work, the narrowest first. A tool's own settings come before any other."""
        stop = self._stop({})
        assert stop
        plans: list[tuple[Reach, ...]] = [("tool",), ("poll", "tool"), ("pause", "tool")]
        # A count would stop the next wait that is a little longer, and a blocked series has no known length.
        if _is_waiting(stop) or (enforced and stop.found.kind == "repeated_call"):
            plans[:2] = plans[1::-1]
        if stop.found.monitor == "stream":
            plans = [("all",), ("structure",)]
        found = [self._least(plan) for plan in plans]
        if not any(found):
            found = [self._least(("tool", "all")), self._least(("poll", "tool", "structure", "all"))]
        return list({repr(table_of(each)): each for each in found if each}.values())

    def _least(self, reaches: Collection[Reach]) -> Proposal | None:
        """Loosen all that bears on each stop in turn. Then take back every setting, and step, not needed."""
        chosen: dict[Setting, Any] = {}
        while stop := self._stop(chosen):
            bearing = bearing_on(self._case, stop, self._policy)
            more = [each for each in bearing if each.reach in reaches and not _among(each, chosen)]
            if not more or self._is_late():
                return None
            chosen |= {each: each.values[-1] for each in more}
        for setting in sorted(chosen, key=lambda each: each.reach == "all")[::-1]:
            if self._passes(rest := {each: new for each, new in chosen.items() if each != setting}):
                chosen = rest
        for setting in chosen:
            chosen[setting] = self._least_value(chosen, setting)
        return chosen

    def _least_value(self, chosen: Proposal, setting: Setting) -> Any:
        """The last value is known to pass. Most answers are small, so those are tried first."""

        def passes(value: Any) -> bool:
            return self._passes({**chosen, setting: value})

        values, low, high = setting.values, 0, 0
        while high < len(values) - 1 and not passes(values[high]):
            low, high = high + 1, min(4 * high + 3, len(values) - 1)
        return values[bisect_left(values, True, low, high, key=passes)]

    def _passes(self, proposal: Proposal) -> bool:
        return not self._is_late() and not self._stop(proposal)

    def _is_late(self) -> bool:
        self.hurried = time.process_time() > self._deadline
        return self.hurried

    def _stop(self, proposal: Proposal) -> Stop | None:
        if (key := repr(table_of(proposal))) not in self._stops:
            self._stops[key] = self._case.first_stop(applied(self._policy, proposal))
        return self._stops[key]


def _among(setting: Setting, chosen: Proposal) -> bool:
    """Each tool that may be a poll is a setting of its own, though they share a key."""
    return setting in chosen if setting.reach == "poll" else any(each.key == setting.key for each in chosen)


def _is_waiting(stop: Stop) -> bool:
    """Whether the stopped calls were told to wait, or got another answer in the end."""
    stopped = {read_call(call).key for call in stop.reply.tool_calls}
    calls, answers, turn = {}, set[tuple[int, int]](), -1
    for message in stop.line.recording.messages:
        if message.role == "assistant":
            calls, turn = {call.id: read_call(call) for call in message.tool_calls}, turn + 1
        elif (call := calls.get(message.tool_call_id or "")) and call.key in stopped:
            result = read_result(message.text, message.is_error, call)
            if result.pending:
                return True
            if turn >= stop.found.turn - 1:
                answers.add((call.key, result.shape))
    return len(answers) > len(stopped)
