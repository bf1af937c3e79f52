"""What a turn asks of each provider."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Protocol

from supervisor._guard.review import FINAL_FINISHES
from supervisor._guard.silence import follows_results, has_answered
from supervisor._turn import compaction
from supervisor._turn.endings import wants_no_output
from supervisor._turn.recovery import Retry
from supervisor._turn.routing import Endpoint, Router, WaitingRouter
from supervisor._turn.session import Session
from supervisor._turn.transcript import GO_ON
from supervisor._wire.tuning import unchanged_keys
from supervisor._wire.types import Done, Request
from supervisor.messages import Message, ToolSchema

_OVERFLOWS = 6
"""How often one turn halves its history for a provider that refuses it as too long."""


class RequestBuilder(Protocol):
    tools: tuple[ToolSchema, ...]
    passes_on: bool
    """Whether the consumer speaks the provider's protocol, and so deals with an unfinished reply itself."""
    is_completion: bool
    """Whether the reply is the rest of a text, and no part of a conversation. Only its stream is judged."""

    async def prepare(self) -> None:
        """Is awaited ahead of each attempt."""

    def is_overdue(self) -> bool:
        """Whether `prepare` must be awaited again, after the wait for a provider."""

    async def build(self, endpoint: Endpoint, retry: Retry) -> tuple[Request, int]:
        """Return the request and an estimate of its tokens, or raise `ProviderError`."""

    def make_room(self, endpoint: Endpoint) -> bool:
        """The provider found the history too long. Return whether it has been shortened."""

    def goes_unchanged(self) -> bool:
        """Whether the consumer gets the latest attempt's response as the provider sent it."""

    def may_be_empty(self, done: Done) -> bool:
        """Whether a reply with neither text nor a call is a proper answer to the request."""


class TranscriptRequests:
    """Builds requests from the session's own history, which it compacts as needed.

    What a provider is told has happened must not be undone by a crash, so each request waits for the journal.
    """

    passes_on = is_completion = False

    def __init__(
        self,
        session: Session,
        tools: tuple[ToolSchema, ...],
        options: Mapping[str, Any],
        before: Callable[[], Awaitable[None]] | None = None,
        is_overdue: Callable[[], bool] = bool,
    ) -> None:
        self._session = session
        self.tools = tools
        self._options = options
        self._before = before
        self.is_overdue = is_overdue
        self._overflows = 0
        self._was_silent = False
        """An empty reply to results that went well has been asked for again."""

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

    async def build(self, endpoint: Endpoint, retry: Retry) -> tuple[Request, int]:
        session, options = self._session, {**endpoint.provider.options, **self._options}
        tool_tokens = compaction.schema_tokens(self.tools)
        session.transcript.make_ready(session.guard.take_note())
        session.window.fit(endpoint, options, tool_tokens)
        messages, prefill = tuple(session.transcript.messages), None
        if retry.continuation and not (prefill := retry.continuation.prefill):
            messages += (retry.continuation.start, Message("user", GO_ON))
        options |= retry.sampling.over(options)
        optional = unchanged_keys({} if endpoint is session.settings.chain[0] else self._options, options)
        request = Request(messages, self.tools, options, _prefill=prefill, _optional=optional)
        tokens = session.transcript.tokens + tool_tokens
        await session.recorder.commit()  # A note or a compaction, if there was one.
        return request, tokens

    def make_room(self, endpoint: Endpoint) -> bool:
        self._overflows += 1
        return self._overflows <= _OVERFLOWS and self._session.window.shrink(endpoint)

    def goes_unchanged(self) -> bool:
        return False

    def may_be_empty(self, done: Done) -> bool:
        """After results, a model that has not answered yet is asked once more, and then believed."""
        if done.message.tool_calls or done.message.text.strip():
            return False
        history = self._session.transcript.messages
        if done.finish in FINAL_FINISHES or wants_no_output(self._options) or self._was_silent:
            return True
        self._was_silent = follows_results(history) is not None
        return has_answered(history, done.message)
