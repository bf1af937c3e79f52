"""What an agent can do, and the built-in agent."""

import math
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any, TypeVar, overload

import anyio
import anyio.lowlevel
import msgspec
from msgspec.structs import replace

from supervisor._protocol.ladder import strongest
from supervisor._runtime.agent import Agent
from supervisor._runtime.mailbox import Letter
from supervisor._runtime.prompts import as_prompt
from supervisor._runtime.turn import Reply, SupervisedTurn
from supervisor.detect._types import Committed, Reported
from supervisor.errors import ConfigError, Halted, UsageError
from supervisor.events import ProgressReported, RunWaiting, ToolFinished
from supervisor.messages import Message, ToolCall, ToolResult

if TYPE_CHECKING:
    from supervisor._runtime.run import Run

T = TypeVar("T")

PARALLEL_CALLS = 32
_INTERRUPTED = "The call was interrupted. It may have taken effect in part."


class Context:
    """An agent's handle on its run. All that goes through it is supervised.

    A halt cancels the agent, so `except Exception` cannot swallow it.
    """

    def __init__(self, run: "Run", opening: Letter | None) -> None:
        self._run = run
        self._session = run._session
        self._toolbox = run._agent._toolbox
        self._opening = opening
        self._received: Letter | None = opening
        self._reply: Reply | None = None
        self._lock = anyio.Lock(fast_acquire=True)
        self._answering = anyio.Lock(fast_acquire=True)
        self._scopes: set[anyio.CancelScope] = set()
        self.task: Any = opening.body if opening else None
        """What the run was launched with, or the message that reopened it."""

    @property
    def run(self) -> "Run":
        return self._run

    @property
    def parent(self) -> "Run | None":
        return self._run._parent

    async def generate(self, prompt: Any = None, *, background: bool = False) -> Message:
        """Add `prompt` to the history, and return the model's committed reply.

        The first call takes the task as its prompt if given none. Mark a prompt that no person is behind,
        such as a timer's, as `background`. Raises `ProvidersUnavailable` when no provider can answer.
        """
        if not self._session.settings.chain:
            raise UsageError(f"agent {self._run.agent!r} has no provider to generate with; give it one")
        async with self._supervised(), self._lock:
            opening, self._opening = self._opening, None
            if prompt is not None:
                relayed = self._received if self._received and self._received.body is prompt else None
                opening, self._received = relayed or Letter(prompt, "code"), None
            if opening:
                await self._prompt(replace(opening, source="background") if background else opening)
            self._reply = await SupervisedTurn(self._session, self._toolbox.schemas, self._run._release).run()
            return self._reply.message

    async def call_tools(self) -> list[ToolResult]:
        """Run the last reply's calls in parallel, and add their results to the history."""
        async with self._supervised(), self._lock:
            if self._reply is None or not self._session.transcript.unanswered:
                return []
            reply, self._reply = self._reply, replace(self._reply, message=Message("assistant"))
            results = dict(reply.blocked)
            limiter = anyio.Semaphore(PARALLEL_CALLS, fast_acquire=True)

            async def run(call: ToolCall) -> None:
                async with limiter:
                    results[call.id] = await self._execute(call)

            calls = reply.message.tool_calls
            try:
                async with anyio.create_task_group() as tasks:
                    for call in calls:
                        if call.id not in reply.blocked:
                            tasks.start_soon(run, call)
            finally:
                # Even when cancelled: a model that is not told of a finished call would make it again.
                ordered = [results.get(c.id) or ToolResult(c, _INTERRUPTED, is_error=True) for c in calls]
                await self._session.answer(ordered)
            await anyio.lowlevel.checkpoint_if_cancelled()
            return ordered

    async def call(self, tool: str, /, **arguments: Any) -> ToolResult:
        """Call one of the agent's tools from code. The monitors see it, and the model does not."""
        try:
            call = ToolCall(secrets.token_hex(5)[:9], tool, msgspec.json.encode(arguments).decode())
        except (TypeError, ValueError, msgspec.EncodeError) as error:
            raise ConfigError(f"the arguments of {tool!r} must be JSON values: {error}") from None
        session, message = self._session, Message("assistant", (call,))
        async with self._supervised():
            finding = strongest(await session.check(message))
            session.ensure_running()
            intervention = finding and session.decide(
                replace(finding, call_ids=(call.id,)), session.ladder.rung
            )
            if intervention and intervention.decision.effect == "block":
                result = session.block(intervention, [call])[call.id]
            else:
                result = await self._execute(call)
            await session.observe(Committed(message, session.clock()), session.results_seen([result]))
            if intervention:
                session.steer(intervention)
                session.climb(intervention)
            return result

    async def answer(self, prompt: Any = None, *, background: bool = False) -> Message:
        """Generate, and run the tools that are called, until a reply calls none."""
        async with self._answering:
            reply = await self.generate(prompt, background=background)
            while reply.tool_calls:
                await self.call_tools()
                reply = await self.generate()
            return reply

    async def send(self, to: "Run", message: Any) -> None:
        """Put any value in another run's mailbox. It never counts as a person's message."""
        await to._post(Letter(message, "code"))

    @overload
    async def receive(self, kind: type[T], *, timeout: float | None = None) -> T: ...
    @overload
    async def receive(self, kind: Any = object, *, timeout: float | None = None) -> Any: ...
    async def receive(self, kind: Any = object, *, timeout: float | None = None) -> Any:
        """Wait for the next message that is a `kind`; others stay in the mailbox.

        Raises `TimeoutError` after `timeout` seconds, and `EOFError` once the run's `finish` was called.
        """
        try:
            isinstance(None, kind)
        except TypeError:
            raise ConfigError(f"receive takes a class or a union of classes, not {kind!r}") from None
        self._received = await self._next_letter(kind, timeout)
        if self._received.source == "person":
            self._session.renew_turns()
        return self._received.body

    async def launch(self, agent: Agent, task: Any = None) -> "Run":
        """Start a child. It inherits this run's policy unless it has its own, and ends when this run does."""
        await anyio.lowlevel.checkpoint_if_cancelled()
        return self._run._supervisor._launch(agent, task, self._run)

    async def report_progress(self, text: str = "") -> None:
        """Tell the monitors that the work has really moved on. This clears the run's strikes."""
        async with self._supervised():
            self._session.reporter.emit(ProgressReported, text=str(text))
            await self._session.observe(Reported(str(text), self._session.clock()))

    @asynccontextmanager
    async def _supervised(self) -> AsyncIterator[None]:
        await anyio.lowlevel.checkpoint_if_cancelled()
        if self._run._context is not self:
            raise UsageError("this context's run has ended")
        # The agent may call from a task of its own making, which the run's scope does not reach.
        self._scopes.add(scope := anyio.CancelScope())
        try:
            with scope:
                self._session.ensure_running()
                yield
        except Halted:
            self._run._scope.cancel()
            await anyio.lowlevel.checkpoint()
            raise
        finally:
            self._scopes.discard(scope)
        if scope.cancelled_caught:
            raise UsageError("this context's run has ended")

    def _close(self) -> None:
        for scope in self._scopes:
            scope.cancel()

    async def _prompt(self, letter: Letter) -> None:
        message, history = as_prompt(letter.body), self._session.transcript.messages
        after_results = letter.source == "code" and bool(history) and history[-1].role == "tool"
        seen = self._session.hear(message, letter.source, after_results=after_results)
        self._session.add_prompt(message)
        await self._session.observe(seen)

    async def _next_letter(self, kind: Any, timeout: float | None) -> Letter:
        run, mailbox = self._run, self._run._mailbox
        await anyio.lowlevel.checkpoint()
        with anyio.fail_after(math.inf if timeout is None else timeout):
            try:
                while (letter := mailbox.take(kind)) is None:
                    if mailbox.closed:
                        raise EOFError("the run was told to finish")
                    if not run._waiting:
                        run._waiting = True
                        self._session.reporter.emit(RunWaiting, waiting_for="message")
                    await mailbox.changed.wait()
            finally:
                run._waiting = False
        return letter

    async def _execute(self, call: ToolCall) -> ToolResult:
        started = anyio.current_time()
        result = await self._toolbox.run(call)
        seconds = round(anyio.current_time() - started, 3)
        self._session.reporter.emit(
            ToolFinished, tool=call.name, call_id=call.id, is_error=result.is_error, seconds=seconds
        )
        return result


async def tool_loop(ctx: Context) -> str | None:
    """The built-in agent. Messages that come while it works join the history between its steps."""
    mailbox, interactive = ctx._run._mailbox, ctx._run._agent.interactive
    output = None
    if ctx.task is not None:
        output = await _work(ctx)
    while mailbox.letters or (interactive and not mailbox.closed):
        try:
            await ctx._prompt(await ctx._next_letter(object, None))
        except EOFError:
            break
        output = await _work(ctx)
    return output


async def _work(ctx: Context) -> str:
    while (reply := await ctx.generate()).tool_calls:
        await ctx.call_tools()
        while letter := ctx._run._mailbox.take():
            await ctx._prompt(letter)
    return reply.text
