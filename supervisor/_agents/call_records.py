"""Where it is written that a call has begun, and what came of it."""

from collections.abc import Iterable
from typing import Protocol

from msgspec.structs import replace

from supervisor._agents.asking import signature_without_secrets
from supervisor._agents.effects import FORGOTTEN
from supervisor._agents.prompts import sorted_json
from supervisor._agents.state import RunState
from supervisor._agents.values import pack, try_to_pack, unpack
from supervisor._journal.records import CALL_STEP, Packed
from supervisor.detect import call_signature
from supervisor.messages import ToolCall, ToolResult
from supervisor.tools._results import may_have_worked

_FORGOTTEN = "This call ran before the agent was restarted, and its result is no longer kept."
_NOT_REPEATED = (
    "[Not run again: you made this call for the same request before a restart, and this is what came of it. "
    "Repeat it only if it should run a second time.]"
)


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
        run = self._run
        self._intents.put(self._call, result)
        if run.steps.prompt and _has_effect(run, result):
            run.steps.record(_prompted_key(run, self._call), pack_results([result]), has_effect=True)


def answer_repeats(run: RunState, calls: Iterable[ToolCall]) -> None:
    """A restarted `main` gives its prompts again, and a model that obeys would repeat its calls.

    Each gets its old result once. After that the model has been told, and may have good reason to insist.
    """
    intents, found = run.session.intents, dict[str, Packed]()
    for call in calls if run.steps.prompt else ():
        if call.id in intents.known:
            continue
        key = _prompted_key(run, call)
        while (step := run.steps.recall_restarted(key)) and step.outcome:
            found[key] = step.outcome
        if key in found:
            old = _result_of(call, found[key])
            intents.put(call, replace(old, call=call, text=f"{_NOT_REPEATED}\n{old.text}", progressed=False))


class StepRecord:
    """For a call from a custom agent's code. It lasts until the next checkpoint."""

    by_model = False
    name = "code"

    def __init__(self, run: RunState, call: ToolCall, arguments: object) -> None:
        self._run, self._steps, self._call = run, run.steps, call
        self._may_repeat = run.agent._toolbox.is_idempotent(call.name)
        in_order = sorted_json(arguments)
        self._key = CALL_STEP + call_signature(
            replace(call, arguments=in_order.decode()) if in_order else call
        )
        self._number: int | None
        self._number, step = run.steps.recall(self._key) or (None, None)
        self.began, self.child = step is not None, step.child if step else None
        self._outcome = step.outcome if step else None

    def recalled(self) -> ToolResult | None:
        return _result_of(self._call, self._outcome) if self._outcome else None

    def is_superseded(self) -> bool:
        return False

    def begin(self, child: str | None = None) -> None:
        self._record(None, child, has_effect=not self._may_repeat)

    def finish(self, result: ToolResult) -> None:
        has_effect = _has_effect(self._run, result)
        self._record(pack_results([result]) if has_effect or self._steps.enabled else None, None, has_effect)

    def _record(self, outcome: Packed | None, child: str | None, has_effect: bool) -> None:
        self._number = self._steps.record(
            self._key, outcome, self._number, child=child, has_effect=has_effect
        )


def pack_results(results: list[ToolResult]) -> Packed:
    return pack([(replace(r, value=None), r.value if try_to_pack(r.value) else None) for r in results])


def unpack_results(packed: Packed) -> list[ToolResult]:
    return [replace(result, value=value) for result, value in unpack(packed)]


def _has_effect(run: RunState, result: ToolResult) -> bool:
    """A restart is often for the sake of a call that failed, so such a call may be made again."""
    may_repeat = run.agent._toolbox.is_idempotent(result.call.name)
    return not may_repeat and not result.blocked and may_have_worked(result)


def _result_of(call: ToolCall, outcome: Packed) -> ToolResult:
    return ToolResult(call, _FORGOTTEN, is_error=True) if outcome == FORGOTTEN else unpack_results(outcome)[0]


def _prompted_key(run: RunState, call: ToolCall) -> str:
    return f"prompt {run.steps.prompt} {signature_without_secrets(run, call)}"
