"""The progress detector: measures how much that is new a run still produces."""

from supervisor.detect._ledger import Ledger
from supervisor.detect._replies import Replies
from supervisor.detect._step import Gain, Step, calls_key
from supervisor.detect._types import (
    Committed,
    Draft,
    Finding,
    Observation,
    Prompt,
    Reading,
    Reported,
    Results,
)
from supervisor.events import Loopy
from supervisor.messages import Image
from supervisor.policy import Policy

# How much of the budget a step uses. Retracing a route, or a search of many places, may be real work.
_COST = {Gain.REPEAT: 1.0, Gain.DRIFT: 1.0, Gain.RECHECK: 0.5, Gain.MISS: 0.125}
_SMOOTHING = 0.3
# How much a step counts toward a larger budget, and how much earns one more turn.
_CREDIT = {Gain.DONE: 1, Gain.NEW: 1, Gain.CHANGED: 2, Gain.ACHIEVED: 5}
_CREDIT_PER_TURN = 10
_REARM = 0.6
# A user who allows a longer series of one call than this means it to outlast the budget.
_USUAL_REPEATS = 3


class ProgressDetector:
    """Gives `loopy_value`, says when a run has progressed, and stops one that has long brought nothing."""

    def __init__(self, policy: Policy | None = None) -> None:
        policy = policy or Policy()
        self._policy = policy.progress
        self._ledger = Ledger(policy.signature)
        self._replies = Replies(policy)
        self._loopy = Loopy()
        self._spent = 0.0
        self._barren_turns = 0
        self._credit = 0
        self._hinted = False

    def observe(self, seen: Observation) -> Reading:
        """Take in committed evidence. Every reading has `loopy` and `progressed`."""
        step = self._ledger.observe(seen)
        progressed = False
        match seen:
            case Prompt():
                self._replies.prompted(seen)
            case Reported():
                progressed = self._count(Gain.ACHIEVED)
            case Committed(message) if not message.tool_calls:
                if message.text.strip() or not any(isinstance(part, Image) for part in message.parts):
                    progressed = self._reply(message.text)
            case Results() if step is not None:
                progressed = self._step(step)
            case Results() if seen.results:
                self._count(Gain.REPEAT, recurs=True)
        return Reading(self._hint(), progressed, self._loopy)

    def check(self, draft: Draft) -> Finding | None:
        """Stop more of the same once the budget is spent. A new answer or a new kind of call still passes."""
        earned = min(self._policy.earned_budget, self._credit // _CREDIT_PER_TURN)
        budget = self._ledger.limit("budget", draft.message.tool_calls, self._policy.budget)
        if self._spent < budget + earned or not self._more_of_the_same(draft):
            return None
        evidence = f"the last {self._barren_turns} turns brought nothing new"
        ids = tuple(call.id for call in draft.message.tool_calls)
        return Finding("no_progress", evidence, "stop", "progress", ids)

    def _more_of_the_same(self, draft: Draft) -> bool:
        ledger, calls = self._ledger, draft.message.tool_calls
        if not calls:
            text = draft.message.text
            unasked = self._replies.question is None
            return unasked and bool(self._replies.duplicated(self._replies.parse(text), len(text)))
        if not ledger.steps or ledger.steps[-1].number < ledger.occasion or ledger.waits(calls, draft.time):
            return False
        repeats = ledger.limit("repeats", calls)
        if repeats > _USUAL_REPEATS and 0 < ledger.series(calls_key(map(ledger.action, calls))) < repeats - 1:
            return False
        last = ledger.steps[-1]
        # Where varying the arguments is what goes on, one more variant is nothing new.
        varying = last.gain is Gain.DRIFT or (last.gain is Gain.MISS and last.failed)
        varied = {entry.action.name for entry in last.entries if varying}
        return all(
            act.name in varied
            or (ledger.made_since(act, ledger.occasion) and not ledger.rereads(act, draft.history))
            for act in map(ledger.action, calls)
        )

    def _reply(self, text: str) -> bool:
        if not text.strip():
            return self._count(Gain.REPEAT)
        unwanted = self._replies.duplicated(self._replies.parse(text), len(text))
        answers_news = self._replies.news and self._replies.excused(text)
        if self._replies.add(text):
            return self._count(Gain.NEW)
        if answers_news:
            return self._count(Gain.DONE)
        return self._count(Gain.REPEAT if unwanted else Gain.ASKED, recurs=True)

    def _step(self, step: Step) -> bool:
        recurs = step.gain in (Gain.REPEAT, Gain.DRIFT, Gain.RECHECK)
        cycling = not step.progressed and self._ledger.period() > 0
        return self._count(step.gain, recurs, cycling, step.failed)

    def _count(self, gain: Gain, recurs: bool = False, cycling: bool = False, failed: bool = False) -> bool:
        """Account for one turn, and say whether it was progress. A wait or a re-ask changes nothing."""
        if gain in (Gain.ASKED, Gain.WAIT):
            return False
        progressed = gain >= Gain.DONE
        if progressed:
            self._spent, self._barren_turns = 0.0, 0
            self._credit += _CREDIT[gain]
        else:
            self._spent += _COST[gain]
            self._barren_turns += 1
        old = self._loopy
        recurrence = _toward(old.recurrence, recurs)
        cycles = _toward(old.cycles, cycling)
        novelty = _toward(old.novelty, gain >= Gain.NEW)
        # A new error is worth something, and the success that follows it is worth more.
        progress = _toward(
            old.progress, progressed / 2 if failed and gain is not Gain.ACHIEVED else progressed
        )
        value = 0.3 * recurrence + 0.2 * cycles + 0.2 * (1 - novelty) + 0.3 * (1 - progress)
        self._loopy = Loopy(min(1.0, value), recurrence, cycles, novelty, progress)
        return progressed

    def _hint(self) -> Finding | None:
        value, limit = self._loopy.value, self._policy.hint_at
        lingering = self._spent >= self._policy.budget / 4 and self._barren_turns >= self._policy.budget
        if self._hinted:
            self._hinted = lingering or value >= _REARM * limit
        elif self._barren_turns and (lingering or value >= limit):
            self._hinted = True
            return Finding(
                "stalling", "the last few turns have brought little that is new", "hint", "progress"
            )
        return None


def _toward(average: float, sample: float) -> float:
    return min(1.0, average + _SMOOTHING * (sample - average))
