"""What a launched run and a conversation have in common."""

from supervisor._events import reporter
from supervisor._events.feed import Subscription
from supervisor._events.replay import Replay
from supervisor._events.reporter import EventTypes
from supervisor._journal.records import Quarantined
from supervisor._turn.session import Session
from supervisor.events import Event
from supervisor.messages import Message, Usage


class Handle:
    """A view of one supervised history."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._first_seq = 0

    @property
    def id(self) -> str:
        """The id of the run, as in its events and in the journal."""
        return self._session.reporter.run

    @property
    def provider(self) -> str | None:
        """The provider that was asked last."""
        return self._session.totals.provider

    @property
    def loopy_value(self) -> float:
        """How stuck the run looks, from 0 to 1."""
        return self._session.loopy_value

    @property
    def usage(self) -> Usage:
        """Tokens so far, with those of dropped attempts."""
        return self._session.totals.usage

    @property
    def cost(self) -> float:
        """What those tokens cost, on the providers that have a `price`."""
        return self._session.totals.cost

    @property
    def history(self) -> tuple[Message, ...]:
        """The committed history as providers get it, with notes, and as compacted."""
        return tuple(self._session.transcript.messages)

    @property
    def quarantine(self) -> tuple[Quarantined, ...]:
        """The unreleased text of the last 16 aborted attempts, up to 16,000 characters of each."""
        return self._session.quarantine.latest

    def subscribe(
        self, types: EventTypes = None, *, after: int | None = None, buffer: int = reporter.BUFFER
    ) -> Subscription[Event]:
        """This run's events, from its start or from `after` that `seq`, to its end.

        `types` are event classes or their names. With a journal, none is ever missed. Without one, the last
        2,048 are kept for a late subscriber, and one that loses any gets `EventsMissed`.
        """
        source, start = self._session.reporter, self._first_seq if after is None else after
        return Replay(self.id, source, source.recorder.journal, reporter.wanted(types, None), start, buffer)
