"""The progress detector: measures how much that is new a run still produces."""

from msgspec import Struct

from supervisor.detect._ledger import Ledger, calls_key
from supervisor.detect._memory import Step
from supervisor.detect._replies import Replies
from supervisor.detect._types import (
    Committed,
    Draft,
    Finding,
    Looped,
    Observation,
    Reading,
    Reported,
    Results,
)
from supervisor.detect._verdict import judge, more_of_the_same
from supervisor.events import Loopy
from supervisor.messages import Image
from supervisor.policy import Policy

# How much of the budget a turn uses when it repeats nothing. A search of many places may be real work.
_MISS_COST = 0.125
_REPEATS = ("repeat", "same_failure", "rewording", "lap", "thrash")
_SMOOTHING = 0.3
_LOOPED_SMOOTHING = 0.5
_PRODUCTIVE_TURNS_PER_EARNED = 10
_REARM = 0.6
# A user who allows a longer series of one call than this means it to outlast the budget.
_USUAL_REPEATS = 3


class _Account(Struct):
    loopy: Loopy = Loopy()
    spent: float = 0.0
    barren_turns: int = 0
    productive_turns: int = 0
    hinted: bool = False


class ProgressDetector:
    """Gives `loopy_value`, says when a run has progressed, and stops one that has long brought nothing."""

    def __init__(self, policy: Policy | None = None) -> None:
        policy = policy or Policy()
        self._policy = policy.progress
        self._ledger = Ledger(policy)
        self._replies = Replies(policy)
        self._account = _Account()

    def observe(self, seen: Observation | Looped) -> Reading:
        """Take in committed evidence. Every reading has `loopy` and `progressed`."""
        if isinstance(seen, Looped):
            self._move_loopy(recurs=True, cycles=True, is_new=False, progress=0, weight=_LOOPED_SMOOTHING)
            return Reading(loopy=self._account.loopy)
        step = self._ledger.observe(seen)
        self._replies.observe(seen)
        progressed = False
        if isinstance(seen, Results):
            if step is not None:
                progressed = self._step(step)
            elif seen.results:
                self._barren(1.0)
        elif isinstance(seen, Committed):
            message = seen.message
            if not message.tool_calls and (message.text.strip() or Image not in map(type, message.parts)):
                progressed = self._reply(message.text)
        elif isinstance(seen, Reported):
            progressed = self._productive(is_new=True)
        return Reading(self._hint(), progressed, self._account.loopy)

    def check(self, draft: Draft) -> Finding | None:
        """Stop more of the same when the score is high or the budget is spent. A new kind of step passes."""
        ledger, account, message = self._ledger, self._account, draft.message
        if finding := judge(ledger, draft, "progress"):
            return finding
        if not account.spent:
            return None
        calls = ledger.calls_of(message)
        earned = min(self._policy.earned_budget, account.productive_turns // _PRODUCTIVE_TURNS_PER_EARNED)
        if account.spent < ledger.limit("budget", calls, self._policy.budget) + earned:
            return None
        if message.tool_calls:
            allowed = ledger.limit("repeats", calls)
            spared = allowed > _USUAL_REPEATS and 0 < ledger.series(calls_key(calls)) < allowed - 1
            goes_on = not spared and more_of_the_same(ledger, calls, draft)
        else:
            goes_on = self._replies.state.question is None and bool(self._replies.duplicated(message.text))
        if not goes_on:
            return None
        evidence = f"the last {account.barren_turns} turns brought nothing new"
        return Finding("no_progress", evidence, "stop", "progress", tuple(c.id for c in message.tool_calls))

    def _step(self, step: Step) -> bool:
        if step.excused:
            return False
        # While the score is high, one more edit, message or retry is no way out. Only a new result is.
        is_news = step.is_new and "retry" not in step.signs
        if step.progressed and (is_news or not self._ledger.is_suspect):
            return self._productive(step.is_new, failed=step.kind == "failure")
        repeats = max([step.signs.get(name, 0.0) for name in _REPEATS])
        return self._barren(max(repeats, _MISS_COST), cycles=self._ledger.cycle()[0] > 0)

    def _reply(self, text: str) -> bool:
        if not text.strip():
            return self._barren(1.0)
        replies = self._replies
        unwanted = replies.duplicated(text)
        answers_news = replies.state.news and replies.excused(text)
        is_new = replies.add(text)
        if unwanted or self._ledger.is_suspect:
            return self._barren(1.0)
        return (is_new or answers_news) and self._productive(is_new)

    def _productive(self, is_new: bool, failed: bool = False) -> bool:
        account = self._account
        account.spent, account.barren_turns = 0.0, 0
        account.productive_turns += 1
        # A new error is worth something, and the success that follows it is worth more.
        self._move_loopy(recurs=False, cycles=False, is_new=is_new, progress=0.5 if failed else 1)
        return True

    def _barren(self, cost: float, cycles: bool = False) -> bool:
        self._account.spent += cost
        self._account.barren_turns += 1
        self._move_loopy(recurs=cost > _MISS_COST, cycles=cycles, is_new=False, progress=0)
        return False

    def _move_loopy(
        self, *, recurs: bool, cycles: bool, is_new: bool, progress: float, weight: float = _SMOOTHING
    ) -> None:
        old = self._account.loopy
        recurrence = old.recurrence + weight * (recurs - old.recurrence)
        cycling = old.cycles + weight * (cycles - old.cycles)
        novelty = old.novelty + weight * (is_new - old.novelty)
        progress = old.progress + weight * (progress - old.progress)
        value = 0.3 * recurrence + 0.2 * cycling + 0.2 * (1 - novelty) + 0.3 * (1 - progress)
        self._account.loopy = Loopy(min(1.0, value), recurrence, cycling, novelty, progress)

    def _hint(self) -> Finding | None:
        account, policy = self._account, self._policy
        value = account.loopy.value
        lingering = account.spent >= policy.budget / 4 and account.barren_turns >= policy.budget
        if account.hinted:
            account.hinted = lingering or value >= _REARM * policy.hint_at
        elif account.barren_turns and (lingering or value >= policy.hint_at):
            account.hinted = True
            evidence = f"the last {account.barren_turns} turns brought little that is new"
            return Finding("stalling", evidence, "hint", "progress")
        return None
