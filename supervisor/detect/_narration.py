"""Finds the same words, turn after turn, beside varied calls that fail or find nothing."""

from msgspec import Struct

from supervisor.detect._calls import read_call
from supervisor.detect._measures import jaccard
from supervisor.detect._novelty import narration_units
from supervisor.detect._results import read_result
from supervisor.detect._types import Draft, Finding, Results, Severity
from supervisor.messages import Message
from supervisor.policy import Policy

_SAME_WORDS = 0.5
_LOOPY = 0.75
_NONE: frozenset[int] = frozenset()


class Narration(Struct):
    """The latest series of turns that said much the same and got nowhere."""

    said: frozenset[int] = frozenset()
    turns: int = 0
    calls: frozenset[int] = frozenset()
    results: frozenset[int] = frozenset()
    only_failures: bool = True

    def commit(self, message: Message) -> None:
        said = narration_units(message)
        if self.turns and not self._continues(said):
            self.clear()
        self.said = said

    def observe(self, seen: Results, policy: Policy) -> None:
        for given in seen.results if self.said else ():
            if given.blocked:
                return
            call = read_call(given.call)
            result = read_result(given.text, given.is_error, call)
            waits = call.waits or result.pending or call.name in policy.signature.poll_tools
            if given.progressed or waits or not result.is_fruitless:
                return self.clear()
            if result.content not in self.results and self.turns:
                self.clear()  # Another failure is news.
            if len(self.calls) < 2:
                self.calls |= {call.key}
            self.results |= {result.content}
            self.only_failures = self.only_failures and result.kind == "failure"
        self.turns += bool(self.said)

    def check(self, draft: Draft, policy: Policy) -> Finding | None:
        """A series of one call is left to the signature monitor."""
        needed = policy.turn.narrations - (draft.loopy_value > _LOOPY)
        if self.turns < needed or len(self.calls) < 2 or not self._continues(narration_units(draft.message)):
            return None
        # A search that finds nothing in one place after another may be just what was asked for.
        if not self.only_failures and self.turns > needed:
            return None
        severity: Severity = "warn" if self.only_failures else "hint"
        evidence = f"much the same was said for {self.turns + 1} turns, while the calls brought nothing new"
        ids = tuple(call.id for call in draft.message.tool_calls)
        return Finding("repeated_narration", evidence, severity, "turn", ids)

    def clear(self) -> None:
        self.turns, self.calls, self.results, self.only_failures = 0, _NONE, _NONE, True

    def _continues(self, said: frozenset[int]) -> bool:
        return bool(said) and jaccard(said, self.said) >= _SAME_WORDS
