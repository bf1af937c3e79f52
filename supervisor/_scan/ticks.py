"""Times for a recording without timestamps, from the scheduled messages that say when they were sent."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime

from supervisor.messages import Message

_MOMENT = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d)?(?:\.\d+)?")


def tick_times(messages: Sequence[Message]) -> Iterator[float]:
    """The seconds since the start at each message, as far as ticks show them.

    A tick is a user message that equals the one before it but for a later date and time. A time in any
    other message may be that of anything, so it moves no clock.
    """
    elapsed, last = 0.0, None
    for message in messages:
        if message.role == "user":
            this = _split(message.text)
            if this and last and this[0] == last[0]:
                elapsed += max(0.0, (this[1] - last[1]).total_seconds())
            last = this
        yield elapsed


def _split(text: str) -> tuple[str, datetime] | None:
    """The text without its dates and times, and the first of those."""
    if found := _MOMENT.search(text):
        try:
            return _MOMENT.sub("", text), datetime.fromisoformat(found[0])
        except ValueError:
            pass
    return None
