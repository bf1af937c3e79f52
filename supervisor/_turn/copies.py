"""Finds where a text has begun to copy itself, from the copy's first character."""

from bisect import bisect_left

_REACH = 8192
"""How far back the original is looked for."""


class CopyWatch:
    """Holds the longest end of a stream that has come before in it, which is a word or two in new text.

    So nothing of an exact loop's second copy gets out, however long the loop takes to be found.
    """

    def __init__(self) -> None:
        self._passed = self._held = ""

    def feed(self, text: str) -> str:
        """Take more text, and return what is now known to be new."""
        held = self._held + text
        earlier = self._passed + held[:-1]
        # If an end has come before, so has each shorter one.
        cut = bisect_left(range(len(held)), True, key=lambda start: held[start:] in earlier)
        self._passed, self._held = (self._passed + held[:cut])[-_REACH:], held[cut:]
        return held[:cut]
