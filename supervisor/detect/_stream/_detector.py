"""Finds loops in one channel of a reply while it arrives."""

from functools import cache, partial

from supervisor.detect._stream._judge import LARGE_BLOCK, Judge
from supervisor.detect._stream._request import Request
from supervisor.detect._types import Finding
from supervisor.messages import Channel
from supervisor.policy import Policy

_default_policy = cache(Policy)


class StreamDetector:
    """Watches one channel of one attempt. It does no I/O, and its memory is bounded.

    The text alone decides where it is judged, so findings do not depend on how it is cut into chunks.
    JSON escapes are decoded before the text is judged, but offsets count the characters as they were fed.
    `prompt` is the last user message, and `loopy_value`, from 0 to 1, is how stuck the run already looks.
    """

    def __init__(
        self,
        policy: Policy | None = None,
        *,
        prompt: str = "",
        channel: Channel = "text",
        loopy_value: float = 0.0,
    ) -> None:
        if not 0 <= loopy_value <= 1:
            raise ValueError(f"loopy_value must be from 0 to 1, not {loopy_value!r}")
        self.novel = 0
        """Characters before this offset may be released. Those after it repeat the stream. It never falls."""
        # Most arguments and many replies end before the first block is full, and never need a judge.
        self._build_judge = partial(Judge, policy or _default_policy(), Request(prompt), channel, loopy_value)
        self._judge: Judge | None = None
        self._pending = ""
        self._offset = 0
        # Less pending text than this is released with no further look.
        self._quiet = LARGE_BLOCK

    def feed(self, text: str) -> Finding | None:
        """Take the next chunk. A stream gets at most one hint and one stop, and nothing after the stop."""
        self._pending = pending = self._pending + text
        size = len(pending)
        if size < self._quiet:
            self.novel = self._offset + size
            return None
        self._judge = judge = self._judge or self._build_judge()
        if judge.stopped:
            self._pending = ""
            return None
        found = None
        if size >= judge.block:
            start = 0
            while (end := start + judge.block) <= size:
                found = judge.read(pending[start:end]) or found
                if judge.stopped:
                    self._pending, self._quiet = "", 0
                    return found
                if not judge.holding:
                    self.novel = judge.offset
                start = end
            self._pending = pending = pending[start:]
            self._offset = judge.offset
            self._quiet = 0 if judge.holding else judge.block
            judge.predict()
        if not (judge.holding and judge.continues(pending)):
            self.novel = self._offset + len(pending)
        return found

    def _room(self) -> int:
        """Return how many more characters would be released with no further look."""
        return self._quiet - len(self._pending) - 1

    def close(self) -> Finding | None:
        """End the stream. One that ends by itself is no loop, so whatever was held is released."""
        if not (self._judge and self._judge.stopped):
            self.novel = self._offset + len(self._pending)
        return None
