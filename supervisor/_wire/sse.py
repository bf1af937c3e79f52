"""Server-sent events."""

import re

from supervisor._wire.types import SseEvent
from supervisor.errors import ProviderError

MAX_EVENT_BYTES = 16 * 2**20
_ONE_EVENT = re.compile(rb"(?m)^(?:event: ([\w.]{1,99})\n)?data: (.{1,9999})\n\n")
_CR, _LF = b"\r\n"  # As numbers, which `in` finds several times faster than it does bytes.


def frame(event: SseEvent) -> bytes:
    name, data = event
    if _LF in data:
        data = data.replace(b"\n", b"\ndata: ")
    return b"event: %b\ndata: %b\n\n" % (name, data) if name else b"data: %b\n\n" % data


class EventParser:
    """Turns bytes, cut anywhere, into `(event name, data)` pairs. Comments yield nothing."""

    def __init__(self) -> None:
        self._line = bytearray()
        self._after_cr = False
        self._name = b""
        self._data: list[bytes] = []
        self._size = 0

    def feed(self, data: bytes) -> list[SseEvent]:
        if not data:
            return []
        # Nearly every read of a live stream is one whole event on one line.
        if (whole := _ONE_EVENT.fullmatch(data)) and not (
            self._line or self._data or self._name or self._after_cr or _CR in data
        ):
            return [(whole[1] or b"", whole[2])]
        # So are all but the first and the last of a backlog's events.
        start, stop = data.find(b"\n\n") + 2, data.rfind(b"\n\n") + 2
        if start < stop and _CR not in data:
            middle = _ONE_EVENT.split(data[start:stop])
            if not any(middle[::3]):
                events = self._read_lines(data[:start])
                events += [(name or b"", said) for name, said in zip(middle[1::3], middle[2::3], strict=True)]
                return events + self._read_lines(data[stop:])
        return self._read_lines(data)

    def _read_lines(self, data: bytes) -> list[SseEvent]:
        if self._after_cr and data.startswith(b"\n"):
            data = data[1:]
        self._after_cr = data.endswith(b"\r")
        if _CR in data:
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        *lines, rest = data.split(b"\n")
        if lines and self._line:
            lines[0] = bytes(self._line) + lines[0]
            self._line.clear()
        self._line += rest
        events = []
        for line in lines:
            if not line:
                if self._data:
                    events.append((self._name, b"\n".join(self._data)))
                self._name, self._data, self._size = b"", [], 0
                continue
            field, _, value = line.partition(b":")
            value = value.removeprefix(b" ")
            if field == b"event":
                self._name = value
                continue
            if field == b"error":  # llama.cpp has written its errors so.
                self._name = field
            elif field.startswith(b"{"):  # A proxy gave up in mid-stream, and wrote its error bare.
                value = line
            elif field != b"data":
                continue
            self._data.append(value)
            self._size += len(line)
            self._check_size()
        self._check_size()
        return events

    def end(self) -> list[SseEvent]:
        """The last event, if the stream stopped without the blank line after it."""
        self._after_cr = False
        return self.feed(b"\n\n")

    def _check_size(self) -> None:
        if max(self._size, len(self._line)) > MAX_EVENT_BYTES:
            raise ProviderError("truncated", f"an event in the stream is over {MAX_EVENT_BYTES >> 20} MiB")
