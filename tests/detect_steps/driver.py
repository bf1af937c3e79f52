"""Drives the three step detectors as the runtime does."""

import json
from typing import Any

from supervisor._guard.ladder import PERSON_REPEATS
from supervisor.detect import (
    Committed,
    Draft,
    Finding,
    ProgressDetector,
    Prompt,
    Reading,
    Results,
    SignatureDetector,
    TurnDetector,
)
from supervisor.events import Loopy
from supervisor.messages import Message, Text, ToolCall, ToolResult
from supervisor.policy import Policy


class Run:
    """One conversation. A stopped call is blocked, unless the policy is to observe only."""

    def __init__(self, policy: Policy | None = None, task: str | None = "Do the job.") -> None:
        self.policy = policy or Policy()
        self.detectors = [kind(self.policy) for kind in (TurnDetector, SignatureDetector, ProgressDetector)]
        self.history: list[Message] = []
        self.findings: list[tuple[int, Finding]] = []
        self.turn = -1
        self.time = 0.0
        self.loopy = Loopy()
        self.progressed = False
        if task is not None:
            self.ask(task)

    @property
    def strikes(self) -> list[tuple[int, str]]:
        return [(turn, finding.kind) for turn, finding in self.findings if finding.severity != "hint"]

    @property
    def stops(self) -> list[int]:
        return [turn for turn, finding in self.findings if finding.severity in ("stop", "escalate")]

    @property
    def hints(self) -> list[str]:
        return [finding.kind for _, finding in self.findings if finding.severity == "hint"]

    def observe(self, seen: Any) -> Reading:
        """Return the turn detector's reading."""
        readings = [detector.observe(seen) for detector in self.detectors]
        self.findings += [(self.turn, reading.finding) for reading in readings if reading.finding]
        self.loopy, self.progressed = readings[2].loopy, readings[2].progressed
        return readings[0]

    def ask(self, text: str, person: bool = True) -> Reading:
        self.history.append(Message("user", text))
        return self.observe(Prompt(text, person, self.time))

    def check(self, message: Message, retry: bool = False) -> list[Finding]:
        draft = Draft(message, self.history, self.time, self.loopy.value, retry)
        return [finding for detector in self.detectors if (finding := detector.check(draft))]

    def reply(self, text: str, retry: bool = False) -> list[Finding]:
        return self._commit(Message("assistant", text), retry)

    def exchange(self, text: str, response: str) -> None:
        """Reply, and get a message that is taken for a person's unless it keeps coming."""
        self.reply(text)
        earlier = [message.text for message in self.history if message.role == "user"]
        self.ask(response, person=earlier[-PERSON_REPEATS:] != [response] * PERSON_REPEATS)

    def call(self, name: str, arguments: Any, result: str, **options: Any) -> list[Finding]:
        return self.batch([(name, arguments, result)], **options)

    def batch(
        self, steps: list[tuple[str, Any, str]], say: str = "", seconds: float = 0, **fields: Any
    ) -> list[Finding]:
        calls = [ToolCall(f"c{self.turn + 1}.{i}", s[0], json.dumps(s[1])) for i, s in enumerate(steps)]
        found = self._commit(Message("assistant", (Text(say), *calls)))
        stops = [] if self.policy.observe_only else [f for f in found if f.severity == "stop"]
        blocked = {call_id for finding in stops for call_id in finding.call_ids}
        results = tuple(
            ToolResult(call, f"Blocked in turn {self.turn}.", is_error=True, blocked=True)
            if call.id in blocked
            else ToolResult(call, step[2], **fields)
            for call, step in zip(calls, steps, strict=True)
        )
        self.time += seconds
        self.history += [Message("tool", result.text, result.call.id) for result in results]
        self.observe(Results(results, self.time))
        return found

    def _commit(self, message: Message, retry: bool = False) -> list[Finding]:
        self.turn += 1
        found = self.check(message, retry)
        self.findings += [(self.turn, finding) for finding in found]
        self.history.append(message)
        self.observe(Committed(message, self.time))
        return found
