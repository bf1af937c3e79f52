"""A cheap test for repetition, which spares new text the cost of the n-gram index."""

from supervisor.detect._stream._novelty import GRAM, NEW, UNSPACED_GRAM, Novelty, Shares

_FIRST_UNSPACED = "\u0e00"
_NEAR = 2048
_FAR_EVERY = 3
_BACKLOG = 4096
_WAKE_WITHIN = 2
_QUIET = 0.25
_SLEEP_AFTER = 2
_ECHO = 0.0, 0.0, True


class Screen:
    """Searches the text for the end of each piece. When two such probes close together are found, it wakes.

    It then indexes the text that it skipped, and every piece until the text is new again.
    """

    __slots__ = ("_last_found", "_novelty", "_pieces", "_skipped", "awake")

    def __init__(self) -> None:
        self._novelty = Novelty()
        self.awake = 0
        """How many more new pieces it would index before it sleeps."""
        self._pieces = self._skipped = 0
        self._last_found = -_WAKE_WITHIN - 1

    def add(self, text: str, size: int, often: int) -> Shares:
        """As `Novelty.add`, but a piece that was not indexed counts as new."""
        if not self.awake:
            self._pieces = pieces = self._pieces + 1
            probe = text[-GRAM:] if text[-1:] < _FIRST_UNSPACED else text[-UNSPACED_GRAM:]
            alert = pieces - self._last_found <= _WAKE_WITHIN
            # A long period lasts for many pieces, so most probes need not look far back.
            start = -_NEAR if pieces % _FAR_EVERY and not alert else 0
            if text.rfind(probe, start, -1) < 0:
                self._skipped += size
                return NEW
            self._last_found = pieces
            if not alert:
                self._skipped += size
                return _ECHO
            self._novelty.add(text[: len(text) - size], min(self._skipped, _BACKLOG))
            self.awake, self._skipped = _SLEEP_AFTER, 0
        shares = self._novelty.add(text, size, often)
        self.awake = _SLEEP_AFTER if shares[0] > _QUIET else self.awake - 1
        return shares
