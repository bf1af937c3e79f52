"""How a run ended."""

from contextlib import suppress
from typing import Any, Generic, Literal

import msgspec
from msgspec import Struct
from typing_extensions import TypeVar

from supervisor._agents.values import encode_other
from supervisor._events.reporter import Reporter
from supervisor._journal.store import Head
from supervisor.errors import Halted, ProvidersUnavailable, describe
from supervisor.events import RunFinished, RunSuspended, Status
from supervisor.messages import Message, Usage

OutputT = TypeVar("OutputT", covariant=True, default=Any)
"""The default keeps a bare `Agent`, `Run` or `RunResult` a whole annotation."""

RunStatus = Status | Literal["suspended", "running", "waiting", "paused"]

_FINISHES = {
    "length": "the reply was cut off at the token limit",
    "refusal": "the provider declined to answer",
}


class RunResult(Struct, Generic[OutputT], frozen=True):
    """How a run ended."""

    status: Status | Literal["suspended"]
    """A `suspended` run has not ended: its supervisor shut down, and it can be resumed from the journal."""
    output: OutputT
    """The answer. It is None unless the run completed, although a type checker sees only the `output_type`.
    """
    usage: Usage = Usage()
    """The tokens that the run used."""
    reason: str | None = None
    """A short code for why it ended, such as `loop` or `max_turns`."""
    detail: str | None = None
    """The reason in words."""
    error: BaseException | None = None
    """The exception, if the agent crashed."""
    cost: float = 0.0
    """What the tokens cost, on the providers that have a `price`."""


class NoOutput(Exception):
    """A typed agent has come to its end with no value of its type."""

    def __init__(self, status: Status, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.result: RunResult = RunResult(status, None, reason=reason, detail=detail)


def completed(output: Any, finish: str | None) -> RunResult:
    if finish in (None, "stop", "tool_calls"):
        return RunResult("completed", output)
    detail = _FINISHES.get(finish or "", "the provider ended the reply for its own reason")
    return RunResult("completed", output, reason=finish, detail=detail)


def halted(halt: Halted) -> RunResult:
    return RunResult("halted", None, reason=halt.reason, detail=str(halt))


def stored_result(head: Head, output: Any) -> RunResult | None:
    """Return the result that the journal holds, or None if the run has not ended."""
    if head.status in ("queued", "running", "waiting", "paused"):
        return None
    output = output if head.status == "completed" else None
    return RunResult(
        head.status, output, usage=head.usage, reason=head.reason, detail=head.detail, cost=head.cost
    )


def cut_short(result: RunResult) -> bool:
    """Whether the end was none of the agent's doing, so that it can go on from where it was."""
    outside = result.reason in ("providers_unavailable", "worker_crashed")
    return outside or result.status in ("suspended", "cancelled")


def crashed(error: BaseException) -> RunResult:
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    if isinstance(error, NoOutput):
        return error.result
    if isinstance(error, ProvidersUnavailable):
        return RunResult("failed", None, reason="providers_unavailable", detail=str(error), error=error)
    return RunResult("failed", None, reason="error", detail=describe(error), error=error)


def report_end(reporter: Reporter, result: RunResult) -> None:
    if result.status == "suspended":
        reporter.emit(RunSuspended)
    else:
        reporter.emit(
            RunFinished,
            status=result.status,
            output=as_text(result.output),
            reason=result.reason,
            detail=result.detail,
            usage=result.usage,
            cost=result.cost,
        )


def as_text(output: Any) -> str | None:
    if output is None or isinstance(output, str):
        return output
    if isinstance(output, Message):
        return output.text
    try:
        return msgspec.json.encode(output, enc_hook=_as_data).decode()
    except Exception:  # the output is the user's, and the run must end whatever it is
        return f"<{type(output).__name__}>"


def _as_data(value: Any) -> Any:
    with suppress(Exception):
        return encode_other(value)
    return repr(value)
