"""Where it is written that a call has begun, and what came of it."""

from typing import Protocol

from msgspec.structs import replace

from supervisor._agents.prompts import sorted_json
from supervisor._agents.state import RunState
from supervisor._agents.steps import FORGOTTEN
from supervisor._agents.values import pack, try_to_pack, unpack
from supervisor._journal.records import Packed
from supervisor.detect import call_signature
from supervisor.messages import ToolCall, ToolResult
from supervisor.tools._results import may_have_worked

_FORGOTTEN = "This call ran before the agent was restarted, and its result is no longer kept."


class CallRecord(Protocol):
    """`began` and `child` are as they were found, which is after a resume if they are set."""

    began: bool
    child: str | None
    by_model: bool
    name: str
    """The same for this call in any process."""

    def is_superseded(self) -> bool: ...

    def begin(self, child: str | None = None) -> None: ...

    def finish(self, result: ToolResult) -> None: ...


class IntentRecord:
    """For a call of the model's. It lasts until the history has the result."""

    by_model = True

    def __init__(self, run: RunState, call: ToolCall) -> None:
        self._run, self._call, self._intents = run, call, run.session.intents
        intent = self._intents.known.get(call.id)
        self.began, self.child, self.name = intent is not None, intent.child if intent else None, call.id

    def is_superseded(self) -> bool:
        return self._run.mailbox.steered and not self.began

    def begin(self, child: str | None = None) -> None:
        self._intents.put(self._call, child=child)

    def finish(self, result: ToolResult) -> None:
        self._intents.put(self._call, result)


class StepRecord:
    """For a call from a custom agent's code. It lasts until the next checkpoint."""

    by_model = False
    name = "code"

    def __init__(self, run: RunState, call: ToolCall, arguments: object) -> None:
        self._steps, self._call = run.steps, call
        self._may_repeat = run.agent._toolbox.is_idempotent(call.name)
        in_order = sorted_json(arguments)
        self._key = f"call {call_signature(replace(call, arguments=in_order.decode()) if in_order else call)}"
        self._number: int | None
        self._number, step = run.steps.recall(self._key) or (None, None)
        self.began, self.child = step is not None, step.child if step else None
        self._outcome = step.outcome if step else None

    def recalled(self) -> ToolResult | None:
        if self._outcome == FORGOTTEN:
            return ToolResult(self._call, _FORGOTTEN, is_error=True)
        return unpack_results(self._outcome)[0] if self._outcome else None

    def is_superseded(self) -> bool:
        return False

    def begin(self, child: str | None = None) -> None:
        self._record(None, child, has_effect=not self._may_repeat)

    def finish(self, result: ToolResult) -> None:
        """A restart is often for the sake of a call that failed, so such a call may be made again."""
        has_effect = not self._may_repeat and not result.blocked and may_have_worked(result)
        self._record(pack_results([result]) if has_effect or self._steps.enabled else None, None, has_effect)

    def _record(self, outcome: Packed | None, child: str | None, has_effect: bool) -> None:
        self._number = self._steps.record(
            self._key, outcome, self._number, child=child, has_effect=has_effect
        )


def pack_results(results: list[ToolResult]) -> Packed:
    return pack([(replace(r, value=None), r.value if try_to_pack(r.value) else None) for r in results])


def unpack_results(packed: Packed) -> list[ToolResult]:
    return [replace(result, value=value) for result, value in unpack(packed)]
