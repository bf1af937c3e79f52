"""Keeping a run's history within the context window of whichever provider answers."""

from collections.abc import Mapping
from typing import Any, Literal

from supervisor._events.reporter import Reporter
from supervisor._turn import compaction
from supervisor._turn.routing import Endpoint
from supervisor._turn.transcript import Transcript
from supervisor.events import HistoryCompacted

_FULL = 0.8
"""The share of a window at which history is compacted. The rest allows for the reply and for error."""
_KEPT = 0.5
"""How much of the allowed size is left afterwards. Each compaction spoils a prompt cache, so few are best."""
_REPLY_OPTIONS = ("max_tokens", "max_completion_tokens", "max_new_tokens")


class Window:
    def __init__(self, transcript: Transcript, reporter: Reporter) -> None:
        self._transcript = transcript
        self._reporter = reporter
        self._scales: dict[str, float] = {}
        """Each provider's own count of tokens, for one of ours."""

    def measured(self, endpoint: Endpoint, estimate: int, counted: int) -> None:
        # A server that drops old messages, or leaves out cached ones, counts too few; so never go below ours.
        self._scales[endpoint.name] = min(max(counted / max(estimate, 1), 1.0), 4.0)

    def fit(self, endpoint: Endpoint, options: Mapping[str, Any], tool_tokens: int) -> None:
        if (window := endpoint.provider.context_window) is None:
            return
        caps = (*map(options.get, _REPLY_OPTIONS), getattr(endpoint.provider, "max_tokens", None))
        reply = min(next((cap for cap in caps if isinstance(cap, int)), 0), window // 2)
        scale = self._scales.get(endpoint.name, 1.0)
        allowed = int(min(window * _FULL, window - reply) / scale) - tool_tokens
        if self._transcript.tokens > allowed:
            limit = int(window / scale) - tool_tokens
            self._compact(endpoint, "window", int(allowed * _KEPT), limit, allowed)

    def shrink(self, endpoint: Endpoint) -> bool:
        """After an overflow error. Return whether enough could go for another try to be worth making."""
        size = self._transcript.tokens
        return self._compact(endpoint, "overflow", int(size * _KEPT), int(size * 0.9))

    def _compact(
        self,
        endpoint: Endpoint,
        reason: Literal["window", "overflow"],
        target: int,
        limit: int,
        room: int = 0,
    ) -> bool:
        transcript, before = self._transcript, self._transcript.tokens
        if (messages := compaction.compact(transcript.messages, target, limit, room)) is None:
            return False
        transcript.compact(messages)
        self._reporter.emit(
            HistoryCompacted,
            provider=endpoint.name,
            reason=reason,
            tokens_before=before,
            tokens_after=transcript.tokens,
        )
        return True
