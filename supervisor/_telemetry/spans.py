"""Events as OpenTelemetry spans.

A run may last for days or never end, and a span is exported only when it ends. So an `invoke_agent` span
covers one stretch of work, and `chat` and `execute_tool` spans are made whole, after the fact.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib import metadata

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanKind, StatusCode, TracerProvider

from supervisor import events
from supervisor._agents.supervisor import Supervisor
from supervisor._telemetry import attributes
from supervisor._telemetry.attributes import Attributes
from supervisor._telemetry.interventions import Part
from supervisor.events import Event

MAX_OPEN = 4096
MAX_CHILDREN = 1000
_MAX_SECONDS = 3600.0
_IDLE_SECONDS = 600.0
_HELD_SECONDS = 15.0
_MAX_HELD = 100
"""Within the SDK's default limit on a span's events."""


@dataclass(slots=True)
class _Stretch:
    """An open `invoke_agent` span. Times are those of events."""

    run: str
    agent: str
    span: Span
    began: float
    last: float
    launched: bool
    """False for a conversation, whose caller does unseen work between turns and may never return."""
    turn_began: float | None
    children: int = 0
    held: list[Event] = field(default_factory=list)
    """The events that wait for their turn's `chat` span."""
    timer: asyncio.TimerHandle | None = None


class Spans:
    """Listens to a supervisor until it closes."""

    def __init__(self, supervisor: Supervisor, provider: TracerProvider | None, content: bool) -> None:
        self._runtime, self._content = supervisor._runtime, content
        self._tracer = trace.get_tracer("supervisor", _version(), provider)
        self._open: OrderedDict[str, _Stretch] = OrderedDict()
        self._runtime.events.listeners += (self,)

    def take(self, event: Event) -> None:
        if event.run not in self._open and _stops_work(event) and not _error(event):
            return
        stretch = self._open.get(event.run) or self._begin(event)
        self._open.move_to_end(event.run)
        stretch.last = event.time
        if isinstance(event, Part | events.ProviderFailed):
            self._hold(stretch, event)
        elif isinstance(event, events.TurnCommitted):
            self._chat(stretch, event)
        elif isinstance(event, events.ToolFinished):
            self._tool(stretch, event)
        elif _stops_work(event):
            self._close(stretch, event)
        elif not isinstance(event, events.RunStarted):
            self._add_events(stretch.span, [event])
        if event.run in self._open and not stretch.held:
            self._close_or_set_timer(stretch, event)

    def end(self) -> None:
        for stretch in tuple(self._open.values()):
            self._close(stretch)

    def _begin(self, event: Event) -> _Stretch:
        if len(self._open) >= MAX_OPEN:
            self._close(next(iter(self._open.values())))
        runner = self._runtime.get(event.run)
        parent = self._open.get(runner.parent.id) if runner and runner.parent else None
        provider = runner.agent.provider if runner else getattr(event, "provider", None)
        began = event.time
        if isinstance(event, events.TurnCommitted | events.ToolFinished):
            began -= event.seconds
        span = self._tracer.start_span(
            f"invoke_agent {event.agent}",
            # Never the current context, which is that of whoever happened to publish the event.
            trace.set_span_in_context(parent.span, Context()) if parent else Context(),
            attributes=attributes.of_operation("invoke_agent", event.run, event.agent)
            | attributes.of_provider(self._runtime, provider),
            start_time=_nanoseconds(began),
        )
        stretch = _Stretch(event.run, event.agent, span, began, event.time, runner is not None, began)
        self._open[event.run] = stretch
        return stretch

    def _close_or_set_timer(self, stretch: _Stretch, event: Event) -> None:
        """End a stretch that has grown too long, or a conversation's, at its answer or after a silence."""
        answered = isinstance(event, events.TurnCommitted) and not (event.tools or stretch.launched)
        is_long = stretch.children >= MAX_CHILDREN or stretch.last - stretch.began >= _MAX_SECONDS
        if answered or is_long or self._still_waits(event):
            self._close(stretch)
        else:
            self._set_timer(None if stretch.launched else _IDLE_SECONDS, stretch)

    def _still_waits(self, event: Event) -> bool:
        """Whether a request for approval, or its end, leaves its run at rest. No later event will say so."""
        if not isinstance(event, events.ApprovalRequested | events.ApprovalDecided):
            return False
        if (run := self._runtime.active.get(event.run)) is None or run.status == "paused":
            return True
        if isinstance(event, events.ApprovalRequested):
            return run.status == "waiting"
        return event.outcome != "approved" and run.status == "waiting" and bool(run.approvals.pending)

    def _set_timer(self, seconds: float | None, stretch: _Stretch) -> None:
        if stretch.timer:
            stretch.timer.cancel()
        loop = asyncio.get_running_loop()
        stretch.timer = None if seconds is None else loop.call_later(seconds, self._on_timer, stretch)

    def _on_timer(self, stretch: _Stretch) -> None:
        if stretch.held:
            self._release(stretch)
            self._set_timer(None if stretch.launched else _IDLE_SECONDS, stretch)
        else:
            self._close(stretch)

    def _close(self, stretch: _Stretch, why: Event | None = None) -> None:
        del self._open[stretch.run]
        if stretch.timer:
            stretch.timer.cancel()
        self._release(stretch)
        if isinstance(why, events.RunFinished):
            stretch.span.set_attribute("supervisor.status", why.status)
            if why.reason:
                stretch.span.set_attribute("supervisor.reason", why.reason)
        elif why:
            stretch.span.set_attribute("supervisor.status", why.type.removeprefix("run_"))
        if why and (error := _error(why)):
            _fail(stretch.span, error, getattr(why, "detail", None) if self._content else None)
        stretch.span.end(_nanoseconds(stretch.last))

    def _hold(self, stretch: _Stretch, event: Event) -> None:
        if not stretch.held:
            self._set_timer(_HELD_SECONDS, stretch)
        stretch.held.append(event)
        if len(stretch.held) >= _MAX_HELD:
            self._release(stretch)

    def _release(self, stretch: _Stretch) -> None:
        """Export the events of a turn that has not committed, and may never."""
        if not (held := stretch.held):
            return
        dropped = [event for event in held if isinstance(event, events.TurnAborted | events.ProviderFailed)]
        if dropped:
            last = dropped[-1]
            found = attributes.of_operation("chat", stretch.run, stretch.agent)
            found |= attributes.of_provider(self._runtime, last.provider)
            span = self._child(stretch, "chat", found, stretch.turn_began or held[0].time)
            _fail(span, "loop" if isinstance(last, events.TurnAborted) else last.kind)
            stretch.turn_began = held[-1].time if stretch.launched else None
        else:
            found = {"gen_ai.agent.name": stretch.agent, "gen_ai.conversation.id": stretch.run}
            span = self._child(stretch, "intervention", found, held[0].time)
        stretch.held = []
        self._add_events(span, held)
        span.end(_nanoseconds(held[-1].time))

    def _chat(self, stretch: _Stretch, event: events.TurnCommitted) -> None:
        held, stretch.held = stretch.held, []
        found = attributes.of_operation("chat", event.run, event.agent)
        found |= attributes.of_provider(self._runtime, event.provider)
        found |= attributes.of_turn(event, self._content)
        began = min([event.time - event.seconds, *(each.time for each in held[:1])])
        span = self._child(stretch, f"chat {event.model or ''}".strip(), found, began)
        self._add_events(span, held)
        span.end(_nanoseconds(event.time))
        stretch.turn_began = event.time if stretch.launched else None

    def _tool(self, stretch: _Stretch, event: events.ToolFinished) -> None:
        found = attributes.of_operation("execute_tool", event.run, event.agent) | attributes.of_tool(event)
        span = self._child(stretch, f"execute_tool {event.tool}", found, event.time - event.seconds)
        if event.is_error:
            _fail(span, "outcome_unknown" if event.outcome_unknown else "tool_error")
        span.end(_nanoseconds(event.time))
        stretch.turn_began = event.time

    def _child(self, stretch: _Stretch, name: str, found: Attributes, began: float) -> Span:
        stretch.children += 1
        context = trace.set_span_in_context(stretch.span, Context())
        kind = SpanKind.CLIENT if found.get("gen_ai.operation.name") == "chat" else SpanKind.INTERNAL
        start = _nanoseconds(max(began, stretch.began))
        return self._tracer.start_span(name, context, kind, found, start_time=start)

    def _add_events(self, span: Span, happened: Sequence[Event]) -> None:
        for event in happened:
            found = attributes.of_event(event, self._content)
            span.add_event(f"supervisor.{event.type}", found, _nanoseconds(event.time))


def _stops_work(event: Event) -> bool:
    """Whether the run stops work, for good or for a time that has no bound."""
    if isinstance(event, events.RunWaiting):
        return event.waiting_for != "provider"
    return isinstance(event, events.RunFinished | events.RunSuspended | events.RunPaused)


def _error(event: Event) -> str | None:
    if isinstance(event, events.RunFinished) and event.status in ("halted", "failed"):
        return event.reason or event.status
    return event.reason if isinstance(event, events.RunPaused) and event.reason != "requested" else None


def _fail(span: Span, error: str, detail: str | None = None) -> None:
    span.set_attribute("error.type", error)
    span.set_status(StatusCode.ERROR, detail)


def _nanoseconds(seconds: float) -> int:
    return int(seconds * 1e9)


def _version() -> str | None:
    try:
        return metadata.version("loop-supervisor")
    except metadata.PackageNotFoundError:
        return None
