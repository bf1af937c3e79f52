"""Events in plain words. The text is not yet safe for a terminal."""

from collections import Counter
from datetime import datetime

from msgspec.structs import asdict

from supervisor import events
from supervisor.events import Event
from supervisor.messages import Usage

_TEMPLATES: dict[str, tuple[str, str]] = {
    "run_continued": ("continued", "the pause is over"),
    "run_suspended": ("suspended", "run {run} is kept in the journal"),
    "progress_reported": ("progress", "{text}"),
    "tokens_quarantined": ("quarantined", "{chars:,} characters held back, {retracted_chars:,} retracted"),
    "steered": ("steered", "{note}"),
    "tool_blocked": ("blocked", "the call to {tool} did not run"),
    "turn_aborted": ("aborted", "the attempt by {provider} is dropped"),
    "escalated": ("escalated", "{to_provider} takes over from {from_provider}"),
    "tool_server_restarted": ("server restarted", "the MCP server {server} had been lost: {detail}"),
    "provider_restored": ("restored", "back on {provider}"),
    "provider_failed": ("provider failed", "{provider} ({kind}): {detail}"),
    "monitor_failed": ("monitor failed", "{monitor} ({outcome}): {detail}"),
    "events_missed": ("missed", "{count:,} events, because the output fell behind"),
}
"""The descriptions that only fill in an event's fields."""
_DECISIONS = {
    "approved": ("approved", "may run"),
    "denied": ("denied", "will not run"),
    "expired": ("approval expired", "will not run, since no one answered in time"),
    "withdrawn": ("approval withdrawn", "will not run, since its agent stopped or was steered"),
}


class Labels:
    """Names each run after its agent, and numbers an agent's later runs."""

    def __init__(self) -> None:
        self._labels: dict[str, str] = {}
        self._counts: Counter[str] = Counter()

    def of(self, event: Event) -> str:
        if event.run not in self._labels:
            self._counts[event.agent] += 1
            number = self._counts[event.agent]
            self._labels[event.run] = event.agent if number == 1 else f"{event.agent}#{number}"
        return self._labels[event.run]


def money(cost: float) -> str:
    """Without a unit, since a price may be in any currency."""
    return f"{cost:,.2f}" if cost >= 1 or not cost else f"{cost:.4f}" if cost >= 0.0001 else "<0.0001"


def spending(usage: Usage, cost: float) -> str:
    about = "about " if usage.estimated else ""
    tokens = f"{about}{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out"
    return f"{tokens}, cost {money(cost)}" if cost else tokens


def duration(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:.0f}{unit}"
    return f"{max(seconds, 0):.0f}s"


def clock(time: float) -> str:
    return datetime.fromtimestamp(time).strftime("%Y-%m-%d %H:%M:%S")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def describe(event: Event) -> tuple[str, str]:
    """What happened, in a word or two, and the particulars."""
    match event:
        case events.RunStarted():
            return "started", f"on {event.provider}" if event.provider else "with no provider"
        case events.RunRestarted(reason="resumed"):
            return "resumed", f"run {event.run} goes on from its last commit"
        case events.RunRestarted(reason="reopened"):
            return "reopened", f"run {event.run} goes on with a fresh ladder and budget"
        case events.RunRestarted():
            why = f" ({event.detail})" if event.detail else ""
            return "restarted", f"it {event.reason}{why}, and starts again in {event.seconds:.1f} s"
        case events.TurnAborted() if event.kept_chars:
            return (
                "cut",
                f"{event.provider} keeps {count(event.kept_chars, 'character')} from before the loop",
            )
        case events.Escalated(monitor="operator"):
            return "escalated", f"a person chose {event.to_provider} for the next request"
        case events.RunPaused():
            return "paused", f"{event.detail} ({event.reason})" if event.detail else event.reason
        case events.CompletionRejected():
            return "sent back", f"these checks failed: {'; '.join(event.missing)}"
        case events.HistoryCompacted():
            why = "was near" if event.reason == "window" else "overflowed"
            sizes = f"from about {event.tokens_before:,} tokens to {event.tokens_after:,}"
            return "compacted", f"{sizes}, because the history {why} the window of {event.provider}"
        case events.ThinkingDropped():
            return "thinking dropped", f"from {count(event.replies, 'turn')}, whose true history is lost"
        case events.ApprovalRequested():
            asks = f"{event.caller} asks to call {event.tool} (call {event.call_id})"
            limit = event.expires and f"; the time limit is {duration(round(event.expires - event.time))}"
            return "approval needed", f"{asks}{limit or ''}"
        case events.ApprovalDecided():
            what, fate = _DECISIONS[event.outcome]
            why = f": {event.detail}" if event.detail else ""
            return what, f"the call to {event.tool} (call {event.call_id}) {fate}{why}"
        case events.RunWaiting(waiting_for="approval"):
            return "waiting", "for a person to approve or deny a call"
        case events.RunWaiting():
            limit = "" if event.seconds is None else f", {event.seconds:.1f} s"
            return "waiting", f"for a {event.waiting_for}{limit}"
        case events.RunFinished():
            tokens = spending(event.usage, event.cost)
            why = event.detail or event.reason or ""
            return event.status, f"{why} ({tokens})" if why and why != event.status else tokens
        case events.TurnCommitted():
            did = f"calls {', '.join(event.tools)}" if event.tools else f"{len(event.text):,} characters"
            cost = f", cost {money(event.cost)}" if event.cost else ""
            loopy = f"loopy_value {event.loopy_value:.2f}"
            return "turn", f"{event.turn} by {event.provider}, {did}, {loopy}{cost}"
        case events.ToolFinished(outcome_unknown=True):
            return "outcome unknown", f"the call to {event.tool} gave no result, and may have run to its end"
        case events.ToolFinished():
            return "tool", f"{event.tool} {'failed' if event.is_error else 'ran'} in {event.seconds:.2f} s"
        case events.LoopDetected():
            action = event.action if event.enforced else f"would {event.action}"
            return "loop detected", f"{event.evidence} ({event.monitor} monitor, {event.kind}: {action})"
        case _:
            what, particulars = _TEMPLATES.get(event.type, (event.type.replace("_", " "), ""))
            return what, particulars.format_map(asdict(event))
