"""Tells whether a reply that is still arriving may turn out to be a duplicate."""

from collections.abc import Sequence

from supervisor.policy import Policy


class ReplyTracker:
    """Follows one attempt's text against the replies that it must not duplicate."""

    def __init__(self, replies: Sequence[str], policy: Policy) -> None:
        self._rests = list(replies)

    def feed(self, text: str) -> bool:
        """Take the next chunk, and say whether the reply so far should be held."""
        self._rests = [rest[len(text) :] for rest in self._rests if rest.startswith(text)]
        return bool(self._rests)
