"""One request to one provider, read by the stream monitor as it arrives."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Callable

import anyio
import anyio.lowlevel
from msgspec.structs import replace

from supervisor._guard.ladder import Decision
from supervisor._turn.health import Health
from supervisor._turn.interruption import is_interruption
from supervisor._turn.stream_monitor import StreamMonitor
from supervisor._wire.types import Chunk, Delta, Done, Request
from supervisor.detect._types import Finding
from supervisor.errors import ProviderError, describe
from supervisor.messages import Message, Part, ToolCall, Usage
from supervisor.policy import Policy
from supervisor.providers import Provider

_CHUNKS_PER_YIELD = 64  # a provider with a full buffer never awaits, and other agents need the loop
_LATE_CHUNKS = 256
_CHARS_PER_TOKEN = 4


class Attempt:
    """Ends with a `done`, an `error`, or neither when the stream was cut for a loop.

    `verdict` is called the moment that the stream monitor wants a stop, and says whether to obey.
    """

    _timer: asyncio.TimerHandle

    def __init__(
        self,
        request: Request,
        monitor: StreamMonitor,
        policy: Policy,
        health: Health,
        verdict: Callable[[Finding, "Attempt"], Decision],
    ) -> None:
        self.request = request
        self.monitor = monitor
        self._policy = policy
        self._health = health
        self._verdict = verdict
        self._now = asyncio.get_running_loop().time  # read for each chunk, where anyio's costs too much
        self._last_content = 0.0
        self._cut = False
        self._run_on_until: int | None = None
        self.done: Done | None = None
        self.error: ProviderError | None = None
        self.hint: Finding | None = None
        self.running_on: Finding | None = None
        """The stop that was put off, to see whether the text ends by itself."""
        self.late_chars = 0
        self.arrived = False
        """The whole reply has come, so a stop saves nothing."""

    async def run(self, provider: Provider, on_first_chunk: Callable[[], None]) -> None:
        try:
            await provider.prepare()
            self._last_content = self._now()
            with anyio.CancelScope() as scope:
                self._watch_clock(provider.stall_seconds, scope)
                try:
                    async with provider.stream(self.request) as chunks:
                        await self._read(chunks, scope, on_first_chunk)
                except BaseException as error:
                    self._fail(error)
                finally:
                    self._timer.cancel()
        except BaseException as error:
            self._fail(error)
        await anyio.lowlevel.checkpoint_if_cancelled()
        if not (self.done or self.error or self._cut):
            self.error = ProviderError("truncated", "the stream ended before the reply did")

    def usage(self, sent_tokens: int) -> Usage:
        """The provider's count, or else an estimate. A request that was refused is free."""
        if self.done and self.done.usage:
            return self.done.usage
        if not self.done and not self.monitor.chars:
            return Usage()
        return Usage(sent_tokens, -(-self.monitor.chars // _CHARS_PER_TOKEN), estimated=True)

    def _fail(self, error: BaseException) -> None:
        if is_interruption(error):
            raise error
        if self.done or self.error or self._cut:
            return  # trouble in closing the stream changes nothing
        if isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
            self._fail(error.exceptions[0])
        elif isinstance(error, ProviderError):
            self.error = error
        elif isinstance(error, ConnectionError | TimeoutError):
            self.error = ProviderError("connection", describe(error))
        else:
            self.error = ProviderError("unavailable", describe(error))

    def _watch_clock(self, stall_seconds: float, scope: anyio.CancelScope) -> None:
        now, stalls_at = self._now(), self._last_content + stall_seconds
        if now >= stalls_at:
            self._fail(ProviderError("stall", f"no content for {stall_seconds:g} seconds"))
            scope.cancel()
            return
        if now >= self.monitor.deadline:
            self.monitor.flush()
        # No nap is longer than a hold, so a hold that starts during one is not yet due at its end.
        wake_at = min(stalls_at, self.monitor.deadline, now + (self._policy.hold_seconds or stall_seconds))
        self._timer = asyncio.get_running_loop().call_at(wake_at, self._watch_clock, stall_seconds, scope)

    async def _read(
        self, chunks: AsyncIterator[Chunk], scope: anyio.CancelScope, on_first_chunk: Callable[[], None]
    ) -> None:
        count = 0
        async for chunk in chunks:
            if isinstance(chunk, Done):
                self._finish(chunk)
                return
            self._last_content = self._now()
            if not count:
                on_first_chunk()
            if chunk.text:
                self._take(chunk)
            if self._cut:
                # In a cancelled scope, only what has already arrived can still be read.
                scope.cancel()
                await self._drain(chunks)
                return
            if self._policy.observe_only and self.monitor.chars > self._policy.max_reply_chars:
                raise ProviderError("context_overflow", "the reply grew past max_reply_chars")
            count += 1
            if not count % _CHUNKS_PER_YIELD:
                await anyio.lowlevel.checkpoint()

    async def _drain(self, chunks: AsyncIterator[Chunk]) -> None:
        for _ in range(_LATE_CHUNKS):
            chunk = await anext(chunks, None)
            if not isinstance(chunk, Delta):
                return
            self.late_chars += len(chunk.text)
            self.monitor.feed(chunk, self._last_content)

    def _take(self, delta: Delta) -> None:
        monitor = self.monitor
        finding = monitor.feed(delta, self._last_content)
        if finding and finding.severity == "hint":
            self.hint = finding
        elif finding:
            monitor.judging = False
            if self._verdict(finding, self).effect == "run_on":
                self.running_on, self._run_on_until = finding, monitor.chars + self._policy.run_on_chars
            else:
                self._cut = not self._policy.observe_only
        if self._health.fatal or (self._run_on_until is not None and monitor.chars > self._run_on_until):
            self._cut = True
            monitor.judging = monitor.releasing = False

    def _finish(self, done: Done) -> None:
        """Judge whatever the provider did not stream, so that nothing reaches history unseen."""
        self.arrived, message = True, _with_distinct_ids(done.message)
        whole = [Delta(message.reasoning, "reasoning"), Delta(message.text)]
        if not self.monitor.has_arguments:
            whole += (Delta(call.arguments, "arguments", at) for at, call in enumerate(message.tool_calls))
        for delta in whole:
            rest = delta.text[len(self.monitor.text(delta.channel, delta.index)) :]
            if rest and not self._cut:
                self._take(replace(delta, text=rest))
        if not self._cut:
            self.done = replace(done, message=message)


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
