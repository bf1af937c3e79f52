"""What a recording went on to write after the point at which it would have been stopped."""

from collections.abc import Sequence

from supervisor._scan.replay import Found
from supervisor._views.transcript import channel_text
from supervisor.messages import Message

CHARS_PER_TOKEN = 4


def waste_after(found: Found, replies: Sequence[Message]) -> tuple[int, int]:
    """Count the wasted turns and characters: the rest of a looping stream, or else all later turns."""
    if found.offset is not None:
        return 0, max(0, len(channel_text(replies[found.turn], found.channel, found.offset)) - found.offset)
    later = replies[found.turn + 1 :]
    return len(later), sum(
        len(r.text + r.reasoning) + sum(len(c.arguments) for c in r.tool_calls) for r in later
    )
