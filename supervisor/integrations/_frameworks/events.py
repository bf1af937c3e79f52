"""The events of one conversation."""

import time
from typing import Any

from supervisor import events
from supervisor._guard.hosted import Ruling
from supervisor._wire.text import mend
from supervisor.detect._calls import call_signature
from supervisor.messages import Message, Usage


class EventSource:
    """Numbers a conversation's events and interventions. Its forks share it."""

    def __init__(self, run: str) -> None:
        self._run = run
        self._seq = self._interventions = 0

    def make(self, kind: type[events.Event], agent: str, fields: dict[str, Any]) -> events.Event:
        self._seq += 1
        fields = {name: mend(value) if isinstance(value, str) else value for name, value in fields.items()}
        return kind(run=self._run, agent=agent, seq=self._seq, time=time.time(), **fields)

    def describe(
        self, ruling: Ruling, reply: Message, position: int, model: str
    ) -> list[tuple[type[events.Event], dict[str, Any]]]:
        """Return the class and fields of each event of a ruling."""
        told: list[tuple[type[events.Event], dict[str, Any]]] = []
        if (made := ruling.intervention) and not made.is_moot:
            self._interventions += 1
            finding = made.finding
            detected = {
                "action": ruling.action or made.decided,
                "enforced": ruling.action is not None,
                "strikes": made.strikes,
                "since": made.since,
                "position": position,
            }
            where = {"channel": finding.channel, "offset": finding.offset, "onset": finding.onset}
            told.append((events.LoopDetected, detected | where))
            for call in (call for call in reply.tool_calls if call.id in ruling.refused):
                blocked = {"tool": call.name, "call_id": call.id, "signature": call_signature(call)}
                told.append((events.ToolBlocked, blocked))
            if ruling.action == "steer":
                told.append((events.Steered, {"note": ruling.note}))
            elif ruling.action == "abort" or (ruling.halt and made.effect == "abort"):
                told.append((events.TurnAborted, {"provider": model}))
            for _, fields in told:
                fields.update(intervention=f"{self._run}/{self._interventions}", turn=made.turn)
                fields.update(monitor=finding.monitor, kind=finding.kind, evidence=finding.evidence)
        if ruling.halt:
            reason, detail = ruling.halt
            ending = {"status": "halted", "output": None, "reason": reason, "detail": detail}
            told.append((events.RunFinished, {**ending, "usage": Usage()}))
        return told
