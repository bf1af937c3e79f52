"""The turn detector: judges a finished reply."""

from collections import deque

from supervisor.detect._measures import token_jaccard
from supervisor.detect._text import words
from supervisor.detect._types import Committed, Draft, Finding, Observation, Prompt, Reading
from supervisor.policy import Policy


class TurnDetector:
    """Finds empty and duplicate replies."""

    def __init__(self, policy: Policy | None = None) -> None:
        self._policy = policy or Policy()
        self._kept: deque[tuple[list[str], str]] = deque(maxlen=self._policy.turn.window)
        self._question: list[str] = []
        self._re_ask = False

    def check(self, draft: Draft) -> Finding | None:
        text, limits = draft.message.text, self._policy.turn
        if draft.message.tool_calls:
            return None
        if not text.strip():
            return Finding("empty", "the reply was empty", "stop", "turn")
        for reply in self._replies():
            short = len(text) <= limits.short_chars
            if words(text) == words(reply) or (short and token_jaccard(text, reply) >= limits.similarity):
                chat = self._policy.preset == "chat"
                evidence = "the reply repeats an earlier one"
                return Finding("duplicate_reply", evidence, "escalate" if chat else "warn", "turn")
        return None

    def observe(self, seen: Observation) -> Reading:
        if isinstance(seen, Prompt):
            self._question = words(seen.text)
            self._re_ask = seen.person and any(self._question == asked for asked, _ in self._kept)
            return Reading(re_ask=self._re_ask, replies=self._replies())
        if isinstance(seen, Committed) and not seen.message.tool_calls:
            self._kept.append((self._question, seen.message.text))
        return Reading(replies=self._replies())

    def _replies(self) -> tuple[str, ...]:
        return tuple(text for asked, text in self._kept if not (self._re_ask and asked == self._question))
