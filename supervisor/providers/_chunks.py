"""The chunks of an HTTP response, decoded as its bytes arrive.

A live stream brings one chunk in each read of its socket, and waking a task for it costs more than judging
it. So while the reader waits, a `Delta` goes straight to the reader's `shortcut`. Anything else wakes the
reader, which then iterates as usual. Deltas that arrived together are joined, as far as it has `room`.
"""

import asyncio
from collections.abc import Callable

from supervisor._wire.decoder import Decoder
from supervisor._wire.transport import Body
from supervisor._wire.types import Chunk, Delta
from supervisor.errors import ProviderError


class HttpChunks:
    """Reads only when nothing is decoded and waiting, so a slow reader slows the server."""

    def __init__(
        self, body: Body, decoder: Decoder, scrubbed: Callable[[ProviderError], ProviderError]
    ) -> None:
        self.shortcut: Callable[[Delta], bool] | None = None
        """Takes a delta in place of the waiting reader. If it returns False, the reader gets an empty one."""
        self.room: Callable[[Delta], int] | None = None
        """How many characters, from the start of a delta on, the reader would treat alike however cut."""
        self._now = asyncio.get_running_loop().time
        self.heard_at = self._now()
        """When bytes last came that the shortcut did not take. A keep-alive is enough."""
        self._body = body
        self._decoder = decoder
        self._scrubbed = scrubbed

    def __aiter__(self) -> "HttpChunks":
        return self

    async def __anext__(self) -> Chunk:
        decoder = self._decoder
        while not decoder.chunks:
            if decoder.error:
                raise self._scrubbed(decoder.error)
            if decoder.ended:
                raise StopAsyncIteration
            if (data := self._body.read()) is None:
                await self._body.listen(self._take)
            else:
                self.heard_at = self._now()
                decoder.feed(data)  # However the body ended, the decoder knows if the reply was whole.
        chunk = decoder.chunks.popleft()
        return self._joined(chunk) if decoder.chunks and isinstance(chunk, Delta) else chunk

    def _take(self, data: bytes) -> bool:
        """Decode more of the body, and return whether the reader can go on waiting."""
        decoder, chunks = self._decoder, self._decoder.chunks
        decoder.feed(data)
        if not (self.shortcut and chunks):
            self.heard_at = self._now()
        while self.shortcut and chunks and isinstance(delta := chunks[0], Delta):
            chunks.popleft()
            if not self.shortcut(self._joined(delta) if chunks else delta):
                chunks.appendleft(Delta(""))
                break
        return not (chunks or decoder.ended)

    def _joined(self, first: Delta) -> Delta:
        """Take the waiting deltas that go on from `first`."""
        text, channel, index, rest = first.text, first.channel, first.index, self._decoder.chunks
        room = self.room(first) if self.room and text else 0
        while room and rest and isinstance(more := rest[0], Delta):
            if more.channel != channel or more.index != index or len(text) + len(more.text) > room:
                break
            text += more.text
            rest.popleft()
        return Delta(text, channel, index)
