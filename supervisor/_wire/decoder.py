"""What every API's stream decoder shares: framing, limits and how a stream ends."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from itertools import islice
from typing import ClassVar, Protocol

from supervisor._wire.faults import describe_page, read_error, stream_fault
from supervisor._wire.finish import EQUAL_TOKENS, ends_in_equal_tokens, reports_loop
from supervisor._wire.sse import MAX_EVENT_BYTES, EventParser
from supervisor._wire.text import loads
from supervisor._wire.types import Chunk, Done, Json, SseEvent, Tap
from supervisor.errors import ProviderError
from supervisor.messages import Message, Part, Usage

MAX_STREAM_BYTES = 512 * 2**20
NO_REPLY = "the response holds no reply; check base_url"
_BOM = b"\xef\xbb\xbf"


class Parser(Protocol):
    """Splits a stream's bytes, cut anywhere, into events."""

    def feed(self, data: bytes) -> list[SseEvent]: ...

    def end(self) -> list[SseEvent]: ...


class Decoder(ABC):
    """Decodes the body of a 2xx response into `chunks`, as it is fed. It never raises.

    Once `ended`, either the last chunk is a `Done`, or `error` says what came after the last chunk.
    The body may be an event stream, or one JSON reply from a server that does not stream.
    """

    parser: ClassVar[type[Parser]] = EventParser
    whole_starts: ClassVar[tuple[bytes, ...]] = (b"{", b"[", b"<")
    """A body that starts with one of these is not a stream."""

    def __init__(self, origin: str) -> None:
        self.chunks: deque[Chunk] = deque()
        self.error: ProviderError | None = None
        self.ended = False
        self.tap: Tap | None = None
        self._origin = origin
        self._finish: str | None = None
        self._parser = self.parser()
        self._read: Callable[[bytes], None] = self._sniff
        self._body = bytearray()
        self._room = MAX_STREAM_BYTES
        self._latest: deque[Chunk] = deque(maxlen=2 * EQUAL_TOKENS)
        """The last chunks, which the reader may have taken already."""

    def feed(self, data: bytes) -> None:
        """Take the next bytes. Empty `data` means that the body is over."""
        if self.ended:
            return
        try:
            self._take(data)
        except ProviderError as error:
            self.error, self.ended = error, True
        except (ValueError, TypeError, AttributeError, LookupError) as error:
            self.error = ProviderError("truncated", f"the reply is cut short or malformed: {error}")
            self.ended = True

    @abstractmethod
    def _on_event(self, name: bytes, data: bytes) -> None: ...

    @abstractmethod
    def _on_whole_reply(self, reply: Json) -> None: ...

    @abstractmethod
    def _done(self) -> Done: ...

    def _reply(self, parts: Sequence[Part], finish: str, usage: Usage | None) -> Done:
        """Build the `Done`. Servers differ on the finish reason of a reply with calls, so it is set here."""
        message = Message("assistant", tuple(parts), origin=self._origin)
        return Done(message, "tool_calls" if finish == "stop" and message.tool_calls else finish, usage)

    def _complete(self) -> None:
        self.chunks.append(self._done())
        self.ended = True

    def _take(self, data: bytes) -> None:
        chunks, known = self.chunks, len(self.chunks)
        try:
            if data:
                self._read(data)
                self._latest += islice(chunks, known, None) if known else chunks
            else:
                self._end()
        except ProviderError as error:
            if not reports_loop(str(error)):
                raise
            self._finish = "repetition"
            self._complete()

    def _sniff(self, data: bytes) -> None:
        # Servers mislabel their content type, so the first byte decides.
        head = (bytes(self._body) + data).lstrip()
        self._body.clear()
        if _BOM.startswith(head):
            self._body += head
            return
        head = head.removeprefix(_BOM)
        self._read = self._read_whole if head.startswith(self.whole_starts) else self._read_events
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

    def _dispatch(self, events: list[SseEvent]) -> None:
        chunks = self.chunks
        for event in events:
            name, data = event
            if name == b"error":
                raise stream_fault(read_error(data))
            if data:
                known = len(chunks)
                self._on_event(name, data)
                if self.tap:
                    count = len(chunks) - known
                    new = [chunks[-1]] if count == 1 else [chunks[at] for at in range(-count, 0)]
                    self.tap.event(event, new, self._finish is not None)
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
        if not self._finish and ends_in_equal_tokens(self._latest):
            self._finish = "repetition"  # On its compatible routes, Ollama gives no other sign.
        # A finish reason proves that the reply is whole. Only its usage can be missing.
        if not self._finish:
            raise ProviderError("truncated", "the stream ended before the reply did")
        self._complete()

    def _end_whole(self, body: bytes) -> None:
        if body.startswith(b"<"):
            page = describe_page(body)
            raise ProviderError("server", f"the server sent {page}, not a reply; check base_url")
        reply = loads(body)
        if isinstance(reply, list) or reply.get("error"):
            raise stream_fault(reply)
        self._on_whole_reply(reply)
        self._complete()
        if self.tap:
            self.tap.whole(body)
