"""What a turn asks of each provider."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Protocol

from supervisor._guard.review import FINAL_FINISHES
from supervisor._turn import compaction
from supervisor._turn.routing import Endpoint, Router, WaitingRouter
from supervisor._turn.session import Session
from supervisor._wire.types import Done, Request
from supervisor.messages import ToolSchema

_OVERFLOWS = 6
"""How often one turn halves its history for a provider that refuses it as too long."""


class RequestBuilder(Protocol):
    async def prepare(self) -> None:
        """Is awaited ahead of each attempt."""

    def is_overdue(self) -> bool:
        """Whether `prepare` must be awaited again, after the wait for a provider."""

    async def build(self, endpoint: Endpoint, retry_options: Mapping[str, Any]) -> tuple[Request, int]:
        """Return the request and an estimate of its tokens, or raise `ProviderError`."""

    def make_room(self, endpoint: Endpoint) -> bool:
        """The provider found the history too long. Return whether it has been shortened."""

    def may_be_empty(self, done: Done) -> bool:
        """Whether a reply with neither text nor a call is a proper answer to the request."""


class TranscriptRequests:
    """Builds requests from the session's own history, which it compacts as needed.

    What a provider is told has happened must not be undone by a crash, so each request waits for the journal.
    """

    def __init__(
        self,
        session: Session,
        tools: tuple[ToolSchema, ...],
        options: Mapping[str, Any],
        before: Callable[[], Awaitable[None]] | None = None,
        is_overdue: Callable[[], bool] = bool,
    ) -> None:
        self._session = session
        self._tools = tools
        self._options = options
        self._before = before
        self.is_overdue = is_overdue
        self._overflows = 0

    def router(self) -> Router:
        """Return the router that goes with these requests, which waits out an outage."""
        session, model = self._session, self._options.get("model")
        return WaitingRouter(
            session.settings.chain,
            session.reporter,
            session.policy.outage_seconds,
            str(model) if model else None,
        )

    async def prepare(self) -> None:
        if self._before:
            await self._before()
        await self._session.recorder.commit()

    async def build(self, endpoint: Endpoint, retry_options: Mapping[str, Any]) -> tuple[Request, int]:
        session, options = self._session, {**endpoint.provider.options, **self._options}
        tool_tokens = compaction.schema_tokens(self._tools)
        session.transcript.make_ready(session.guard.take_note())
        session.window.fit(endpoint, options, tool_tokens)
        request = Request(tuple(session.transcript.messages), self._tools, {**options, **retry_options})
        tokens = session.transcript.tokens + tool_tokens
        await session.recorder.commit()  # A note or a compaction, if there was one.
        return request, tokens

    def make_room(self, endpoint: Endpoint) -> bool:
        self._overflows += 1
        return self._overflows <= _OVERFLOWS and self._session.window.shrink(endpoint)

    def may_be_empty(self, done: Done) -> bool:
        return done.finish in FINAL_FINISHES
