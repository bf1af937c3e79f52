"""A scripted provider, for tests of agents and of the supervisor."""

import itertools
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Sequence
from contextlib import aclosing, asynccontextmanager
from typing import Any

import anyio
import msgspec
from msgspec import Struct

from supervisor.errors import ConfigError, ProviderError
from supervisor.messages import Message, Part, Reasoning, Text, ToolCall, Usage
from supervisor.providers import Chunk, Delta, Done, Provider, Request

__all__ = ["Reply", "Scripted", "call"]


class Reply(Struct, frozen=True):
    """One scripted reply. It streams `reasoning`, `text` and `calls`, and then `forever` without end.

    After `fail_at` chunks it raises `error`, or goes silent if that is None. An `error` alone fails at once.
    """

    text: str = ""
    calls: Sequence[ToolCall] = ()
    reasoning: str = ""
    forever: str = ""
    finish: str | None = None
    usage: Usage | None = None
    error: Exception | None = None
    fail_at: int | None = None


Step = str | ToolCall | Reply | Exception


def call(name: str, /, **arguments: Any) -> ToolCall:
    """A tool call for a script. It gets a new id each time that it is played."""
    return ToolCall("", name, msgspec.json.encode(arguments).decode())


class Scripted(Provider):
    """Plays one step of `script` for each request, and repeats the last step from then on.

    A step is text, a `call(...)`, a `Reply`, an error to raise, or a function from the `Request` to one
    of those. `requests` holds what was asked. Other keywords are those of `Provider`.
    """

    def __init__(
        self,
        script: Sequence[Step | Callable[[Request], Step]],
        *,
        chunk_chars: int = 4,
        chunk_seconds: float = 0.0,
        **settings: Any,
    ) -> None:
        super().__init__(**settings)
        if not isinstance(script, list | tuple) or not script:
            raise ConfigError("script: expected a list with at least one step")
        if chunk_chars < 1:
            raise ConfigError(f"chunk_chars: expected 1 or more, got {chunk_chars!r}")
        self._script = tuple(script)
        self._chunk_chars = chunk_chars
        self._chunk_seconds = chunk_seconds
        self.requests: list[Request] = []

    @asynccontextmanager
    async def stream(self, request: Request) -> AsyncIterator[AsyncIterator[Chunk]]:
        step = self._script[min(len(self.requests), len(self._script) - 1)]
        self.requests.append(request)
        reply = _as_reply(step(request) if callable(step) else step)
        async with aclosing(self._play(reply, len(self.requests))) as chunks:
            yield chunks

    async def _play(self, reply: Reply, number: int) -> AsyncGenerator[Chunk, None]:
        calls = [
            msgspec.structs.replace(made, id=made.id or f"call_{number}_{at}")
            for at, made in enumerate(reply.calls)
        ]
        failing = reply.error is not None or reply.fail_at is not None
        for delta in itertools.islice(self._deltas(reply), (reply.fail_at or 0) if failing else None):
            await anyio.sleep(self._chunk_seconds)
            yield delta
        if reply.error is not None:
            raise reply.error
        if failing:
            await anyio.sleep_forever()
        parts: list[Part] = [Reasoning(reply.reasoning)] if reply.reasoning else []
        parts += [Text(reply.text)] if reply.text else []
        finish = reply.finish or ("tool_calls" if calls else "stop")
        yield Done(Message("assistant", (*parts, *calls)), finish, reply.usage)

    def _deltas(self, reply: Reply) -> Iterator[Delta]:
        whole = itertools.chain(
            [Delta(reply.reasoning, "reasoning"), Delta(reply.text)],
            (Delta(made.arguments, "arguments", at) for at, made in enumerate(reply.calls)),
            itertools.repeat(Delta(reply.forever)) if reply.forever else (),
        )
        for delta in whole:
            for at in range(0, len(delta.text), self._chunk_chars):
                yield Delta(delta.text[at : at + self._chunk_chars], delta.channel, delta.index)


def _as_reply(step: object) -> Reply:
    match step:
        case Reply():
            return step
        case str():
            return Reply(step)
        case ToolCall():
            return Reply(calls=[step])
        case Exception():
            return Reply(error=step)
    raise ProviderError("unavailable", f"a script's step cannot be a {type(step).__name__}")
