"""Buffering of live text for a consumer."""

from supervisor._events.feed import Feed
from supervisor.messages import Item, Marker, Message, Reasoning, Text

BACKLOG = 256
BUFFER = 4096
_MERGED_CHARS = 4096
_PIECES = (Text, Reasoning)


def item_feed() -> Feed[Item | Message]:
    return Feed(BACKLOG, _gap, merge)


def merge(first: Item | Message, second: Item | Message) -> Text | Reasoning | None:
    """Join two neighbouring pieces of text, or of reasoning."""
    if isinstance(first, _PIECES) and type(first) is type(second) and len(first.text) < _MERGED_CHARS:
        return type(first)(first.text + second.text)
    return None


def _gap(count: int, _: Item | Message) -> Marker:
    return Marker(f"[{count} earlier items were missed.]", "missed")
