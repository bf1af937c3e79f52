"""JSON Lines, as a stream of events that have no names."""

from supervisor._wire.sse import MAX_EVENT_BYTES
from supervisor._wire.types import SseEvent
from supervisor.errors import ProviderError


def frame_line(event: SseEvent) -> bytes:
    return event[1] + b"\n"


class LineParser:
    """Turns bytes, cut anywhere, into one event for each line that is not blank."""

    def __init__(self) -> None:
        self._line = bytearray()

    def feed(self, data: bytes) -> list[SseEvent]:
        *lines, rest = data.split(b"\n")
        if lines and self._line:
            lines[0] = bytes(self._line) + lines[0]
            self._line.clear()
        self._line += rest
        if len(self._line) > MAX_EVENT_BYTES:
            raise ProviderError("truncated", f"a line in the stream is over {MAX_EVENT_BYTES >> 20} MiB")
        return [(b"", stripped) for line in lines if (stripped := line.strip())]

    def end(self) -> list[SseEvent]:
        return self.feed(b"\n")
