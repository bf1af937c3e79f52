"""Events in plain words. The text is not yet safe for a terminal."""

from collections import Counter

from supervisor import events
from supervisor.events import Event


class Labels:
    """Names each run after its agent, and numbers an agent's later runs."""

    def __init__(self) -> None:
        self._labels: dict[str, str] = {}
        self._counts: Counter[str] = Counter()

    def of(self, event: Event) -> str:
        if event.run not in self._labels:
            self._counts[event.agent] += 1
            count = self._counts[event.agent]
            self._labels[event.run] = event.agent if count == 1 else f"{event.agent}#{count}"
        return self._labels[event.run]


def describe(event: Event) -> tuple[str, str]:
    """What happened, in a word or two, and the particulars."""
    match event:
        case events.RunStarted():
            return "started", f"on {event.provider}" if event.provider else "with no provider"
        case events.RunRestarted():
            return "restarted", event.reason
        case events.RunWaiting():
            limit = "" if event.seconds is None else f", {event.seconds:.1f} s"
            return "waiting", f"for a {event.waiting_for}{limit}"
        case events.RunFinished():
            usage = event.usage
            about = "about " if usage.estimated else ""
            tokens = f"{about}{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out"
            why = event.detail or event.reason
            return event.status, f"{why} ({tokens})" if why and why != event.status else tokens
        case events.TurnCommitted():
            did = f"calls {', '.join(event.tools)}" if event.tools else f"{len(event.text):,} characters"
            return "turn", f"{event.turn} by {event.provider}, {did}, loopy_value {event.loopy_value:.2f}"
        case events.ToolFinished():
            return "tool", f"{event.tool} {'failed' if event.is_error else 'ran'} in {event.seconds:.2f} s"
        case events.ProgressReported():
            return "progress", event.text
        case events.LoopDetected():
            action = event.action if event.enforced else f"would {event.action}"
            return "loop detected", f"{event.evidence} ({event.monitor} monitor, {event.kind}: {action})"
        case events.TokensQuarantined():
            return "quarantined", f"{event.chars:,} characters held back, {event.retracted_chars:,} retracted"
        case events.Steered():
            return "steered", event.note
        case events.ToolBlocked():
            return "blocked", f"the call to {event.tool} did not run"
        case events.TurnAborted():
            return "aborted", f"the attempt by {event.provider} is dropped"
        case events.Escalated():
            return "escalated", f"{event.to_provider} takes over from {event.from_provider}"
        case events.ProviderRestored():
            return "restored", f"back on {event.provider}"
        case events.ProviderFailed():
            return "provider failed", f"{event.provider} ({event.kind}): {event.detail}"
        case events.MonitorFailed():
            return "monitor failed", f"{event.monitor} ({event.outcome}): {event.detail}"
        case events.EventsMissed():
            return "missed", f"{event.count:,} events, because the output fell behind"
        case _:
            return event.type.replace("_", " "), ""
