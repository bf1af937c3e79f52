"""Reads at one go what an HTTP library has received already, since chunks cost far less to judge together.

The library gives one chunk at a time, and has no public way to ask whether the next would have to be waited
for. So this looks at its buffer. Where there is none to be found, each chunk is judged alone.
"""

from collections.abc import AsyncIterator, Iterator, Sized
from operator import attrgetter
from typing import Any

FRAMING_BYTES = 32
"""A buffer with more than this has some of the next chunk's data."""
_buffer = attrgetter("stream._stream._httpcore_stream._stream._connection._h11_state._receive_buffer._data")


def backlog_of(response: Any) -> Sized:
    """Return the live buffer of what has been received and not yet read."""
    try:
        buffer: Sized = _buffer(response)
    except AttributeError:
        return b""
    return buffer


def read_backlog(chunks: Iterator[bytes], backlog: Sized) -> bytes:
    pieces = []
    while len(backlog) > FRAMING_BYTES and (piece := next(chunks, b"")):
        pieces.append(piece)
    return b"".join(pieces)


async def aread_backlog(chunks: AsyncIterator[bytes], backlog: Sized) -> bytes:
    pieces = []
    while len(backlog) > FRAMING_BYTES and (piece := await anext(chunks, b"")):
        pieces.append(piece)
    return b"".join(pieces)
