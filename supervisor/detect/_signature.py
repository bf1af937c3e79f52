"""The signature detector: finds calls that repeat and bring nothing new."""

from collections.abc import Sequence

from supervisor.detect._calls import Action, action
from supervisor.detect._ledger import Gain, Ledger, Step, calls_key, drifts, narration
from supervisor.detect._measures import token_jaccard
from supervisor.detect._types import Draft, Finding, Observation, Reading
from supervisor.policy import Policy

# What a step adds to the evidence, when it succeeded and when it failed.
_WEIGHTS = {
    Gain.REPEAT: (1.0, 1.5),
    Gain.DRIFT: (0.75, 0.75),
    Gain.MISS: (0.0, 0.5),
    Gain.RECHECK: (1.0, 1.5),
    Gain.ASKED: (0.0, 0.0),
    Gain.WAIT: (0.0, 0.0),
}
_KEPT_AFTER_PROGRESS = 0.9
# Less evidence is needed when the narration repeats too, and more when the call is not quite the same.
_SAME_WORDS = 0.5
_DRIFT_MARGIN = 0.5
_LOOPY_DISCOUNT = 0.125


class SignatureDetector:
    """Blocks calls whose result can be foreseen. A call that is really new always passes."""

    def __init__(self, policy: Policy | None = None) -> None:
        self._policy = (policy or Policy()).signature
        self._ledger = Ledger(self._policy)

    def observe(self, seen: Observation) -> Reading:
        """Take in committed evidence."""
        self._ledger.observe(seen)
        return Reading()

    def check(self, draft: Draft) -> Finding | None:
        """Judge a reply's calls, as one step, before they run."""
        calls, ledger = draft.message.tool_calls, self._ledger
        if not calls or not ledger.steps:
            return None
        actions = [action(call) for call in calls]
        if ledger.waits(calls, draft.time):
            seen = self._overdue(actions, draft.time)
        else:
            seen = self._in_a_row(actions) or self._circling(actions, draft)
        if seen is None:
            return None
        return Finding(*seen, "stop", "signature", tuple(call.id for call in calls))

    def _overdue(self, actions: Sequence[Action], now: float) -> tuple[str, str] | None:
        since = self._ledger.waiting_since
        if since is None or now - since <= self._policy.poll_seconds:
            return None
        # Another job gets a look, but a poll cannot go on for ever by varying its arguments.
        known = all(self._ledger.made_since(act, 0) for act in actions)
        if not known and now - since <= 2 * self._policy.poll_seconds:
            return None
        return "poll_timeout", f"polling brought no change for {now - since:.0f} seconds"

    def _in_a_row(self, actions: Sequence[Action]) -> tuple[str, str] | None:
        needed, key = self._policy.repeats - 1, calls_key(actions)
        last = list(self._ledger.steps)[-needed:]
        if len(last) < needed or last[-1].number < max(self._ledger.occasion, self._ledger.last_progress):
            return None
        if any(step.calls != key or step.results != last[0].results for step in last):
            return None
        return (
            "repeated_call",
            f"the same call was made {needed + 1} times in a row with no change in its result",
        )

    def _circling(self, actions: Sequence[Action], draft: Draft) -> tuple[str, str] | None:
        ledger, key = self._ledger, calls_key(actions)
        last = ledger.steps[-1]
        since = max(ledger.occasion, ledger.last_progress)
        # Whatever came before, one second look is never a loop.
        if last.number < max(ledger.occasion, ledger.last_progress + 2):
            return None
        needed = self._policy.patience * (1 - _LOOPY_DISCOUNT * draft.loopy_value)
        twins = [step for step in ledger.steps if step.calls == key]
        if len(twins) > 1 and twins[-2].number == last.number - 1 and twins[-2].results == last.results:
            return None  # an unbroken series is for `repeats` alone to judge
        if twins and twins[-1].number >= since:
            # A move such as "next" has had different results, so only a whole cycle foretells the next one.
            if len({step.results for step in twins[-2:]}) > 1 and not self._continues_cycle(key):
                return None
            words = narration(draft.message)
            if words and token_jaccard(words, twins[-1].narration) >= 0.7:
                needed -= _SAME_WORDS
            seen = "cycle", "the calls keep returning to earlier ones, with the same results"
        elif last.gain <= Gain.DRIFT and all(_drifts_from(last, act) for act in actions):
            needed += _DRIFT_MARGIN
            seen = "drift", "the arguments keep changing a little, and the result stays the same"
        else:
            return None
        if self._evidence() < needed or any(ledger.rereads(act, draft.history) for act in actions):
            return None
        return seen

    def _continues_cycle(self, key: int) -> bool:
        period = self._ledger.period()
        return period > 0 and self._ledger.steps[-period].calls == key

    def _evidence(self) -> float:
        total = 0.0
        for step in self._ledger.steps:
            if step.progressed:
                total *= _KEPT_AFTER_PROGRESS
            # A check that passed and then led to progress was routine.
            elif step.gain is not Gain.RECHECK or step.failed or step.number > self._ledger.last_progress:
                total += _WEIGHTS[step.gain][step.failed]
        return total


def _drifts_from(step: Step, act: Action) -> bool:
    return any(drifts(entry.action, act, entry.outcome.tone) for entry in step.entries)
