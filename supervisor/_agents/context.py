"""The `Context` through which an agent generates, calls tools, sends messages and launches children."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from typing import Any, TypeVar, overload

import anyio
import anyio.lowlevel
from msgspec.structs import replace

from supervisor._agents import delegation, delivery
from supervisor._agents.agent_loop import AgentLoop
from supervisor._agents.mailbox import Envelope
from supervisor._agents.outcome import OutputT
from supervisor._agents.prompts import prompt_digest, value_digest
from supervisor._agents.run import Run, handle_of
from supervisor._agents.runtime import Runtime
from supervisor._agents.spec import AgentSpec
from supervisor._agents.state import RunState
from supervisor._agents.steps import HISTORY, LAUNCH
from supervisor._agents.values import pack, unpack
from supervisor._journal.records import Packed
from supervisor.detect._types import Reported
from supervisor.errors import ConfigError, ProvidersUnavailable, UsageError
from supervisor.events import ProgressReported
from supervisor.messages import Message, ToolResult

T = TypeVar("T")

_REPLY = f"{HISTORY}reply"


class Context:
    """An agent's handle on its run. All that goes through it is supervised.

    A halt cancels the agent, so `except Exception` cannot swallow it. In a resumed run, what had been done
    through it since the last `checkpoint` is not done again: each such call returns what it returned then.
    """

    def __init__(self, runtime: Runtime, run: RunState, loop: AgentLoop) -> None:
        self._runtime = runtime
        self._state = run
        self._session = run.session
        self._steps = run.steps
        self._loop = loop
        self._task = run.task.opened() if run.task else None
        self._received = None if run.steps.prompted else self._task
        """The last message that the agent was given. Passed on as a prompt, it keeps its sender."""
        self._lock = anyio.Lock(fast_acquire=True)
        self._answering = anyio.Lock(fast_acquire=True)
        self.task: Any = self._task.body if self._task else None
        """What the run was launched with, or None."""

    @property
    def run(self) -> Run:
        """This agent's own run."""
        return handle_of(self._state)

    @property
    def parent(self) -> Run | None:
        """The run that launched this one, or None."""
        return handle_of(self._state.parent) if self._state.parent else None

    @property
    def saved(self) -> Any:
        """A copy of the last checkpoint, or None."""
        return unpack(self._steps.saved) if self._steps.saved else None

    @property
    def missing(self) -> tuple[str, ...]:
        """What the checklist found lacking when `main` last returned."""
        return self._state.completion.missing

    async def checkpoint(self, value: Any) -> None:
        """Save the agent's own state, to be found in `saved` after a restart."""
        async with self._supervised(gated=False):
            self._steps.checkpoint(pack(value, "the checkpoint"), list(self._state.children))
            await self._session.recorder.commit()

    async def generate(self, prompt: Any = None, *, background: bool = False) -> Message:
        """Add `prompt` to the history, and return the model's committed reply.

        The first call takes the task as its prompt if given none. Mark a prompt that no person is behind,
        such as a timer's, as `background`. Raises `ProvidersUnavailable` when no provider can answer.
        """
        if not self._session.settings.chain:
            raise UsageError(f"agent {self.run.agent!r} has no provider to generate with; give it one")
        async with self._lock, self._supervised():
            opening = None if self._steps.prompted else self._task
            self._steps.prompted = True
            if prompt is not None:
                relayed = self._received if self._received and self._received.body is prompt else None
                opening, self._received = relayed or Envelope(prompt, "code"), None
            digest = prompt_digest(opening.body) if opening else None
            if opening and not self._steps.recall(key := f"{HISTORY}{digest}"):
                self._steps.diverge()
                envelope = replace(opening, source="background") if background else opening
                with self._session.recorder.together():
                    self._steps.record(key, Packed(None))
                    await self._loop.add_prompt(envelope)
            if digest:
                self._steps.prompt_given(digest)
            if (recalled := self._steps.recall(_REPLY)) and recalled[1].outcome:
                reply: Message = unpack(recalled[1].outcome)
                return reply
            if outage := self._steps.recall_outage():
                raise outage
            self._steps.diverge()
            try:
                reply = await self._loop.take_turn()
            except ProvidersUnavailable as error:
                self._steps.record_outage(error)
                raise
            if self._steps.enabled:
                self._steps.record(_REPLY, pack(reply))
                await self._session.recorder.commit()
            return reply

    async def call_tools(self) -> list[ToolResult]:
        """Run the last reply's calls in parallel, and add their results to the history."""
        async with self._lock, self._supervised(busy=False):  # Each call counts for itself.
            return await self._loop.calls.run_batch()

    async def call(self, tool: str, /, **arguments: Any) -> ToolResult:
        """Call one of the agent's tools from code. The monitors see it, and the model does not."""
        async with self._supervised():
            result = await self._loop.calls.run_from_code(tool, arguments)
            await self._state.control.ready()
            return result

    async def answer(self, prompt: Any = None, *, background: bool = False) -> Message:
        """Generate, and run the tools that are called, until a reply calls none."""
        async with self._answering:
            reply = await self.generate(prompt, background=background)
            while reply.tool_calls:
                await self.call_tools()
                reply = await self.generate()
            return reply

    async def send(self, to: Run | str, message: Any) -> None:
        """Put a value in the mailbox of a run, or of the run with that id. It is never a person's message."""
        async with self._supervised():
            self._state.took_part_in_messages()
            sent = value_digest(message)
            key = f"send {to if isinstance(to, str) else to.id} {sent}"
            if not self._steps.recall(key):
                target = await self._runtime.find(to, self._state) if isinstance(to, str) else to._state
                target.took_part_in_messages()
                await delivery.relay(self._runtime, self._state, target, message, sent, key)
                await self._state.control.ready()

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
        self._state.took_part_in_messages()
        key = f"receive {kind}"
        if (recalled := self._steps.recall(key)) and (outcome := recalled[1].outcome):
            await anyio.lowlevel.checkpoint()
            if outcome.data is None:
                raise TimeoutError
            self._steps.message_received(is_new=False)
            source, body, name = outcome.data
            self._received = Envelope(Packed(body, name), source).opened(kind)
            return self._received.body
        try:
            envelope = await self._loop.receive(lambda each: each.can_be_received, kind, timeout)
        except TimeoutError:
            self._steps.record(key, Packed(None))
            raise
        self._received = envelope
        self._steps.message_received(is_new=True)
        if envelope.sent is not None:
            self._state.receipts.mark_read(envelope.sent)
        if self._steps.enabled:
            packed = envelope.stored().body
            self._steps.record(key, Packed([envelope.source, packed.data, packed.type]))
        if envelope.source == "person":
            self._session.renew_budget()
        elif envelope.source == "code" and (received := value_digest(envelope.body)):
            self._session.guard.ping_pong.received(received)
        return envelope.body

    async def launch(self, agent: AgentSpec[OutputT], task: Any = None) -> Run[OutputT]:
        """Start a child. It inherits this run's policy unless it has its own, and draws on this run's budget.

        It ends when this run does. In a resumed run, the same agent and task give back the same child. After
        a restart they do so if it had completed, and had called a tool that is not idempotent.
        Raises `UsageError` past the policy's limits on children, or if handing the task down is a loop.
        """
        async with self._supervised():
            driver, digest = self._state.driver, value_digest(task)
            key = f"{LAUNCH}{getattr(agent, 'name', '')} {digest}"
            job = f"completed {key}" if digest and not getattr(agent, "interactive", False) else None
            if job and (step := self._steps.recall_restarted(job)) and step.child and step.outcome:
                [output] = unpack(step.outcome) or [None]  # A large one may be forgotten.
                return handle_of(await driver.completed_child(step.child, agent, output))
            if (recalled := self._steps.recall(key)) and recalled[1].outcome:
                child = await driver.reattach(recalled[1].outcome.data, agent)
                child.job = job
                return handle_of(child)
            if isinstance(agent, AgentSpec):
                await self._refuse_a_loop(agent, task)
            await self._session.recorder.released()
            delegation.check_limits(self._state)
            child = driver.launch_child(agent, task)
            child.job = job
            self._steps.record(key, Packed(child.id))
            child.session.recorder.seal()
            await self._session.recorder.commit()
            return handle_of(child)

    async def report_progress(self, text: str = "") -> None:
        """Tell the monitors that the work has really moved on. This clears the run's strikes."""
        async with self._supervised():
            if not self._steps.recall(key := f"progress {self._steps.enabled and value_digest(str(text))}"):
                self._steps.record(key, Packed(None))
                self._session.reporter.emit(ProgressReported, text=str(text))
                await self._session.observe(Reported(str(text), self._session.clock()))

    async def _refuse_a_loop(self, agent: AgentSpec, task: Any) -> None:
        if (finding := delegation.circular(self._state, agent.name, task)) is None:
            return
        with self._state.control.halting():
            self._session.enforce(self._session.decide(finding, accomplished=True))
        if not self._session.policy.observe_only:
            await self._state.control.ready()
            raise UsageError(f"{agent.name!r} was not launched, because that is a loop: {finding.evidence}")

    @asynccontextmanager
    async def _supervised(self, *, gated: bool = True, busy: bool = True) -> AsyncIterator[None]:
        await anyio.lowlevel.checkpoint_if_cancelled()
        if self._loop.closed:
            raise UsageError("this context's run has ended")
        # The agent may call from a task of its own making, which the run's scope does not reach.
        self._loop.scopes.add(scope := anyio.CancelScope())
        try:
            with self._state.control.busy() if busy else nullcontext(), scope:
                if gated:
                    await self._state.control.ready()
                yield
        finally:
            self._loop.scopes.discard(scope)
        if scope.cancelled_caught:
            raise UsageError("this context's run has ended")
