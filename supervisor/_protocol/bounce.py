"""Agents that send each other the same messages."""

from collections import deque
from collections.abc import Hashable

from supervisor.detect._types import Finding

EXCHANGES = 4
"""How often one exchange must come round before it is a strike."""
_WINDOW = 32


class Bounces:
    """One agent's exchanges: what it had last received from an agent, and what it then sent to whom."""

    def __init__(self) -> None:
        self._exchanges: deque[tuple[str, str, Hashable]] = deque(maxlen=_WINDOW)
        self._received: str | None = None
        self._time = 0.0

    @property
    def repeating(self) -> bool:
        return len(set(self._exchanges)) < len(self._exchanges)

    @property
    def partners(self) -> set[str]:
        return {to for _, to, _ in self._exchanges}

    def clear(self) -> None:
        self._exchanges.clear()

    def received(self, digest: str) -> None:
        self._received = digest

    def sent(self, to: str, said: Hashable, now: float, wait_seconds: float) -> Finding | None:
        """A new exchange starts the count again. So does one after a wait, which is a heartbeat."""
        received, self._received = self._received, None
        if received is None:
            return None
        exchange = (received, to, said)
        if (exchange not in self._exchanges and self.repeating) or now - self._time >= wait_seconds:
            self.clear()
        self._time = now
        self._exchanges.append(exchange)
        if (count := self._exchanges.count(exchange)) < EXCHANGES:
            return None
        evidence = f"the same messages passed between agents {count} times with no progress"
        return Finding("bounced_message", evidence, "stop", "signature")
