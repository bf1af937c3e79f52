"""One request to one provider, read by the stream monitor as it arrives."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Callable

import anyio
import anyio.lowlevel
from msgspec import Struct
from msgspec.structs import replace

from supervisor._guard.intervention import Intervention
from supervisor._guard.review import Review
from supervisor._turn.continuation import Continuation
from supervisor._turn.draft import Draft
from supervisor._turn.interruption import is_interruption
from supervisor._wire.prefill import CHARS_PER_TOKEN
from supervisor._wire.types import Chunk, Delta, Done, Request
from supervisor.errors import ProviderError, describe
from supervisor.messages import Channel, Message, Part, ToolCall, Usage
from supervisor.policy import Policy
from supervisor.providers import Provider
from supervisor.providers._chunks import HttpChunks

_CHUNKS_PER_YIELD = 64  # a provider with a full buffer never awaits, and other agents need the loop
_LATE_CHUNKS = 256
_LIVE_STALLS = 10
"""How many times `stall_seconds` a connection may send keep-alives alone, as it does while a model thinks."""
_PROSE: tuple[Channel, ...] = ("text", "reasoning")


class Finished(Struct, frozen=True):
    """`began_call` says that a call was started, even if it was too incomplete to be in the reply."""

    done: Done
    began_call: bool = False


class Cut(Struct, frozen=True):
    """The stream was stopped for a loop. `late_chars` had already arrived by then."""

    late_chars: int = 0


class Failed(Struct, frozen=True):
    error: ProviderError


class Attempt:
    """Reads one stream into a `Review`. `on_stop` is called the moment that the review intervenes."""

    _timer: asyncio.TimerHandle

    def __init__(
        self,
        review: Review,
        policy: Policy,
        on_first_chunk: Callable[[], None],
        on_stop: Callable[[Intervention], None],
        continuation: Continuation | None,
    ) -> None:
        self._continuation = continuation
        self._review = review
        self._policy = policy
        self._on_first_chunk = on_first_chunk
        self._on_stop = on_stop
        self._loop = asyncio.get_running_loop()
        self._began = self._last_content = self._loop.time()
        self._connection: HttpChunks | None = None
        """Set once an HTTP server has accepted the request."""
        self._began_call = False
        self._outcome: Finished | Cut | Failed | None = None

    async def run(self, provider: Provider, request: Request) -> Finished | Cut | Failed:
        try:
            if not (request._proxy and request._proxy.transport):
                await provider.prepare()
            self._last_content = self._loop.time()
            with anyio.CancelScope() as scope:
                self._watch_clock(provider.stall_seconds, scope)
                try:
                    async with provider.stream(request) as chunks:
                        self._connection = chunks if isinstance(chunks, HttpChunks) else None
                        joined = self._continuation.reading(chunks) if self._continuation else chunks
                        await self._read(joined, scope)
                except BaseException as error:
                    self._fail(error)
                finally:
                    self._timer.cancel()
                    if self._connection:  # This cycle would keep the request until a rare full collection.
                        self._connection.shortcut = None
        except BaseException as error:
            self._fail(error)
        await anyio.lowlevel.checkpoint_if_cancelled()
        return self._outcome or Failed(ProviderError("truncated", "the stream ended before the reply did"))

    def usage(self, sent_tokens: int) -> Usage:
        """Return the provider's count, or else an estimate. A request that was refused is free."""
        chars = self._review.monitor.chars
        if isinstance(self._outcome, Finished):
            if usage := self._outcome.done.usage:
                return usage
            reply = self._outcome.done.message
            chars = len(reply.text + reply.reasoning) + sum(len(call.arguments) for call in reply.tool_calls)
        elif not (chars or self._was_at_work()):
            return Usage()
        if self._continuation:
            start = self._continuation.start
            given = len(start.text + start.reasoning)
            sent_tokens, chars = sent_tokens + given // CHARS_PER_TOKEN, max(chars - given, 0)
        return Usage(sent_tokens, -(-chars // CHARS_PER_TOKEN), estimated=True)

    def draft(self, provider: str | None) -> Draft:
        """Return all that has come on the channel that was written last. Its secrets are not yet hidden."""
        now, monitor, connection = self._loop.time(), self._review.monitor, self._connection
        text = monitor.tail(monitor.chars)
        channel: Channel = next((each for each in _PROSE if monitor.text(each) == text), "arguments")
        released = monitor.released(channel)
        return Draft(
            provider=provider,
            seconds=now - self._began,
            chars=monitor.chars,
            quiet_seconds=now - self._last_content if monitor.chars or self._began_call else None,
            silent_seconds=now - max(self._last_content, connection.heard_at) if connection else None,
            channel=channel if text else None,
            text=text[:released],
            held=text[released:],
        )

    def _was_at_work(self) -> bool:
        """Whether the server had accepted the request, and the stream was given up with no word from it."""
        gave_up = not isinstance(self._outcome, Failed) or self._outcome.error.kind in ("stall", "truncated")
        return self._connection is not None and gave_up

    def _fail(self, error: BaseException) -> None:
        if is_interruption(error):
            raise error
        if self._outcome:
            return  # Trouble in closing the stream changes nothing.
        if isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
            self._fail(error.exceptions[0])
        elif isinstance(error, ProviderError):
            self._outcome = Failed(error)
        elif isinstance(error, ConnectionError | TimeoutError):
            self._outcome = Failed(ProviderError("connection", describe(error)))
        else:
            self._outcome = Failed(ProviderError("unavailable", describe(error)))

    def _watch_clock(self, stall_seconds: float, scope: anyio.CancelScope) -> None:
        now, monitor = self._loop.time(), self._review.monitor
        heard_at = max(self._last_content, self._connection.heard_at if self._connection else 0.0)
        dead_at, live_seconds = heard_at + stall_seconds, stall_seconds * _LIVE_STALLS
        stalls_at = min(dead_at, self._last_content + live_seconds)
        if now >= stalls_at:
            said = f"no content for {stall_seconds:g} seconds"
            alive = f"nothing but keep-alives for {live_seconds:g} seconds"
            self._fail(ProviderError("stall", said if now >= dead_at else alive))
            scope.cancel()
            return
        if now >= monitor.deadline:
            monitor.flush()
        # No nap is longer than a hold, so a hold that starts during one is not yet due at its end.
        wake_at = min(stalls_at, monitor.deadline, now + (self._policy.hold_seconds or stall_seconds))
        self._timer = self._loop.call_at(wake_at, self._watch_clock, stall_seconds, scope)

    async def _read(self, chunks: AsyncIterator[Chunk], scope: anyio.CancelScope) -> None:
        count = 0
        async for chunk in chunks:
            if not isinstance(chunk, Delta):
                done = replace(chunk, message=_with_distinct_ids(chunk.message))
                self._outcome = Finished(done, self._began_call or self._review.monitor.has_arguments)
                return
            if not count:
                self._on_first_chunk()
                if isinstance(chunks, HttpChunks):
                    chunks.shortcut, chunks.room = self._take, self._review.monitor.room
            if not self._take(chunk):
                # In a cancelled scope, only what has already arrived can still be read.
                scope.cancel()
                await self._drain(chunks)
                return
            count += 1
            if not count % _CHUNKS_PER_YIELD:
                await anyio.lowlevel.checkpoint()

    def _take(self, delta: Delta) -> bool:
        """Judge a delta, and return whether the rest of the stream is wanted."""
        review = self._review
        self._last_content = now = self._loop.time()
        if not delta.text:
            self._began_call = self._began_call or delta.channel == "arguments"
        elif stop := review.feed(delta, now):
            self._on_stop(stop)
        if review.cut:
            return False
        if self._policy.observe_only and review.monitor.chars > self._policy.max_reply_chars:
            raise ProviderError("context_overflow", "the reply grew past max_reply_chars")
        return True

    async def _drain(self, chunks: AsyncIterator[Chunk]) -> None:
        if isinstance(chunks, HttpChunks):
            chunks.shortcut = chunks.room = None
        self._outcome = cut = Cut()
        for _ in range(_LATE_CHUNKS):
            chunk = await anext(chunks, None)
            if not isinstance(chunk, Delta):
                return
            self._outcome = cut = Cut(cut.late_chars + len(chunk.text))
            self._review.monitor.feed(chunk, self._last_content)


def _with_distinct_ids(message: Message) -> Message:
    """Results are matched to calls by id, so no id may be empty or shared."""
    taken = {""}
    parts: list[Part] = []
    for part in message.parts:
        if isinstance(part, ToolCall):
            if part.id in taken:
                part = replace(part, id=secrets.token_hex(5)[:9])
            taken.add(part.id)
        parts.append(part)
    return message if tuple(parts) == message.parts else replace(message, content=tuple(parts))
