"""What every API's stream decoder shares: framing, limits and how a stream ends."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from typing import Any

from supervisor._wire.faults import describe_page, stream_fault
from supervisor._wire.sse import MAX_EVENT_BYTES, EventParser
from supervisor._wire.text import loads
from supervisor._wire.types import Chunk, Done, Tap
from supervisor.errors import ProviderError

MAX_STREAM_BYTES = 512 * 2**20
_BOM = b"\xef\xbb\xbf"


class Decoder(ABC):
    """Feed it the body of a 2xx, and take from `chunks`. It never raises.

    Once `ended`, either the last chunk is a `Done`, or `error` says what came after the last chunk.
    The body may be an event stream, or one JSON reply from a server that does not stream.
    """

    def __init__(self, origin: str) -> None:
        self.chunks: deque[Chunk] = deque()
        self.error: ProviderError | None = None
        self.ended = False
        self.tap: Tap | None = None
        self._origin = origin
        self._finish: str | None = None
        self._parser = EventParser()
        self._read: Callable[[bytes], None] = self._sniff
        self._body = bytearray()
        self._room = MAX_STREAM_BYTES

    def feed(self, data: bytes) -> None:
        """Take the next bytes. Empty `data` means that the body is over."""
        if self.ended:
            return
        try:
            if data:
                self._read(data)
            else:
                self._end()
        except ProviderError as error:
            self.error, self.ended = error, True
        except (ValueError, TypeError, AttributeError, LookupError) as error:
            self.error = ProviderError("truncated", f"the reply is cut short or malformed: {error}")
            self.ended = True

    @abstractmethod
    def _on_event(self, name: bytes, data: bytes) -> None: ...

    @abstractmethod
    def _on_whole_reply(self, reply: dict[str, Any]) -> None: ...

    @abstractmethod
    def _done(self) -> Done: ...

    def _complete(self) -> None:
        self.chunks.append(self._done())
        self.ended = True

    def _sniff(self, data: bytes) -> None:
        # Servers mislabel their content type, but the first byte does not lie.
        head = (bytes(self._body) + data).lstrip()
        self._body.clear()
        if _BOM.startswith(head):
            self._body += head
            return
        head = head.removeprefix(_BOM)
        self._read = self._read_whole if head.startswith((b"{", b"[", b"<")) else self._read_events
        self._read(head)

    def _read_whole(self, data: bytes) -> None:
        self._body += data
        if len(self._body) > MAX_EVENT_BYTES:
            raise ProviderError("truncated", f"the reply is over {MAX_EVENT_BYTES >> 20} MiB")

    def _read_events(self, data: bytes) -> None:
        self._room -= len(data)
        if self._room < 0:
            raise ProviderError("truncated", f"the stream is over {MAX_STREAM_BYTES >> 20} MiB")
        self._dispatch(self._parser.feed(data))

    def _dispatch(self, events: list[tuple[bytes, bytes]]) -> None:
        for name, data in events:
            if name == b"error":
                try:
                    payload = loads(data)
                except ValueError:
                    payload = describe_page(data)
                raise stream_fault(payload)
            if data:
                known = len(self.chunks)
                self._on_event(name, data)
                if self.tap:
                    new = [self.chunks[at] for at in range(known - len(self.chunks), 0)]
                    self.tap.event((name, data), new, self._finish is not None)
            if self.ended:
                return

    def _end(self) -> None:
        if self._read == self._read_whole:
            self._end_whole(bytes(self._body))
            return
        try:
            self._dispatch(self._parser.end())
        except ValueError:
            if not self._finish:
                raise
        if self.ended:
            return
        # A finish reason proves that the reply is whole. Only its usage can be missing.
        if not self._finish:
            raise ProviderError("truncated", "the stream ended before the reply did")
        self._complete()

    def _end_whole(self, body: bytes) -> None:
        if body.startswith(b"<"):
            raise ProviderError(
                "server", f"the server sent {describe_page(body)}, not a reply; check base_url"
            )
        reply = loads(body)
        if isinstance(reply, list) or reply.get("error"):
            raise stream_fault(reply)
        self._on_whole_reply(reply)
        self._complete()
        if self.tap:
            self.tap.whole(body)


def string(value: Any) -> str:
    """A field that must be text, or absent."""
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    raise TypeError(f"expected text, got {type(value).__name__}")


def count(table: Any, key: str) -> int:
    """A token count. A bad one is not worth a reply, so it reads as 0."""
    value = table.get(key) if isinstance(table, dict) else None
    return value if type(value) is int and 0 < value < 2**53 else 0
