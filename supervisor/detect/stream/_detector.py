"""Finds loops in one channel of a reply while it arrives."""

from supervisor.detect._types import Finding
from supervisor.messages import Channel
from supervisor.policy import Policy

_BLOCK = 32
_WINDOW = 8192


class StreamDetector:
    """Watches one channel of one attempt. Text before `novel` may be released."""

    def __init__(
        self,
        policy: Policy | None = None,
        *,
        prompt: str = "",
        channel: Channel = "text",
        loopy_value: float = 0.0,
    ) -> None:
        self.novel = 0
        self._channel = channel
        self._pending = self._seen = ""
        self._offset = self._period = self._run = 0
        self._stopped = False

    def feed(self, text: str) -> Finding | None:
        """Take the next chunk. After a stop, always returns None."""
        if self._stopped:
            return None
        text = self._pending + text
        whole = len(text) - len(text) % _BLOCK
        self._pending = text[whole:]
        for start in range(0, whole, _BLOCK):
            block = text[start : start + _BLOCK]
            self._seen = seen = self._seen[-_WINDOW:] + block
            self._offset += _BLOCK
            if self._period and seen.endswith(block, 0, -self._period):
                self._run += _BLOCK
            else:
                found = seen.rfind(block, 0, -1)
                self._period, self._run = (len(seen) - _BLOCK - found, _BLOCK) if found >= 0 else (0, 0)
            if self._run >= max(400, 2 * self._period):
                self._stopped = True
                return Finding(
                    "verbatim",
                    f"the same {self._period} characters were written again and again",
                    monitor="stream",
                    channel=self._channel,
                    offset=self._offset,
                    onset=self._offset - self._run,
                    structured=self._channel == "arguments",
                )
            if self._run < 96:
                self.novel = self._offset
        if self._run < 96:
            self.novel = self._offset + len(self._pending)
        return None

    def close(self) -> Finding | None:
        """End the stream."""
        return None
