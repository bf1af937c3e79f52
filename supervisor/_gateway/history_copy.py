"""A copy of a long history as its client wrote it, from which a gateway that starts can preload it.

What is known of a history is kept under digests of the client's bytes, which the tree of messages lacks.
"""

from itertools import takewhile

from msgspec import Raw, Struct

from supervisor._events.recorder import Recorder
from supervisor._gateway.client_history import ClientHistory
from supervisor._gateway.placing import Recipient
from supervisor.messages import Message

SHORTEST_BYTES = 128 * 2**10
LONGEST_BYTES = 8 * 2**20
_GROWTH = 17 / 16
"""A copy is replaced once the history is this much longer, so that all copies cost little more than one."""


class HistoryCopy(Struct, frozen=True):
    """`opening` has the messages from outside the request's list. The rest says whom it was placed for."""

    api: str
    credential: str
    opening: list[Message]
    items: list[Raw]
    origin: str | None
    first: bool
    dialect: str | None
    offered: list[str]


class Copied(Struct, frozen=True):
    """The link of a branch's latest copy, and the bytes in its items."""

    key: str = ""
    size: int = 0


def refresh(recorder: Recorder, last: Copied, history: ClientHistory, to: Recipient) -> Copied:
    """Store another copy if one is due. It stops short of any image, which is to be stored only once."""
    opening, *rest = history.spans
    spans = list(takewhile(lambda span: span.block.key and not span.block.has_images, rest))
    size = sum(span.block.size for span in spans)
    if not SHORTEST_BYTES <= size <= LONGEST_BYTES or opening.block.has_images:
        return last
    keys = [f"copy {span.block.key}" for span in spans]
    if last.key in keys and size < last.size * _GROWTH:
        return last
    items = [item for span in spans for item in span.items]
    messages, offered = list(opening.block.messages), sorted(to.offered)
    copy = HistoryCopy(
        to.api.name, history.credential, messages, items, to.origin, to.first, to.dialect, offered
    )
    recorder.cache(keys[-1], copy, last.key)
    return Copied(keys[-1], size)
