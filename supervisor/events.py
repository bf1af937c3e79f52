"""Events. `msgspec.json.encode(event)` gives the form that `supervisor run --json` prints."""

from typing import Any, Literal, Union

from msgspec import Struct

from supervisor.errors import FaultKind
from supervisor.messages import Channel, Usage

__all__ = [
    "Action",
    "ApprovalDecided",
    "ApprovalRequested",
    "CompletionRejected",
    "Escalated",
    "Event",
    "EventsMissed",
    "HistoryCompacted",
    "LoopDetected",
    "Loopy",
    "MonitorFailed",
    "ProgressReported",
    "ProviderFailed",
    "ProviderRestored",
    "RunContinued",
    "RunFinished",
    "RunPaused",
    "RunRestarted",
    "RunStarted",
    "RunSuspended",
    "RunWaiting",
    "Saving",
    "Status",
    "Steered",
    "ThinkingDropped",
    "TokensQuarantined",
    "ToolBlocked",
    "ToolFinished",
    "ToolServerRestarted",
    "TurnAborted",
    "TurnCommitted",
]

Action = Literal["steer", "block", "abort", "escalate", "halt"]
Status = Literal["completed", "halted", "failed", "cancelled"]
ApprovalOutcome = Literal["approved", "denied", "expired", "withdrawn"]


class Loopy(Struct, frozen=True):
    """`loopy_value` and its parts, each in [0, 1]. Recurrence and cycles raise it; the others lower it."""

    value: float = 0.0
    recurrence: float = 0.0
    cycles: float = 0.0
    novelty: float = 1.0
    progress: float = 1.0


class Saving(Struct, frozen=True):
    """The most that a stop can have saved. `method` says how that was estimated."""

    tokens: int
    cost: float
    method: str


class Event(Struct, frozen=True, kw_only=True, tag_field="type"):
    """`seq` counts one run's events from 1, with no gaps. `time` is in seconds since the epoch."""

    run: str
    agent: str
    seq: int
    time: float

    @property
    def type(self) -> str:
        return str(self.__struct_config__.tag)


class RunStarted(Event, frozen=True, kw_only=True, tag="run_started"):
    provider: str | None
    preset: str
    parent: str | None = None


class RunRestarted(Event, frozen=True, kw_only=True, tag="run_restarted"):
    """`failed` and `completed` say how the agent had ended; it starts again after `seconds`."""

    reason: Literal["reopened", "resumed", "failed", "completed"]
    detail: str | None = None
    seconds: float = 0.0


class RunPaused(Event, frozen=True, kw_only=True, tag="run_paused"):
    """`reason` is `requested`, or that of the halt which the policy turned into a pause."""

    reason: str
    detail: str | None = None


class RunContinued(Event, frozen=True, kw_only=True, tag="run_continued"):
    """A pause is over."""


class RunSuspended(Event, frozen=True, kw_only=True, tag="run_suspended"):
    """The supervisor has shut down, and left the run in the journal to be resumed."""


class RunWaiting(Event, frozen=True, kw_only=True, tag="run_waiting"):
    """The run is idle until a message or an approval comes, or for `seconds` until a provider may answer."""

    waiting_for: Literal["message", "provider", "approval"]
    seconds: float | None = None


class RunFinished(Event, frozen=True, kw_only=True, tag="run_finished"):
    """`reason` is a short code, and `detail` says it in words."""

    status: Status
    output: str | None
    reason: str | None
    detail: str | None
    usage: Usage
    cost: float = 0.0


class TurnCommitted(Event, frozen=True, kw_only=True, tag="turn_committed"):
    """`usage`, `cost` and `seconds` cover the turn's dropped attempts too.

    `position` is the reply's place in the run's whole history, from 0.
    """

    turn: int
    provider: str
    text: str
    tools: tuple[str, ...]
    finish: str
    usage: Usage
    loopy_value: float
    loopy: Loopy
    cost: float = 0.0
    model: str | None = None
    seconds: float = 0.0
    position: int = 0


class CompletionRejected(Event, frozen=True, kw_only=True, tag="completion_rejected"):
    """A final answer failed the checks named in `missing`. `detail` is what the agent was told."""

    missing: tuple[str, ...]
    detail: str


class HistoryCompacted(Event, frozen=True, kw_only=True, tag="history_compacted"):
    """The history was shortened for `provider`. The token counts are estimates."""

    provider: str
    reason: Literal["window", "overflow"]
    tokens_before: int
    tokens_after: int


class ThinkingDropped(Event, frozen=True, kw_only=True, tag="thinking_dropped"):
    """The gateway lacks the history that some `replies` were signed for, so their thinking is left out."""

    replies: int


class ToolFinished(Event, frozen=True, kw_only=True, tag="tool_finished"):
    tool: str
    call_id: str
    is_error: bool
    seconds: float
    outcome_unknown: bool = False
    """The call was in flight when its run or process ended. It may run to its end, and is not run again."""


class ToolServerRestarted(Event, frozen=True, kw_only=True, tag="tool_server_restarted"):
    """An MCP server had been lost, and was started or connected again. `detail` says how it was lost."""

    server: str
    detail: str


class ApprovalRequested(Event, frozen=True, kw_only=True, tag="approval_requested"):
    """A call waits for a person. `arguments` is the JSON that it would run with.

    It is an event of the launched run, even if the call is that of a child: `caller` names the agent that
    made it. No other request of the run has this `call_id`. After the time `expires`, it is denied.
    """

    call_id: str
    tool: str
    arguments: str
    caller: str
    caller_run: str
    expires: float | None = None


class ApprovalDecided(Event, frozen=True, kw_only=True, tag="approval_decided"):
    """Ends a request. It is `withdrawn` if its caller stopped or was steered. `detail` is the reason."""

    call_id: str
    tool: str
    outcome: ApprovalOutcome
    detail: str | None = None


class ProgressReported(Event, frozen=True, kw_only=True, tag="progress_reported"):
    text: str


class _Intervention(Event, frozen=True, kw_only=True):
    """`evidence` says what `monitor` saw, and never quotes it."""

    intervention: str
    turn: int
    monitor: str
    kind: str
    evidence: str


class LoopDetected(_Intervention, frozen=True, kw_only=True, tag="loop_detected"):
    """Opens an intervention. In observe-only mode `enforced` is false, and nothing follows.

    Nothing new had come of the turns from `since` on. The history then held `position` messages.
    """

    action: Action
    enforced: bool
    strikes: int
    channel: Channel | None = None
    offset: int | None = None
    onset: int | None = None
    since: int = 0
    position: int = 0
    saved: Saving | None = None


class TokensQuarantined(_Intervention, frozen=True, kw_only=True, tag="tokens_quarantined"):
    """`chars` were never released; `late_chars` of them came after the verdict."""

    chars: int
    late_chars: int
    retracted_chars: int


class Steered(_Intervention, frozen=True, kw_only=True, tag="steered"):
    note: str


class ToolBlocked(_Intervention, frozen=True, kw_only=True, tag="tool_blocked"):
    tool: str
    call_id: str
    signature: str


class TurnAborted(_Intervention, frozen=True, kw_only=True, tag="turn_aborted"):
    """With `kept_chars`, only the loop is dropped, and the reply goes on from that much of its channel."""

    provider: str
    kept_chars: int = 0


class Escalated(_Intervention, frozen=True, kw_only=True, tag="escalated"):
    from_provider: str
    to_provider: str


class ProviderRestored(Event, frozen=True, kw_only=True, tag="provider_restored"):
    """An escalated run went back to its first provider."""

    provider: str


class ProviderFailed(Event, frozen=True, kw_only=True, tag="provider_failed"):
    provider: str
    kind: FaultKind
    detail: str
    status: int | None
    retry_after: float | None
    breaker: Literal["closed", "open", "half_open"]


class MonitorFailed(Event, frozen=True, kw_only=True, tag="monitor_failed"):
    monitor: str
    outcome: Literal["restarted", "bypassed", "halted"]
    detail: str


class EventsMissed(Event, frozen=True, kw_only=True, tag="events_missed"):
    """This subscriber fell behind and lost `count` events. `run` and `seq` are those of the last one."""

    count: int


_TYPES: dict[str, type[Event]] = {
    str(kind.__struct_config__.tag): kind
    for kind in map(globals().get, __all__)
    if isinstance(kind, type) and issubclass(kind, Event) and kind is not Event
}
_ANY: Any = Union[tuple(_TYPES.values())]  # noqa: UP007
