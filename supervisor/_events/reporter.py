"""Numbers a run's events, and hands them to subscribers and the log."""

import difflib
import functools
import logging
import sys
import time
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import msgspec

from supervisor._events.feed import Feed
from supervisor._events.recorder import Recorder
from supervisor._guard.intervention import Intervention
from supervisor._journal.journal import Journal
from supervisor._journal.redaction import CONTENT
from supervisor._secrets import Secrets
from supervisor._wire.text import mend
from supervisor.errors import ConfigError
from supervisor.events import _TYPES, Event, EventsMissed, RunFinished, RunSuspended

BACKLOG = 2048
BUFFER = 4096

EventTypes = Iterable[str | type[Event]] | str | type[Event] | None

E = TypeVar("E", bound=Event)

_NUMBERS = (int, float)
_LEVELS = {
    "loop_detected": logging.WARNING,
    "provider_failed": logging.WARNING,
    "approval_requested": logging.WARNING,
    "tool_server_restarted": logging.WARNING,
    "monitor_failed": logging.ERROR,
    "completion_rejected": logging.WARNING,
    "turn_committed": logging.DEBUG,
    "tool_finished": logging.DEBUG,
}

_stdlib = logging.getLogger("supervisor")


def _logger(level: int) -> Any:
    """The host's structlog if it is configured, or else the standard library's logger if anyone listens.

    Unconfigured, structlog prints to standard output, which is not ours to write to.
    """
    structlog = sys.modules.get("structlog")
    if structlog is not None and structlog.is_configured():
        return structlog.get_logger("supervisor")
    return _bridge() if _stdlib.isEnabledFor(level) and _stdlib.hasHandlers() else None


@functools.cache
def _bridge() -> Any:
    import structlog  # it imports Rich, which would nearly double this package's import time

    renderer = structlog.processors.LogfmtRenderer(key_order=["event"], bool_as_flag=False)
    return structlog.wrap_logger(_stdlib, processors=[renderer], wrapper_class=structlog.stdlib.BoundLogger)


def event_feed(backlog: int) -> Feed[Event]:
    return Feed(backlog, _gap)


def _gap(count: int, last: Event) -> Event:
    return EventsMissed(run=last.run, agent=last.agent, seq=last.seq, time=last.time, count=count)


def wanted(types: EventTypes, agent: str | None) -> Callable[[Event], bool]:
    if isinstance(types, str | type):
        types = [types]
    classes = (Event,) if types is None else tuple(map(event_class, types))
    return lambda event: isinstance(event, classes) and agent in (None, event.agent)


def event_class(wanted: str | type[Event]) -> type[Event]:
    if isinstance(wanted, type) and issubclass(wanted, Event):
        return wanted
    if wanted in _TYPES:
        return _TYPES[wanted]
    choices = difflib.get_close_matches(str(wanted), _TYPES, 1) or sorted(_TYPES)
    raise ConfigError(f"{wanted!r} is not an event type; use {' or '.join(choices)}")


class Reporter:
    """The source of one run's events. It hides secrets in them, so that nothing that reads them has to."""

    def __init__(
        self,
        run: str,
        agent: str,
        everyone: Feed[Event],
        secrets: Secrets,
        log_content: bool,
        journal: Journal | None = None,
    ) -> None:
        self.run = run
        self.agent = agent
        self.feed = event_feed(BACKLOG)
        self._everyone = everyone
        self.secrets = secrets
        self._log_content = log_content
        self.seq = 0
        self.published = 0
        self.on_emit: Callable[[Event], None] | None = None
        """Sees each event before it is stored."""
        self.recorder = Recorder(run, journal)
        self.recorder.publish = self._publish
        self.recorder.on_event = everyone.recorded

    def has_reader_of(self, event: Event) -> bool:
        return self.feed.has_reader_of(event) or self._everyone.has_reader_of(event)

    def emit(self, kind: type[E], /, **fields: Any) -> E | None:
        if self.recorder.error and kind not in (RunFinished, RunSuspended):
            return None  # it cannot be stored, so a resume would undo it
        self.seq += 1
        fields = {name: self._presentable(value) for name, value in fields.items()}
        event = kind(run=self.run, agent=self.agent, seq=self.seq, time=time.time(), **fields)
        if self.on_emit:
            self.on_emit(event)
        self.recorder.event(event)
        return event

    def intervention_id(self, intervention: Intervention) -> str:
        return f"{self.run}/{intervention.number}"

    def emit_for(self, intervention: Intervention, kind: type[Event], /, **fields: Any) -> None:
        """Emit one of an intervention's events, with the fields that they all share."""
        finding = intervention.finding
        self.emit(
            kind,
            intervention=self.intervention_id(intervention),
            turn=intervention.turn,
            monitor=finding.monitor,
            kind=finding.kind,
            evidence=finding.evidence,
            **fields,
        )

    def rewind(self) -> None:
        """Number on from the last event that was published, since the journal lost those after it."""
        self.seq = self.published

    def _presentable(self, value: Any) -> Any:
        """Return a field's value with all of its text as valid Unicode, and without secrets."""
        if isinstance(value, str):
            return self.secrets.hide(mend(value), self.recorder.secrets)
        if isinstance(value, tuple):
            return tuple(map(self._presentable, value))
        if isinstance(value, msgspec.Struct):
            fields = msgspec.structs.asdict(value).items()
            texts = {name: self._presentable(each) for name, each in fields if not isinstance(each, _NUMBERS)}
            return msgspec.structs.replace(value, **texts) if texts else value
        return value

    def _publish(self, event: Event) -> None:
        self.published = event.seq
        self.feed.publish(event)
        self._everyone.publish(event)
        try:
            self._log(event)
        except Exception:  # a fault in the host's log processors must not end a run
            _stdlib.exception("could not log a %s event", event.type)

    def _log(self, event: Event) -> None:
        level = _LEVELS.get(event.type, logging.INFO)
        if (logger := _logger(level)) is None:
            return
        fields = msgspec.to_builtins(event)
        for name in ("type", "time", *(() if self._log_content else CONTENT)):
            fields.pop(name, None)
        getattr(logger, logging.getLevelName(level).lower())(event.type, **fields)
