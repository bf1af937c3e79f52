"""Long strings, such as a system prompt or an image, are stored once, however many records hold them.

In a stored record, such a string's contents are its digest between two bytes that JSON never holds bare.
"""

import hashlib
from collections.abc import Mapping

LONG_BYTES = 1024
_EDGE = b"\x01"


def take_out(body: bytes) -> tuple[bytes, dict[str, bytes]]:
    """Return JSON without its long strings, and those by digest."""
    if len(body) < LONG_BYTES:
        return body, {}
    # With the escapes blanked, every second piece is the contents of a string.
    pieces = body.replace(b"\\\\", b"__").replace(b'\\"', b"__").split(b'"')
    if max(map(len, pieces)) < LONG_BYTES:
        return body, {}
    kept: list[bytes] = []
    texts, start, copied = {}, 0, 0
    for number, piece in enumerate(pieces):
        if number % 2 and len(piece) >= LONG_BYTES:
            text = body[start : start + len(piece)]
            texts[digest := hashlib.sha256(text).hexdigest()[:32]] = text
            kept += (body[copied:start], digest.encode())
            copied = start + len(piece)
        start += len(piece) + 1
    return _EDGE.join([*kept, body[copied:]]), texts


def digests(stored: bytes) -> list[str]:
    return [digest.decode(errors="replace") for digest in stored.split(_EDGE)[1::2]]


def put_back(stored: bytes, texts: Mapping[str, bytes]) -> bytes:
    """A text that is not in `texts` stays as it is, so that the record then reads as damaged."""
    pieces = stored.split(_EDGE)
    pieces[1::2] = [texts.get(digest, _EDGE) for digest in digests(stored)]
    return b"".join(pieces)
