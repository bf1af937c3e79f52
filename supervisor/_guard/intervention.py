"""What is done about one finding."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from supervisor.detect._types import Finding
from supervisor.events import Action
from supervisor.messages import ToolCall, ToolResult

BATCH_BLOCKED = "Not run, because another call in this batch was blocked."
RE_ASK = Finding("re_ask", "the person has asked the same thing again", "hint", "turn")
REQUESTED = Finding("requested", "a person asked for the next provider", "hint", "operator")


class Intervention(Struct, frozen=True, kw_only=True):
    """`decided` is the ladder's answer. `action` and `effect` are what really happens.

    `action` is the furthest step taken, and `effect` is what becomes of the attempt itself.
    """

    number: int
    finding: Finding
    decided: Action
    action: Action | None
    effect: Literal["stand", "block", "abort"]
    note: str | None
    strikes: int
    turn: int
    since: int
    """The first turn of which nothing new came."""
    position: int
    """Which provider of the chain was answering."""
    is_moot: bool = False
    """See `Decision`. It is neither numbered nor reported."""

    @property
    def blocks_only_copies(self) -> bool:
        """Whether each blocked call is a copy of one that stands, so that the reply can do without it."""
        return (
            self.finding.kind == "duplicate_calls"
            and self.finding.monitor == "turn"
            and self.action != "halt"
        )

    @property
    def halt_detail(self) -> str:
        """Why the run was halted, if this was its last strike."""
        return f"{self.finding.evidence}, after {self.strikes} strike{'s' * (self.strikes != 1)}"

    def blocked_results(self, calls: Sequence[ToolCall]) -> list[ToolResult]:
        """Return what the model is told of calls that will not run."""
        note, at_fault = self.note or "", self.finding.call_ids
        return [
            ToolResult(call, note if call.id in at_fault else BATCH_BLOCKED, is_error=True, blocked=True)
            for call in calls
        ]
