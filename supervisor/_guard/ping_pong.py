"""Agents that send each other the same messages."""

from collections.abc import Hashable

from supervisor.detect._types import Finding

EXCHANGES = 4
"""How often one exchange must come round before it is a strike."""
_WINDOW = 32


class PingPongDetector:
    """One agent's exchanges: a reply, with all that passed between it and other agents since the last."""

    def __init__(self) -> None:
        self._exchanges: list[tuple[str, frozenset[Hashable]]] = []
        self._received: list[str] = []
        self._sent: list[tuple[str, Hashable]] = []
        self._time = 0.0

    @property
    def repeating(self) -> bool:
        return len(set(self._exchanges)) < len(self._exchanges)

    @property
    def partners(self) -> set[str]:
        return {to for to, _ in self._exchanges}

    def clear(self) -> None:
        self._exchanges.clear()

    def received(self, digest: str) -> None:
        self._received = [*self._received[1 - _WINDOW :], digest]

    def sent(self, to: str, said: Hashable, now: float, wait_seconds: float) -> Finding | None:
        """A new exchange starts the count again. So does one after a wait, which is a heartbeat."""
        self._sent = [*self._sent[1 - _WINDOW :], (to, said)]
        if not self._received:
            return None
        exchange = (to, frozenset([*self._received, *(each for each in self._sent if each[0] == to)]))
        self._received.clear()
        self._sent = [each for each in self._sent if each[0] != to]
        if (exchange not in self._exchanges and self.repeating) or now - self._time >= wait_seconds:
            self.clear()
        self._time = now
        self._exchanges = [*self._exchanges[1 - _WINDOW :], exchange]
        if (count := self._exchanges.count(exchange)) < EXCHANGES:
            return None
        evidence = f"the same messages passed between agents {count} times with no progress"
        return Finding("bounced_message", evidence, "stop", "signature")
