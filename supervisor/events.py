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
"""What the supervisor does about a finding."""
Status = Literal["completed", "halted", "failed", "cancelled"]
"""How a run ended."""
ApprovalOutcome = Literal["approved", "denied", "expired", "withdrawn"]


class Loopy(Struct, frozen=True):
    """`loopy_value`, which says how stuck a run looks, and its four parts. Each is from 0 to 1."""

    value: float = 0.0
    """The `loopy_value` itself."""
    recurrence: float = 0.0
    """How much recent turns repeat earlier content. It raises the value."""
    cycles: float = 0.0
    """How much recent calls go round in a cycle. It raises the value."""
    novelty: float = 1.0
    """How much of the recent content is new. It lowers the value."""
    progress: float = 1.0
    """How much recent turns have achieved. It lowers the value."""


class Saving(Struct, frozen=True):
    """An upper estimate of what stopping a loop saved."""

    tokens: int
    """The most tokens that the loop could have gone on to use."""
    cost: float
    """What those tokens would have cost."""
    method: str
    """How that was estimated, in words."""


class Event(Struct, frozen=True, kw_only=True, tag_field="type"):
    """The base of every event. In JSON, the field `type` names the event, as in `loop_detected`."""

    run: str
    """The id of the run."""
    agent: str
    """The name of the run's agent."""
    seq: int
    """Counts one run's events from 1, with no gaps."""
    time: float
    """When it happened, in Unix seconds."""

    @property
    def type(self) -> str:
        """The event's name, such as `loop_detected`."""
        return str(self.__struct_config__.tag)


class RunStarted(Event, frozen=True, kw_only=True, tag="run_started"):
    """A run or a conversation has begun."""

    provider: str | None
    """The name of its first provider, if it has one."""
    preset: str
    """The preset of its policy."""
    parent: str | None = None
    """The id of the run that launched it, if it is a child."""


class RunRestarted(Event, frozen=True, kw_only=True, tag="run_restarted"):
    """A run that had stopped is starting again."""

    reason: Literal["reopened", "resumed", "failed", "completed"]
    """`reopened` is for a run that had ended, and `resumed` for one that was taken up from the journal.
    `failed` and `completed` say how an agent with a `restart` setting had ended.
    """
    detail: str | None = None
    """The reason in words."""
    seconds: float = 0.0
    """How long it waits before it starts."""


class RunPaused(Event, frozen=True, kw_only=True, tag="run_paused"):
    """A run is held until a person lets it continue."""

    reason: str
    """`requested`, or the reason of the halt that the policy turned into a pause."""
    detail: str | None = None
    """The reason in words."""


class RunContinued(Event, frozen=True, kw_only=True, tag="run_continued"):
    """A paused run goes on."""


class RunSuspended(Event, frozen=True, kw_only=True, tag="run_suspended"):
    """The supervisor has shut down, and left the run in the journal to be resumed.

    The run has not ended, so it gets no `run_finished` yet.
    """


class RunWaiting(Event, frozen=True, kw_only=True, tag="run_waiting"):
    """A run is idle."""

    waiting_for: Literal["message", "provider", "approval"]
    """What it needs: a message, a provider that can answer, or a person's approval of a call."""
    seconds: float | None = None
    """How long it waits before it tries a provider again."""


class RunFinished(Event, frozen=True, kw_only=True, tag="run_finished"):
    """A run has ended."""

    status: Status
    """How it ended."""
    output: str | None
    """Its answer, as text, if it has one."""
    reason: str | None
    """A short code for why it ended, such as `loop` or `max_turns`."""
    detail: str | None
    """The reason in words."""
    usage: Usage
    """The tokens that it used."""
    cost: float = 0.0
    """What those tokens cost, on the providers that have a `price`."""


class TurnCommitted(Event, frozen=True, kw_only=True, tag="turn_committed"):
    """A reply has passed the monitors, and entered the history."""

    turn: int
    """The number of the turn in its run."""
    provider: str
    """The name of the provider that answered."""
    text: str
    """The reply's text."""
    tools: tuple[str, ...]
    """The names of the tools that the reply calls."""
    finish: str
    """Why the reply ended, such as `stop`, `length` or `tool_calls`."""
    usage: Usage
    """The turn's tokens, with those of its dropped attempts."""
    loopy_value: float
    """How stuck the run looks, from 0 to 1."""
    loopy: Loopy
    """That value with its four parts."""
    cost: float = 0.0
    """What the turn cost, with its dropped attempts."""
    model: str | None = None
    """The name of the model, if it is known."""
    seconds: float = 0.0
    """How long the turn took, with its dropped attempts."""
    position: int = 0
    """The reply's place in the run's whole history, from 0."""


class CompletionRejected(Event, frozen=True, kw_only=True, tag="completion_rejected"):
    """A final answer failed the checklist, and went back to the agent."""

    missing: tuple[str, ...]
    """The names of the checks that failed."""
    detail: str
    """What the agent was told."""


class HistoryCompacted(Event, frozen=True, kw_only=True, tag="history_compacted"):
    """The history was shortened to fit a provider's context window."""

    provider: str
    """The name of that provider."""
    reason: Literal["window", "overflow"]
    """`window` if the history neared `context_window`, or `overflow` if the provider refused it as too long.
    """
    tokens_before: int
    """The estimated size of the history before."""
    tokens_after: int
    """Its estimated size afterwards."""


class ThinkingDropped(Event, frozen=True, kw_only=True, tag="thinking_dropped"):
    """The gateway left out some signed thinking, because it lacks the history that this was signed for."""

    replies: int
    """How many replies lost their thinking."""


class ToolFinished(Event, frozen=True, kw_only=True, tag="tool_finished"):
    """A tool call has ended."""

    tool: str
    """The tool's name."""
    call_id: str
    """The id of the call."""
    is_error: bool
    """Whether its result is an error."""
    seconds: float
    """How long it took."""
    outcome_unknown: bool = False
    """The call was in flight when its run or process ended. It may run to its end, and is not run again."""


class ToolServerRestarted(Event, frozen=True, kw_only=True, tag="tool_server_restarted"):
    """An MCP server had been lost, and was started or connected again."""

    server: str
    """The server's name."""
    detail: str
    """How it was lost."""


class ApprovalRequested(Event, frozen=True, kw_only=True, tag="approval_requested"):
    """A tool call waits for a person. This is an event of the launched run, even if a child made the call."""

    call_id: str
    """The id to approve or deny. No other request of the run has it."""
    tool: str
    """The tool's name."""
    arguments: str
    """The JSON text that the call would run with."""
    caller: str
    """The name of the agent that made the call."""
    caller_run: str
    """The id of the run that made the call."""
    expires: float | None = None
    """When the call is denied if no one has answered, in Unix seconds."""


class ApprovalDecided(Event, frozen=True, kw_only=True, tag="approval_decided"):
    """A request for approval has ended."""

    call_id: str
    """The id of the call."""
    tool: str
    """The tool's name."""
    outcome: ApprovalOutcome
    """How the request ended. It is `withdrawn` if its caller stopped or got a person's message."""
    detail: str | None = None
    """The reason that was given."""


class ProgressReported(Event, frozen=True, kw_only=True, tag="progress_reported"):
    """An agent's own code said that its work has moved on."""

    text: str
    """What it said."""


class _Intervention(Event, frozen=True, kw_only=True):
    """The events of one intervention share these fields."""

    intervention: str
    """The id of the intervention."""
    turn: int
    """The number of the turn in which it happened."""
    monitor: str
    """Who found the loop: `stream`, `turn`, `signature`, `progress`, or the name of your own detector."""
    kind: str
    """The kind of finding, such as `verbatim` or `repeated_call`."""
    evidence: str
    """What the monitor saw, in words that never quote the conversation."""


class LoopDetected(_Intervention, frozen=True, kw_only=True, tag="loop_detected"):
    """A monitor found a loop. This is the first event of an intervention."""

    action: Action
    """What is done about it."""
    enforced: bool
    """False in observe-only mode, where nothing is done and no other event follows."""
    strikes: int
    """How many strikes the run now has."""
    channel: Channel | None = None
    """The part of the reply that looped, if the loop is within one reply."""
    offset: int | None = None
    """How many characters of that channel had arrived."""
    onset: int | None = None
    """Where in that channel the repetition began."""
    since: int = 0
    """The first of the turns that brought nothing new."""
    position: int = 0
    """How many messages the history held."""
    saved: Saving | None = None
    """An upper estimate of what the stop saved, if there is one."""


class TokensQuarantined(_Intervention, frozen=True, kw_only=True, tag="tokens_quarantined"):
    """The text of an aborted attempt was set aside."""

    chars: int
    """How many characters were never released to the reader."""
    late_chars: int
    """How many of those arrived after the decision to abort."""
    retracted_chars: int
    """How many characters had been released, and were taken back."""


class Steered(_Intervention, frozen=True, kw_only=True, tag="steered"):
    """The model was given a note. When a person asks the same thing again, this event comes alone."""

    note: str
    """The text of the note."""


class ToolBlocked(_Intervention, frozen=True, kw_only=True, tag="tool_blocked"):
    """A tool call was not run."""

    tool: str
    """The tool's name."""
    call_id: str
    """The id of the call."""
    signature: str
    """A hash of the call's name and arguments, which identical calls share."""


class TurnAborted(_Intervention, frozen=True, kw_only=True, tag="turn_aborted"):
    """An attempt at a reply was stopped."""

    provider: str
    """The name of the provider that was writing it."""
    kept_chars: int = 0
    """How much of the channel that looped is kept. The reply goes on from there, and a plain completion ends
    there. With 0, the whole attempt is dropped.
    """


class Escalated(_Intervention, frozen=True, kw_only=True, tag="escalated"):
    """A fallback took over. At a person's request this event comes alone, and `monitor` is `operator`."""

    from_provider: str
    """The name of the provider that the run leaves."""
    to_provider: str
    """The name of the provider that takes over."""


class ProviderRestored(Event, frozen=True, kw_only=True, tag="provider_restored"):
    """An escalated run went back to its first provider."""

    provider: str
    """The name of that provider."""


class ProviderFailed(Event, frozen=True, kw_only=True, tag="provider_failed"):
    """A request to a provider failed."""

    provider: str
    """The provider's name."""
    kind: FaultKind
    """The kind of fault."""
    detail: str
    """The error's text."""
    status: int | None
    """The HTTP status, if there was one."""
    retry_after: float | None
    """How many seconds the provider asked its clients to wait."""
    breaker: Literal["closed", "open", "half_open"]
    """The state of the provider's circuit breaker afterwards."""


class MonitorFailed(Event, frozen=True, kw_only=True, tag="monitor_failed"):
    """A monitor, or one of your own detectors, crashed."""

    monitor: str
    """Its name."""
    outcome: Literal["restarted", "bypassed", "halted"]
    """It is `restarted` the first time. After that it is `bypassed`, or a `strict` run is `halted`."""
    detail: str
    """The error's text."""


class EventsMissed(Event, frozen=True, kw_only=True, tag="events_missed"):
    """This subscriber fell behind, and lost events. `run` and `seq` are those of the last one lost."""

    count: int
    """How many it lost."""


_TYPES: dict[str, type[Event]] = {
    str(kind.__struct_config__.tag): kind
    for kind in map(globals().get, __all__)
    if isinstance(kind, type) and issubclass(kind, Event) and kind is not Event
}
_ANY: Any = Union[tuple(_TYPES.values())]  # noqa: UP007
