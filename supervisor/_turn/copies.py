"""Finds where a text has begun to copy itself, from the copy's first character."""

import re
from bisect import bisect_left

_REACH = 8192
"""How far back the original is looked for, and the most that is held."""
_NUMBER = re.compile(r"\d+")


def copy_start(text: str) -> int:
    """Return where the longest end of a text begins that has come before in it."""
    earlier = text[-2 * _REACH : -1]
    # If an end has come before, so has each shorter one.
    return bisect_left(range(len(text)), True, key=lambda start: text[start:] in earlier)


class CopyWatch:
    """Holds the end of a stream that has come before in it, numbers aside: a word or two of new text.

    So nothing gets out of a loop that repeats or counts, however long it takes to be found.
    """

    def __init__(self) -> None:
        self._passed = self._held = ""

    def feed(self, text: str) -> str:
        """Take more text, and return what is now known to be new."""
        held = self._held + text
        earlier = self._with_passed(held)[:-1]

        def is_copy(start: int) -> bool:
            return _NUMBER.sub("0", held[start:]) in earlier

        cut = 0 if is_copy(0) else bisect_left(range(len(held)), True, key=is_copy)
        cut = max(cut, len(held) - _REACH)
        self._passed, self._held = self._with_passed(held[:cut])[-_REACH:], held[cut:]
        return held[:cut]

    def _with_passed(self, text: str) -> str:
        """What has passed has a 0 for each number, and its last number may go on in this text."""
        return self._passed[:-1] + _NUMBER.sub("0", self._passed[-1:] + text)
