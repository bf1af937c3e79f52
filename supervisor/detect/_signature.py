"""The signature detector: finds calls that repeat and bring nothing new."""

from collections import deque

from supervisor.detect._calls import call_signature
from supervisor.detect._types import Draft, Finding, Observation, Prompt, Reading, Results
from supervisor.policy import Policy


class SignatureDetector:
    """Judges a reply's calls before they run."""

    def __init__(self, policy: Policy | None = None) -> None:
        self._policy = (policy or Policy()).signature
        self._steps: deque[tuple[list[str], list[str]]] = deque(maxlen=self._policy.repeats - 1)

    def check(self, draft: Draft) -> Finding | None:
        calls = [c for c in draft.message.tool_calls if c.name not in self._policy.poll_tools]
        key = sorted(map(call_signature, calls))
        if not calls or len(self._steps) < self._policy.repeats - 1:
            return None
        if any(step != (key, self._steps[0][1]) for step in self._steps):
            return None
        evidence = f"the same call was made {self._policy.repeats} times with the same result"
        return Finding("repeated_call", evidence, "stop", "signature", tuple(c.id for c in calls))

    def observe(self, seen: Observation) -> Reading:
        if isinstance(seen, Prompt) and seen.person:
            self._steps.clear()
        elif isinstance(seen, Results) and (ran := [r for r in seen.results if not r.blocked]):
            self._steps.append((sorted(call_signature(r.call) for r in ran), sorted(r.text for r in ran)))
        return Reading()
