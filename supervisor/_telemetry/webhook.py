"""One webhook's settings, and what it wants to be told."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from supervisor._telemetry.interventions import Part, action_of
from supervisor.events import Event, RunFinished


class Webhook(Struct, frozen=True, kw_only=True):
    """`name` stands for it wherever it is reported, since `url` may be a secret. None filters nothing."""

    name: str
    url: str
    key: bytes | None
    secrets: tuple[str, ...]
    format: Literal["json", "slack"]
    events: frozenset[str]
    actions: frozenset[str] | None
    statuses: frozenset[str] | None
    agents: frozenset[str] | None
    dashboard_url: str | None
    timeout_seconds: float

    def __repr__(self) -> str:
        return f"Webhook(name={self.name!r})"

    def wants(self, events: Sequence[Event]) -> bool:
        """`events` are those of one message."""
        first = events[0]
        if isinstance(first, Part) and self.actions and action_of(first) not in self.actions:
            return False
        if isinstance(first, RunFinished) and self.statuses and first.status not in self.statuses:
            return False
        if self.agents and first.agent not in self.agents:
            return False
        return any(event.type in self.events for event in events)
