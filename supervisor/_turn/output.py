"""What a turn's consumer is shown: provisional text, its retraction, and markers."""

from collections.abc import Awaitable, Callable

from msgspec import Struct

from supervisor._guard import markers
from supervisor._guard.stream_monitor import StreamMonitor
from supervisor._turn.keeping import Kept
from supervisor.messages import Channel, Item, Message, Retraction

_SHOWN: tuple[Channel, ...] = ("text", "reasoning")


class Sink(Struct, frozen=True):
    """Where a turn's output goes. `release` gets the live items, and then the committed message.

    A consumer that runs the tools itself gives `delivered`, which waits until it has taken every item. The
    commit waits for that, and such a consumer is never given a reply with a blocked call in it.

    A consumer that cannot take text back gives `sent`: how much of a channel of the reply is beyond recall.
    """

    release: Callable[[Item | Message], None]
    delivered: Callable[[], Awaitable[None]] | None = None
    sent: Callable[[Channel], int] | None = None


class Output:
    """Keeps count of the text that is neither committed nor retracted."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self.can_retract = sink.sent is None
        self._monitor: StreamMonitor | None = None
        self._standing: dict[Channel, int] = {}
        """Between two attempts at one reply, how much of it the consumer has."""
        self._provider: str | None = None
        self._marker: markers.MakeMarker | None = None
        """Is shown once it is known who takes over."""

    def begin(self, provider: str, monitor: StreamMonitor) -> None:
        """Follow a new attempt, which does not release again what still stands."""
        monitor.skip(self._standing)
        self._monitor, self._standing, self._provider = monitor, {}, provider

    def mark(self, marker: markers.MakeMarker) -> None:
        self._marker = marker

    def announce(self, provider: str) -> None:
        """Release the marker that is due, now that it is known who answers next."""
        if self._marker is None and self._provider not in (None, provider):
            self._marker = markers.after_fault
        self.release_marker(provider)
        self._provider = provider

    def release_marker(self, provider: str) -> None:
        if self._marker:
            self._sink.release(self._marker(provider, provider == self._provider))
        self._marker = None

    def shown(self, channel: Channel) -> int:
        if self._monitor is None:
            return self._standing.get(channel, 0)
        return self._sink.sent(channel) if self._sink.sent else self._monitor.released(channel)

    def commit(self) -> None:
        self._monitor, self._standing = None, {}

    def hold(self) -> None:
        """Let all that was shown stand, for the next attempt to go on from."""
        self._standing = {channel: self.shown(channel) for channel in _SHOWN}
        self._monitor = None

    def retract(self) -> int:
        """Withdraw what has been released of the reply, and return how many characters that is."""
        if self._monitor:
            self._standing = {channel: self._monitor.released(channel) for channel in _SHOWN}
        self._monitor = None
        return self._cut_to(0, 0)

    def retract_loop(self, kept: Kept) -> int:
        """Withdraw only what comes after the kept part, and return how many characters that is."""
        self.hold()
        surplus = self.shown("text") - len(kept.text)
        if kept.loop_shown:
            self._marker = markers.going_on(0 if self.can_retract else surplus)
        return self._cut_to(len(kept.text), len(kept.reasoning))

    def _cut_to(self, text: int, reasoning: int) -> int:
        text, reasoning = min(text, self.shown("text")), min(reasoning, self.shown("reasoning"))
        retraction = Retraction(self.shown("text") - text, self.shown("reasoning") - reasoning)
        self._standing = {"text": text, "reasoning": reasoning}
        if chars := retraction.chars + retraction.reasoning_chars:
            self._sink.release(retraction)
        return chars
