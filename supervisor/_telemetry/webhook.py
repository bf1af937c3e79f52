"""One webhook's settings, and what it wants to be told."""

from collections.abc import Sequence
from typing import Annotated, Literal

from msgspec import Meta, Struct

from supervisor._telemetry.interventions import Part, action_of
from supervisor.events import ApprovalRequested, Event, RunFinished


class WebhookTable(Struct, frozen=True, kw_only=True):
    """An address to send events to.

    With none of `events`, `actions` and `statuses`, it gets every intervention, each request for approval,
    and each run that halts, fails or pauses.
    """

    url: str | None = None
    """The address. Give this or `url_env`."""
    url_env: str | None = None
    """The environment variable that holds the address."""
    secret_env: str | None = None
    """The environment variable that holds the signing secret. Without it, messages are not signed."""
    format: Literal["json", "slack"] = "json"
    """The form of the messages. `slack` is for an incoming webhook of Slack's."""
    events: frozenset[str] | None = None
    """The types of event to send. An intervention is sent whole if any of its events is listed."""
    actions: frozenset[str] | None = None
    """Send only these interventions: `steer`, `block`, `abort`, `escalate` or `halt`."""
    statuses: frozenset[str] | None = None
    """Send only these ends of a run: `completed`, `halted`, `failed` or `cancelled`."""
    agents: frozenset[str] | None = None
    """Send only these agents' events. A request for approval is the launched agent's and its caller's."""
    dashboard_url: str | None = None
    """The dashboard's address, so that messages can link to their run."""
    timeout_seconds: Annotated[float, Meta(gt=0, le=300)] = 10.0
    """How long each try may take."""


class Webhook(WebhookTable, frozen=True, kw_only=True):
    """A table once it is checked. `name` stands for it in every report, since `url` may be a secret.

    `queue` stands for it in the journal, and is the same in each process that has it.
    """

    name: str
    queue: str
    url: str
    key: bytes | None
    secrets: tuple[str, ...]
    events: frozenset[str]

    def __repr__(self) -> str:
        return f"Webhook(name={self.name!r})"

    def select(self, events: Sequence[Event]) -> list[Event]:
        """Return what it wants of one message. A halt's has an intervention, and then the end of its run."""
        parts = [event for event in events if isinstance(event, Part)]
        groups = (parts, events[len(parts) :])
        return [event for group in groups if group and self._wants(group) for event in group]

    def _wants(self, events: Sequence[Event]) -> bool:
        first = events[0]
        if isinstance(first, Part) and self.actions and action_of(first) not in self.actions:
            return False
        if isinstance(first, RunFinished) and self.statuses and first.status not in self.statuses:
            return False
        caller = first.caller if isinstance(first, ApprovalRequested) else None
        if self.agents and first.agent not in self.agents and caller not in self.agents:
            return False
        return any(event.type in self.events for event in events)
