"""Supervision of a loop that the caller keeps."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Generic, Self, TypeVar, cast, overload

import anyio
import anyio.lowlevel
from msgspec.structs import replace

from supervisor._agents.agent import check_options
from supervisor._agents.handle import Handle
from supervisor._agents.outcome import RunResult, halted, report_end
from supervisor._agents.own_history import OwnHistory
from supervisor._agents.runtime import Runtime
from supervisor._events import items
from supervisor._events.feed import Buffer, Signal
from supervisor._journal.records import State
from supervisor._journal.store import Head
from supervisor._turn import snapshot
from supervisor._turn.output import Sink
from supervisor._turn.requests import TranscriptRequests
from supervisor._turn.settings import Settings
from supervisor._turn.turn import SupervisedTurn
from supervisor._wire.dicts import dump_reply, load_messages, load_schemas
from supervisor.errors import ConfigError, JournalError, UsageError
from supervisor.events import RunRestarted, RunStarted
from supervisor.messages import Item, Message, Retraction, Text, ToolSchema

M = TypeVar("M")
Schemas = Sequence[ToolSchema | Mapping[str, Any]]


class Conversation(Handle):
    """Supervises the turns of your own loop, which keeps the history and runs the tools.

    `Supervisor.conversation` makes one.
    """

    def __init__(self, runtime: Runtime, name: str, saved: snapshot.Saved | None = None) -> None:
        super().__init__(session := runtime.session(name, name))
        self._runtime = runtime
        self._turn: Turn[Any] | None = None
        self._output: str | None = None
        self._result: RunResult | None = None
        """How it ended, or None while it is open."""
        session.recorder.snapshot = self._snapshot
        session.recorder.on_failure = session.reporter.rewind
        if saved:
            snapshot.restore(session, saved)
        self._history = OwnHistory(session, [entry for _, entry in saved.mirror] if saved else ())

    @overload
    def turn(
        self,
        messages: Sequence[Message],
        *,
        tools: Schemas | None = None,
        options: Mapping[str, Any] | None = None,
        background: bool = False,
    ) -> "Turn[Message]": ...
    @overload
    def turn(
        self,
        messages: Sequence[Any],
        *,
        tools: Schemas | None = None,
        options: Mapping[str, Any] | None = None,
        background: bool = False,
    ) -> "Turn[dict[str, Any]]": ...
    def turn(
        self,
        messages: Sequence[Any],
        *,
        tools: Schemas | None = None,
        options: Mapping[str, Any] | None = None,
        background: bool = False,
    ) -> "Turn[Any]":
        """Supervise the reply to `messages`, which is the whole history and is never modified.

        Mark a turn that no person is behind, such as a timer's, as `background`.
        """
        loaded = load_messages(messages)
        if all(message.role == "assistant" and not message.parts for message in loaded):
            raise ConfigError("messages: every message is empty")
        as_dict = not all(isinstance(message, Message) for message in messages)
        requests = TranscriptRequests(self._session, load_schemas(tools or ()), check_options(options))
        return Turn(self, loaded, requests, background, as_dict)

    def _snapshot(self) -> tuple[Head, State]:
        if result := self._result:
            return snapshot.snapshot(self._session, result.status, (result.reason, result.detail))
        return snapshot.snapshot(self._session, "running", (None, None))

    def _begin(self, settings: Settings) -> None:
        session, reporter = self._session, self._session.reporter
        session.open(self._runtime.task_group(), settings)
        self._first_seq, self._result = reporter.seq, None
        reporter.feed.ended = False
        if reporter.seq:
            reporter.feed.forget()
            reporter.emit(RunRestarted, reason="reopened")
        else:
            reporter.emit(RunStarted, provider=session.totals.provider, preset=settings.policy.preset)

    async def _end(self, result: RunResult) -> None:
        """Stop the turn and close with `result`, or as halted if it is. Only the first call closes it."""
        try:
            if self._turn:
                await self._turn._stop(
                    UsageError(f"conversation {self.id!r} was closed before the turn ended")
                )
        finally:  # asyncio's own cancellation passes through a shield
            if self._result is None:
                await self._close(result)

    async def _close(self, result: RunResult) -> None:
        session = self._session
        if halt := session.halt_error:
            result = halted(halt)
        self._result = replace(result, output=self._output, usage=self.usage, cost=self.cost)
        session.close()
        report_end(session.reporter, self._result)
        try:
            # A journal's failure was raised by a turn, or has lost nothing.
            with anyio.CancelScope(shield=True), suppress(JournalError):
                await session.recorder.commit()
        finally:
            session.reporter.feed.end()


class Turn(Generic[M]):
    """One supervised turn: an async context manager, and an async iterator of its live items.

    Iterating raises `Halted` or `ProvidersUnavailable` if no reply can be had. Leaving early cancels the
    request and keeps the conversation.
    """

    def __init__(
        self,
        conversation: Conversation,
        messages: list[Message],
        requests: TranscriptRequests,
        background: bool,
        as_dict: bool,
    ) -> None:
        self._conversation = conversation
        self._messages = messages
        self._requests = requests
        self._background = background
        self._as_dict = as_dict
        # Its size is bounded by the policy's limit on a reply and on attempts.
        self._buffer: Buffer[Item | Message] = Buffer(sys.maxsize, items.merge)
        self._changed = Signal()
        self._scope = anyio.CancelScope()
        self._text_read: list[str] = []
        self._reply: Message | None = None
        self._error: BaseException | None = None
        self._entered = self._ended = self._reader_waiting = False
        self.finish: str | None = None
        """Why the reply ended, such as `stop` or `length`. It is None until the reply is committed."""

    @property
    def message(self) -> M:
        """The committed reply: a `Message` if the history held only those, and otherwise a dict.

        After leaving early, it holds just the text that had been read, and no tool call.
        """
        if self._error:
            raise self._error
        if not self._ended:
            raise UsageError("the turn is not over; read it to its end, or await turn.result()")
        reply = self._reply or Message("assistant", "".join(self._text_read))
        return cast(M, dump_reply(reply) if self._as_dict else reply)

    async def result(self) -> M:
        """Skip the live items, and return the committed reply."""
        async for _ in self:
            pass
        return self.message

    async def __aenter__(self) -> Self:
        conversation = self._conversation
        await anyio.lowlevel.checkpoint_if_cancelled()
        if conversation._turn and conversation._turn._scope.cancel_called:
            await conversation._turn._stop()  # its own wait was cancelled
        if conversation._result:
            raise UsageError(f"conversation {conversation.id!r} is closed")
        if self._entered or conversation._turn is not None:
            raise UsageError("a turn is entered once, and only after the one before it was left")
        conversation._runtime.task_group().start_soon(self._produce, name=f"turn of {conversation.id}")
        self._entered, conversation._turn = True, self
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stop()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Item:
        if not self._entered:
            raise UsageError("enter a turn with `async with` before reading it")
        await anyio.lowlevel.checkpoint_if_cancelled()
        while not self._buffer.items:
            if self._ended:
                if self._error:
                    raise self._error
                raise StopAsyncIteration
            if not self._reader_waiting:
                self._reader_waiting = True
                self._changed.notify()
            await self._changed.wait()
        item = cast(Item, self._buffer.items.popleft())
        if isinstance(item, Text):
            self._text_read.append(item.text)
        elif isinstance(item, Retraction):
            read = "".join(self._text_read)
            self._text_read = [read[: max(len(read) - item.chars, 0)]]
        return item

    async def _stop(self, error: BaseException | None = None) -> None:
        if not self._ended and not self._scope.cancel_called:
            self._error = error
        self._scope.cancel()
        with anyio.CancelScope(shield=True):
            while not self._ended:
                await self._changed.wait()
        if self._reply is None:
            self._buffer.items.clear()
        if self._conversation._turn is self:
            self._conversation._turn = None

    async def _produce(self) -> None:
        conversation = self._conversation
        session = conversation._session
        session.budget.tick(True)
        try:
            with self._scope:
                with session.recorder.together():
                    interrupted = await conversation._history.follow(self._messages, self._background)
                requests, router = self._requests, self._requests.router()
                sink = Sink(self._release, self._delivered)
                reply = await SupervisedTurn(session, requests, router, sink, may_repeat=interrupted).run()
                self._reply, self.finish = reply.done.message, reply.done.finish
                conversation._history.replied(self._reply)
                conversation._output = self._reply.text
                await session.recorder.commit()
        except Exception as error:
            self._error = error
        finally:
            session.budget.tick(False)
            session.rest()
            self._ended = True
            self._changed.notify()

    def _release(self, item: Item | Message) -> None:
        if not isinstance(item, Message):
            self._buffer.put(item)
            self._reader_waiting = False
            self._changed.notify()

    async def _delivered(self) -> None:
        """Wait until the consumer asks for more than there is: a reply that no one read was never given."""
        while not self._reader_waiting:
            await self._changed.wait()
