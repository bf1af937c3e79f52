"""Writes a request's body as JSON, without holding the event loop for a long history."""

import anyio.lowlevel
import msgspec

from supervisor._wire.text import dumps
from supervisor._wire.types import Json

_ITEMS_AT_ONCE = 4096


async def write_body(body: Json, history_key: str) -> bytes:
    """Return what `dumps` would. Other tasks run between the slices of a long history."""
    history = body.get(history_key)
    if not isinstance(history, list) or len(history) <= _ITEMS_AT_ONCE:
        return dumps(body)
    slices = []
    for start in range(0, len(history), _ITEMS_AT_ONCE):
        array = dumps(history[start : start + _ITEMS_AT_ONCE])
        slices.append(msgspec.Raw(memoryview(array)[1:-1]))
        await anyio.lowlevel.checkpoint()
    fields = {key: slices if key == history_key else msgspec.Raw(dumps(value)) for key, value in body.items()}
    return dumps(fields)
