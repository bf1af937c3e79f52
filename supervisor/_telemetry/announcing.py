"""From a supervisor's events to its webhooks' messages."""

import time
from collections.abc import Sequence

from supervisor._agents.supervisor import Supervisor
from supervisor._events.recorder import Recorder
from supervisor._journal.redaction import bare_event
from supervisor._telemetry.delivery import put_in_queues
from supervisor._telemetry.durable import DurableReceiver
from supervisor._telemetry.interventions import Gatherer
from supervisor.events import Event

_LATE_SECONDS = 1.0
"""Lets the last event that a message waited for be written before the message is sent without it."""


class Announcer:
    """Stores each message with the events that it tells of, or queues it in memory if those are not stored.

    An intervention may take several writes. Each has a draft of its message, in case there is no next one.
    """

    def __init__(self, supervisor: Supervisor, receivers: Sequence[DurableReceiver]) -> None:
        self._receivers = receivers
        self._gatherer = Gatherer(self._send, self._draft)
        self._recorder: Recorder | None = None
        """That of the event in hand, if it will be stored."""
        self._is_unstored = False
        """Whether there is an event in hand that will not be."""
        self._drafted: set[tuple[str, int]] = set()
        self._kept_at = 0.0
        feed = supervisor._runtime.events
        feed.on_record = self._on_record
        feed.listeners += (self,)

    def take(self, event: Event) -> None:
        """An event is published once it is durable, and then so is its message."""
        if event.time <= self._kept_at:
            for receiver in self._receivers:
                receiver.wake()

    def link_to(self, dashboard: str) -> None:
        for receiver in self._receivers:
            receiver.served_at = dashboard

    def end(self) -> None:
        self._gatherer.end()

    def _on_record(self, event: Event, recorder: Recorder) -> None:
        journal = recorder.journal
        self._is_unstored = not (
            journal and recorder.active and not (recorder.optional and journal.health.fault)
        )
        self._recorder = None if self._is_unstored else recorder
        try:
            self._gatherer.take(event)
        finally:
            self._recorder, self._is_unstored = None, False

    def _draft(self, events: Sequence[Event], seconds: float) -> None:
        if self._recorder:
            self._drafted.add((events[0].run, events[0].seq))
            self._keep(events, self._recorder, time.time() + seconds + _LATE_SECONDS)

    def _send(self, events: Sequence[Event]) -> None:
        is_drafted = (name := (events[0].run, events[0].seq)) in self._drafted
        self._drafted.discard(name)
        if self._recorder:
            self._keep(events, self._recorder, 0.0)
        elif self._is_unstored or not is_drafted:
            put_in_queues(self._receivers, events)

    def _keep(self, events: Sequence[Event], recorder: Recorder, due: float) -> None:
        if recorder.journal and not recorder.journal.transcripts:
            events = [*map(bare_event, events)]
        for receiver in self._receivers:
            if message := receiver.webhook.select(events):
                receiver.keep(message, recorder, due)
                self._kept_at = time.time()
