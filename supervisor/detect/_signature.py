"""The signature detector: finds calls that repeat and bring nothing new."""

from collections.abc import Sequence

from msgspec.structs import replace

from supervisor.detect._calls import Action, pauses
from supervisor.detect._dialogue import Dialogue, as_call
from supervisor.detect._ledger import Ledger
from supervisor.detect._measures import token_jaccard
from supervisor.detect._step import Gain, Step, calls_key, drifts, narration
from supervisor.detect._types import Draft, Finding, Observation, Reading
from supervisor.messages import ToolCall
from supervisor.policy import Policy, SignaturePolicy

# What a step adds to the evidence, when it succeeded and when it failed.
_WEIGHTS = {Gain.REPEAT: (1.0, 1.5), Gain.DRIFT: (0.75, 0.75), Gain.RECHECK: (0.5, 1.0)}
_KEPT_AFTER_PROGRESS = 0.9
# Less evidence is needed when the narration repeats too, and more when the call is not quite the same.
_SAME_WORDS = 0.5
_DRIFT_MARGIN = 1.0
_LOOPY_DISCOUNT = 0.125
_PAUSE_STEPS = 1
# A call that sleeps is waiting, even if its naps are short or it does not say how long they are.
_SLEEP_STEPS = 5


class SignatureDetector:
    """Blocks calls whose result can be foreseen. A call that is really new always passes.

    Outside `chat`, a reply without calls is judged as a call whose result is the next message.
    """

    def __init__(self, policy: Policy | None = None) -> None:
        policy = policy or Policy()
        self._calls = _Judge(policy.signature)
        self._dialogue = None if policy.preset == "chat" else Dialogue()
        # A person may ask the same thing three times.
        self._moves = _Judge(replace(policy.signature, repeats=max(4, policy.signature.repeats)))

    def observe(self, seen: Observation) -> Reading:
        """Take in committed evidence."""
        self._calls.ledger.observe(seen)
        if self._dialogue and (translated := self._dialogue.translate(seen)):
            self._moves.ledger.observe(translated)
        return Reading()

    def check(self, draft: Draft) -> Finding | None:
        """Judge a reply's calls, as one step, before they run."""
        if calls := draft.message.tool_calls:
            seen = self._calls.judge(calls, draft)
            return Finding(*seen, "stop", "signature", tuple(call.id for call in calls)) if seen else None
        if not self._moves.ledger.steps:
            return None
        seen = self._moves.judge([as_call(draft.message.text)], replace(draft, history=()))
        if seen is None or seen[0] == "poll_timeout":
            return None
        evidence = "the same replies keep being given, and keep getting the same responses"
        return Finding("repeated_exchange", evidence, "stop", "signature")


class _Judge:
    """Gives the kind and the evidence of what is wrong with a step."""

    def __init__(self, policy: SignaturePolicy) -> None:
        self.ledger = Ledger(policy)

    def judge(self, calls: Sequence[ToolCall], draft: Draft) -> tuple[str, str] | None:
        ledger = self.ledger
        if not ledger.steps:
            return None
        actions = [ledger.action(call) for call in calls]
        if ledger.waits(calls, draft.time):
            return self._overdue(actions, ledger.clock(draft.time))
        if all(map(ledger.asked_for, actions)):
            return None
        # An unbroken series is for `repeats` alone to judge.
        series = ledger.series(calls_key(actions))
        if series >= min(2, ledger.limit("repeats", actions) - 1):
            return self._in_a_row(actions, series)
        return self._circling(actions, draft)

    def _overdue(self, actions: Sequence[Action], now: float) -> tuple[str, str] | None:
        since, limit = self.ledger.waiting_since, self.ledger.limit("poll_seconds", actions)
        if since is None or now - since <= limit:
            return None
        # Another job gets a look, but a poll cannot go on for ever by varying its arguments.
        known = all(self.ledger.made_since(act, 0) for act in actions)
        if not known and now - since <= 2 * limit:
            return None
        return "poll_timeout", f"polling brought no change for {now - since:.0f} seconds"

    def _in_a_row(self, actions: Sequence[Action], series: int) -> tuple[str, str] | None:
        ledger = self.ledger
        if ledger.steps[-1].number < max(ledger.occasion, ledger.last_progress):
            return None
        # A wait or a move that was getting somewhere just now may only have paused.
        before = list(ledger.steps)[-series - 1 : -series]
        moving = any(step.calls == ledger.steps[-1].calls and not step.failed for step in before)
        sleeping = any(map(pauses, actions))
        if series + 1 < ledger.limit("repeats", actions) + _PAUSE_STEPS * moving + _SLEEP_STEPS * sleeping:
            return None
        evidence = f"the same call was made {series + 1} times in a row with no change in its result"
        return "repeated_call", evidence

    def _circling(self, actions: Sequence[Action], draft: Draft) -> tuple[str, str] | None:
        ledger, key = self.ledger, calls_key(actions)
        last = ledger.steps[-1]
        since = max(ledger.occasion, ledger.last_progress)
        # Whatever came before, one second look is never a loop.
        if last.number < max(ledger.occasion, ledger.last_progress + 2):
            return None
        needed = ledger.limit("patience", actions) * (1 - _LOOPY_DISCOUNT * draft.loopy_value)
        twins = [step for step in ledger.steps if step.calls == key]
        if twins and twins[-1].number >= since:
            # A move such as "next" has had different results, so only a whole cycle foretells the next one.
            if len({step.results for step in twins[-2:]}) > 1 and not self._continues_cycle(key):
                return None
            words = narration(draft.message)
            if len(twins) > 1 and words and token_jaccard(words, twins[-1].narration) >= 0.7:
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
        period = self.ledger.period()
        return period > 0 and self.ledger.steps[-period].calls == key

    def _evidence(self) -> float:
        total = 0.0
        for step in self.ledger.steps:
            if step.gain is Gain.ACHIEVED:
                total = 0.0
            elif step.progressed:
                total *= _KEPT_AFTER_PROGRESS
            # A check that passed and then led to progress was routine.
            elif step.gain is not Gain.RECHECK or step.failed or step.number > self.ledger.last_progress:
                total += _WEIGHTS.get(step.gain, (0, 0))[step.failed]
        return total


def _drifts_from(step: Step, act: Action) -> bool:
    return any(drifts(entry.action, act, entry.outcome.tone) for entry in step.entries)
