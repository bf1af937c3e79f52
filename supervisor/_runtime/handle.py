"""What a launched run and a conversation have in common."""

from supervisor._runtime import reporter
from supervisor._runtime.feed import Subscription
from supervisor._runtime.reporter import EventTypes
from supervisor._runtime.session import Quarantined, Session
from supervisor.events import Event
from supervisor.messages import Message, Usage


class Handle:
    """A view of one supervised history."""

    def __init__(self, session: Session) -> None:
        self._session = session

    @property
    def id(self) -> str:
        return self._session.reporter.run

    @property
    def provider(self) -> str | None:
        """The provider that was asked last."""
        return self._session.provider

    @property
    def loopy_value(self) -> float:
        return self._session.loopy.value

    @property
    def usage(self) -> Usage:
        """Tokens so far, with those of dropped attempts."""
        return self._session.usage

    @property
    def history(self) -> tuple[Message, ...]:
        """The committed history as providers get it, notes included."""
        return tuple(self._session.transcript.messages)

    @property
    def quarantine(self) -> tuple[Quarantined, ...]:
        """The unreleased text of the last 16 aborted attempts, up to 16,000 characters of each."""
        return tuple(self._session.quarantine)

    def subscribe(self, types: EventTypes = None, *, buffer: int = reporter.BUFFER) -> Subscription[Event]:
        """This run's events, from its start to its end. `types` are event classes or their names.

        The last 2,048 are kept for a late subscriber. One that loses any gets `EventsMissed`.
        """
        return reporter.subscribe(self._session.reporter.feed, types, None, buffer)
