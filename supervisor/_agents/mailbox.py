"""A run's bounded inbox."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from supervisor._agents.values import pack, unpack
from supervisor._events.feed import Signal
from supervisor._events.recorder import Recorder
from supervisor._guard.ladder import Source
from supervisor._journal.records import Packed, StoredLetter
from supervisor.errors import UsageError

SIZE = 256


class Envelope(Struct, frozen=True):
    """A message to a run, and who sent it. A `steering` one joins the history before the next request.

    An operator's has the key of its `sent` record. It is steering, and a custom agent may also receive it.
    The body of one that was read from the journal stays packed until its reader says what class it wants.
    """

    body: Any
    source: Source
    steering: bool = False
    sent: int | None = None

    @classmethod
    def load(cls, stored: StoredLetter) -> "Envelope":
        return cls(stored.body, stored.source, stored.steering, stored.sent)

    def stored(self) -> StoredLetter:
        body = self.body if isinstance(self.body, Packed) else pack(self.body, "the message")
        return StoredLetter(body, self.source, self.steering, self.sent)

    @property
    def can_be_received(self) -> bool:
        return not self.steering or self.sent is not None

    def opened(self, kind: Any = object) -> "Envelope":
        return replace(self, body=unpack(self.body, kind)) if isinstance(self.body, Packed) else self


class Mailbox:
    """Senders wait while it is full. A reader may pick a message by type, and the rest keep their order."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self.envelopes: dict[int, Envelope] = {}
        self.changed = Signal()
        """Is also notified when the run stops taking messages."""

    @property
    def steered(self) -> bool:
        return any(envelope.steering for envelope in self.envelopes.values())

    def restore(self, stored: list[tuple[int, StoredLetter]]) -> None:
        self.envelopes = {key: Envelope.load(each) for key, each in stored}

    def put(self, envelope: Envelope) -> None:
        key = next(reversed(self.envelopes), -1) + 1
        if self._recorder.active:
            self._recorder.put("letter", key, envelope.stored())
        self.envelopes[key] = envelope
        self.changed.notify()

    def take(self, wanted: Callable[[Envelope], bool] = bool, kind: Any = object) -> Envelope | None:
        for key, sealed in self.envelopes.items():
            if isinstance((envelope := sealed.opened(kind)).body, kind) and wanted(envelope):
                del self.envelopes[key]
                self._recorder.drop("letter", key)
                self.changed.notify()
                return envelope
        if len(self.envelopes) >= SIZE and kind is not object:
            raise UsageError(f"the mailbox is full of {SIZE} messages, and none is a {kind}; receive those")
        return None
