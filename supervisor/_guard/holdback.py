"""When suspect text is released."""

import math


class Holdback:
    """Holds the suspect end of one channel, for a bounded number of characters and seconds."""

    __slots__ = ("_held", "_max_chars", "_max_seconds", "deadline", "released")

    def __init__(self, max_chars: int, max_seconds: float) -> None:
        self._max_chars = max_chars
        self._max_seconds = max_seconds
        self._held = ""
        self.released = 0
        self.deadline = math.inf
        """When the owner must call `flush`."""

    def push(self, text: str, novel: int, now: float) -> str:
        """Take more text, of which all before offset `novel` is safe. Return what to release."""
        if not self._held and novel >= (end := self.released + len(text)):
            self.released = end  # Nearly every chunk.
            return text
        held = self._held + text
        cut = max(novel - self.released, len(held) - self._max_chars, 0)
        if cut >= len(held) or now >= self.deadline or not self._max_seconds:
            cut, self.deadline = len(held), math.inf
        elif cut >= len(self._held):
            self.deadline = now + self._max_seconds
        self._held = held[cut:]
        self.released += cut
        return held[:cut]

    def flush(self) -> str:
        return self.push("", self.released + len(self._held), 0.0)
