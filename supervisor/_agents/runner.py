"""The life of a launched agent: its starts, pauses, restarts and end."""

import asyncio
import inspect
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import anyio
import anyio.lowlevel
from msgspec.structs import replace

from supervisor._agents import delivery, shutdown, snapshot
from supervisor._agents.agent import Agent
from supervisor._agents.completion import Completion
from supervisor._agents.context import Context
from supervisor._agents.control import Control
from supervisor._agents.gate import Gate
from supervisor._agents.mailbox import Envelope, Mailbox
from supervisor._agents.outcome import RunResult, RunStatus, as_text, completed, crashed, cut_short
from supervisor._agents.run import Run
from supervisor._agents.steps import Steps
from supervisor._agents.tool_loop import tool_loop
from supervisor._agents.values import try_to_pack, unpack
from supervisor._events import items
from supervisor._events.feed import Signal
from supervisor._journal.records import OUTPUT, TASK, Packed, Stage
from supervisor._turn.interruption import is_interruption
from supervisor._turn.session import Session
from supervisor._turn.settings import Settings
from supervisor._turn.snapshot import Queued
from supervisor.errors import ConfigError, JournalError, UsageError
from supervisor.events import (
    Event,
    RunFinished,
    RunRestarted,
    RunStarted,
    RunSuspended,
)
from supervisor.messages import Message

if TYPE_CHECKING:
    from supervisor._agents.runtime import Runtime


class Runner:
    """Runs one agent in a task of its own, which can be left behind if it ignores its cancellation."""

    def __init__(
        self, runtime: "Runtime", agent: Agent, session: Session, settings: Settings, parent: "Runner | None"
    ) -> None:
        self.runtime, self.agent, self.session, self.settings, self.parent = (
            runtime,
            agent,
            session,
            settings,
            parent,
        )
        self.id = session.reporter.run
        self.handle = Run(self)
        self.children: dict[str, Runner] = {}
        self.orphans: dict[str, str] = {}
        """The agents' names of unfinished children from before a resume, until each is launched again."""
        self.mailbox = Mailbox(session.recorder)
        self.items = items.item_feed()
        self.gate: Gate = Gate(parent.gate if parent else None)
        self.control = Control(self)
        self.steps = Steps(session.recorder, custom=agent.main is not None)
        self.completion = Completion(session, agent._checklist)
        self.task: Envelope | None = None
        self.stage: Stage = "idle"
        self.output: str | None = None
        """The built-in loop's last accepted answer."""
        self.finish: str | None = None
        self.finishing = False
        """The host has said that no more messages will come."""
        self.queued: Queued | None = None
        """What it was submitted with, until it first starts."""
        self.scheduled: bool = parent is not None and parent.scheduled
        """Temporal will start it again if this process loses it, so a lost journal is no failure."""
        self.restarts: tuple[float, ...] = ()
        self.context: Context | None = None
        self._opened = False
        """Whether the task had been put to the model when the agent last ended."""
        self.waiting = self.left_waiting = False
        """The second says that it was waiting when it was loaded."""
        self.ending = False
        self.outcome: RunResult | None = None
        """Is set once the agent and its children have stopped, and becomes `result` once it is durable."""
        self.result: RunResult | None = None
        self.changed = Signal()
        self._interrupt: RunResult | None = None
        """Why the agent is being cancelled."""
        self._scope = self._work = anyio.CancelScope()
        self._task: asyncio.Task[None] | None = None
        session.parent = parent.session if parent else None
        session.recorder.parent = parent.session.recorder if parent else None
        session.recorder.snapshot = lambda: snapshot.snapshot_run(self)
        session.recorder.on_failure = self._journal_failed

    @property
    def status(self) -> RunStatus:
        if self.result:
            return self.result.status
        if self.gate.paused:
            return "paused"
        return "waiting" if self.waiting and not self.mailbox.letters else "running"

    @property
    def resumable(self) -> bool:
        """Whether it is being stopped in order to go on later, so that its open calls must stay open."""
        return self._interrupt is not None and self._interrupt.status == "suspended"

    # Starting

    def begin(self, task: Any) -> None:
        """Start for the first time. Raises `ConfigError` if the agent cannot take that task."""
        agent, parent = self.agent, self.parent
        if agent.main is None and task is None and not agent.interactive:
            raise ConfigError(f"agent {agent.name!r} needs a task, or interactive=True to wait for one")
        letter = (
            None if task is None else delivery.addressed(self, Envelope(task, "code" if parent else "person"))
        )
        if agent.instructions:
            self.session.transcript.add(Message("system", agent.instructions))
        if letter:
            self.assign(letter)
        self.queued = None
        preset = self.settings.policy.preset
        self._start(RunStarted, provider=agent.provider, preset=preset, parent=parent and parent.id)

    def go_on(self) -> None:
        """Start from what the journal had."""
        if self.queued:
            self.begin(self.queued.task and unpack(self.queued.task.body))
        else:
            self._start(RunRestarted, reason="resumed")

    def _start(self, opening: type[Event], **fields: Any) -> None:
        self.session.open(self.runtime.task_group(), self.settings)
        self.outcome = self.result = self._interrupt = None
        self.items.ended = self.session.reporter.feed.ended = self.gate.shut = self.ending = False
        self.mailbox.closed = self.finishing
        self._scope = anyio.CancelScope()
        self.runtime.active[self.id] = self
        self.runtime.started.notify()
        if self.parent:
            self.parent.children[self.id] = self
        self.session.reporter.emit(opening, **fields)
        self._task = task = asyncio.create_task(self._main(), name=f"agent {self.agent.name}")
        task.add_done_callback(lambda _: self.abandon() if task is self._task else None)

    def assign(self, task: Envelope) -> None:
        """Give the agent the message that it starts from."""
        if self.agent.main is None or task.steering:
            self.mailbox.put(task)
        else:
            self.steps.clear(opened=False)
        if not task.steering:
            self.task = task
            if self.session.recorder.active:
                self.session.recorder.put("value", TASK, task.stored())

    def reopen(self, letter: Envelope | None) -> None:
        if self.parent and (self.parent.ending or self.parent.result):
            raise UsageError(f"run {self.id} cannot be reopened, because its parent has ended")
        self.runtime.task_group()
        if self.queued:
            self.go_on()
            if letter:
                self.mailbox.put(letter)
            return
        self.session.reopen()
        self.finishing, self.restarts, self.gate.paused = False, (), None
        if self._task:  # Only a run that was read from the journal has its steps at hand.
            self.steps.clear(opened=self._opened)
        if letter:
            self.assign(replace(letter, steering=letter.steering or self.agent.main is None))
        self._start(RunRestarted, reason="reopened")

    # Claims to be done

    async def conclude_if_mentioned(self) -> None:
        if self.session.budget.concluded(self.session.loopy_value):
            self._work.cancel()
            await anyio.lowlevel.checkpoint_if_cancelled()

    async def passes(self, answer: str) -> bool:
        """Check an answer against the world, and send the agent back if that fails."""
        if not (unmet := await self.completion.review(answer)):
            return True
        self.stage = "working"
        self.steps.clear(opened=self.context is not None and self.context._opening is None)
        with self.control.halting():
            await self.completion.send_back(unmet)
            self.session.ensure_running(new_turn=True)
        await self.control.ready()
        return False

    def accept(self, answer: str) -> None:
        self.stage, self.output = "idle", answer
        self.session.recorder.put("value", OUTPUT, Packed(answer))

    # Running

    async def _main(self) -> None:
        delay: float | None = 0.0
        result, raised = RunResult("cancelled", None), None
        while delay is not None:
            try:
                with self._scope:
                    await (anyio.sleep(delay) if delay else anyio.lowlevel.checkpoint_if_cancelled())
                    result = completed(await self._live(), None if self.agent.main else self.finish)
            except BaseException as error:
                result = crashed(error)
                if is_interruption(error):
                    self.interrupt(shutdown.verdict(self.runtime))
                    raised = error
            if self._task is not asyncio.current_task():
                break
            result, delay = self._after_life(result)
            with suppress(asyncio.CancelledError):  # asyncio's own cancellation passes through a shield
                await shutdown.stop_children(self, result)
            self.gate.shut = self.runtime.closing
            if self._task is asyncio.current_task() and delay is None:
                await self._end(result)
        if raised:
            raise raised

    async def _live(self) -> Any:
        """One start of the agent, until its output has passed the checklist."""
        ctx = self.context = Context(self)
        self.control.keep_time()
        await self.runtime.prepare(self.agent)
        await self.completion.begin()
        await self.session.replay_evidence()
        while True:
            await self.control.ready()
            with anyio.CancelScope() as self._work:
                work = (self.agent.main or tool_loop)(ctx)
                if not inspect.isawaitable(work):
                    raise ConfigError("main: expected an async function that takes a Context")
                output = await work
            await anyio.lowlevel.checkpoint_if_cancelled()
            if self.agent.main is None and self.stage == "idle":
                return self.output
            if self._work.cancel_called:
                replies = (m for m in reversed(self.session.transcript.messages) if m.role == "assistant")
                output = next((reply.text for reply in replies), None)
            if await self.passes(as_text(output) or ""):
                return output

    def _after_life(self, result: RunResult) -> tuple[RunResult, float | None]:
        """Return how the agent has ended, and the delay before its restart, if there is to be one."""
        self._close_context()
        self.gate.shut = True
        self.control.keep_time()
        if self._interrupt:
            result = self._interrupt
        elif halt := self.session.halt_error:
            result = RunResult("halted", None, reason=halt.reason, detail=str(halt))
        elif self.runtime.closing and self.agent.main and self.runtime.journal:
            result = shutdown.verdict(self.runtime)  # it may have ended only because another run has
        restarts = self.agent._restarts
        # With a journal, a shutdown finds it in its backoff, and suspends it.
        over = (self.runtime.closing and not self.runtime.journal) or (
            self.finishing and result.status == "completed"
        )
        if restarts.follow(result.status) and not over:
            if admitted := restarts.admit(self.restarts, self.session.clock()):
                self.restarts, delay = admitted
                self._interrupt, self._scope = None, anyio.CancelScope()
                self.steps.clear(opened=self._opened and result.status == "failed")
                if result.status == "completed":
                    self.session.budget.forget_mentions()
                    if self.task and not self.agent.main:
                        self.mailbox.put(replace(self.task, source="background"))
                emit = self.session.reporter.emit
                emit(RunRestarted, reason=result.status, detail=result.detail, seconds=delay)
                return result, delay
            why = f"it reached its limit of {restarts.limit} on restarts in {restarts.seconds:g} seconds"
            detail = f"{why}, and then {f'failed: {result.detail}' if result.detail else 'ended again'}"
            result = RunResult("failed", None, reason="restart_limit", detail=detail, error=result.error)
        self.ending = True
        self.mailbox.close()
        return result, None

    def _close_context(self) -> None:
        ctx, self.context = self.context, None
        self._opened = self.steps.saved.opened or (ctx is not None and ctx._opening is None)
        if ctx:
            ctx._close()

    # Ending

    def interrupt(self, result: RunResult) -> None:
        """Cancel the agent, so that it ends with this result. Only a failure gives way to a later one."""
        if not (self.ending or self.result) and (not self._interrupt or self._interrupt.status == "failed"):
            self._interrupt, self.gate.shut = result, True
            self._scope.cancel()

    def abandon(self) -> None:
        """End the run without waiting for its task."""
        if self.outcome is None and self._task:
            for child in tuple(self.children.values()):
                child.abandon()
            self.interrupt(shutdown.verdict(self.runtime))
            result = self._interrupt or shutdown.verdict(self.runtime)
            if self.context:
                self._close_context()
            self.ending, self.outcome = True, result
            self.mailbox.close()
            self.control.keep_time()
            shutdown.leave_behind(self._task)
            self._task = asyncio.create_task(self._end(result))

    def _journal_failed(self) -> None:
        self.session.reporter.rewind()
        self.interrupt(RunResult("suspended", None))

    async def _end(self, result: RunResult) -> None:
        session, recorder = self.session, self.session.recorder
        self.outcome = result = replace(result, usage=session.totals.usage, cost=session.totals.cost)
        self.changed.notify()
        if not recorder.error:
            # In one write with the end, or a crash would resume it with no memory of its calls.
            if not cut_short(result):
                self.steps.clear(opened=self._opened)
            if result.status == "completed" and recorder.active:
                recorder.put("value", OUTPUT, try_to_pack(result.output) or Packed(as_text(result.output)))
            self._report(result)
            with anyio.CancelScope(shield=True), suppress(JournalError, asyncio.CancelledError):
                await recorder.commit()
        if error := recorder.error:
            result = RunResult(
                "failed", None, session.totals.usage, "journal_failed", str(error), error, session.totals.cost
            )
            self._report(RunResult("suspended", None) if self.scheduled else result)
        self.result, self.ending = result, False
        session.close()
        self.runtime.retire(self)
        self.changed.notify()
        if self.parent:
            self.parent.child_ended(self, result)
        if not self._reopen_for_unread(result):
            session.reporter.feed.end()
            self.items.end()

    def _reopen_for_unread(self, result: RunResult) -> bool:
        """A person's message that came just before a halt reopens the run, as it would have just after."""
        if self.agent.main or self.runtime.closing or (self.parent and self.parent.gate.shut):
            return False
        if unread := self.mailbox.take(
            lambda each: delivery.reopens(self, each, result.status, result.reason)
        ):
            finishing = self.finishing
            self.reopen(unread)
            self.finishing = self.mailbox.closed = finishing
        return unread is not None

    def child_ended(self, child: "Runner", result: RunResult) -> None:
        self.children.pop(child.id, None)
        if result.reason == "journal_failed":
            self.session.recorder.fail(JournalError(result.detail))
        elif result.reason in ("restart_limit", "child_failed") and self.context:
            detail = f"its child {child.agent.name!r} ({child.id}) failed: {result.detail}"
            self.interrupt(
                RunResult("failed", None, reason="child_failed", detail=detail, error=result.error)
            )

    def _report(self, result: RunResult) -> None:
        if result.status == "suspended":
            self.session.reporter.emit(RunSuspended)
        else:
            self.session.reporter.emit(
                RunFinished,
                status=result.status,
                output=as_text(result.output),
                reason=result.reason,
                detail=result.detail,
                usage=result.usage,
                cost=result.cost,
            )
