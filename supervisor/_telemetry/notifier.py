"""From a supervisor's events to each webhook's queue."""

from collections.abc import Sequence

from supervisor._agents.supervisor import Supervisor
from supervisor._telemetry.delivery import Receiver
from supervisor._telemetry.hiding import without_secrets
from supervisor._telemetry.interventions import Gatherer
from supervisor._telemetry.payloads import render
from supervisor.events import Event


def notify(supervisor: Supervisor, receivers: Sequence[Receiver], secrets: Sequence[str]) -> None:
    """Queue messages until the supervisor closes."""
    runtime = supervisor._runtime

    def send(events: Sequence[Event]) -> None:
        if wanting := [receiver for receiver in receivers if receiver.webhook.wants(events)]:
            events = [without_secrets(event, runtime, secrets) for event in events]
            for receiver in wanting:
                receiver.put(render(receiver.webhook, events))

    runtime.events.listeners += (Gatherer(send),)
