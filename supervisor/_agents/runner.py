"""The task that takes a launched run through its life cycle."""

import asyncio
from contextlib import suppress
from functools import partial
from typing import Any

import anyio
import anyio.lowlevel
from msgspec.structs import replace

from supervisor._agents import asking, delegation, delivery, shutdown
from supervisor._agents.agent import stand_in
from supervisor._agents.agent_loop import AgentLoop
from supervisor._agents.context import Context
from supervisor._agents.lifecycle import Abandoned, Committed, Exited, Life, Phase, Trigger
from supervisor._agents.mailbox import Envelope
from supervisor._agents.outcome import RunResult, as_text, completed, crashed, cut_short, halted, report_end
from supervisor._agents.output_type import refuse_own_format
from supervisor._agents.queued import new_id
from supervisor._agents.run import Run
from supervisor._agents.runtime import Runtime
from supervisor._agents.spec import AgentSpec
from supervisor._agents.state import RunState
from supervisor._agents.values import try_to_pack
from supervisor._journal.records import OUTPUT, Packed
from supervisor._turn.interruption import is_interruption
from supervisor._turn.snapshot import claim
from supervisor.errors import ConfigError, JournalError, UsageError
from supervisor.events import Event, RunRestarted, RunStarted
from supervisor.messages import Message


class Runner:
    """Runs one agent in a task of its own, which can be left behind if it ignores its cancellation.

    It tells the life cycle what has happened, and does the work of the phase that follows.
    """

    def __init__(self, runtime: Runtime, run_id: str, agent: AgentSpec, parent: RunState | None) -> None:
        settings = runtime.settings(agent, parent)
        for endpoint in settings.chain if agent._output_type else ():
            refuse_own_format({**endpoint.provider.options, **agent.options}, f"provider {endpoint.name!r}")
        self.run = RunState(self, agent, runtime.session(run_id, agent.name), settings, parent)
        self.run.session.rules = (
            partial(asking.denied_again, self.run),
            partial(delegation.circular_calls, self.run),
        )
        self.handle = Run(runtime, self.run)
        self._runtime = runtime
        self._task: asyncio.Task[None] | None = None
        self._loop: AgentLoop | None = None

    # Starting

    @classmethod
    def launch(cls, runtime: Runtime, agent: AgentSpec, task: Any, parent: RunState | None) -> "Runner":
        """Start a new run. Raises `ConfigError` if the agent cannot run here, or cannot take that task."""
        runtime.task_group()
        runner = cls(runtime, new_id(), agent, parent)
        runner._begin(task)
        return runner

    @classmethod
    async def load(
        cls, runtime: Runtime, run_id: str, agent: AgentSpec, parent: RunState | None, ticket: float | None
    ) -> "Runner":
        """Claim a run in the journal, ready to be resumed, or to be reopened if it has a result."""
        assert runtime.journal is not None
        runner = cls(runtime, run_id, agent, parent)
        saved, sent = await runtime.journal.call(
            lambda store: (claim(store, run_id, ticket), store.records(run_id, "sent"))
        )
        if saved is None:
            raise JournalError(f"run {run_id} is no longer in the journal")
        runner.run.restore(saved, ticket)
        runner.run.receipts.restore(sent)
        return runner

    def resume(self) -> None:
        """Start from what the journal had."""
        if self.run.life.started:
            self._start(Trigger.START, RunRestarted, reason="resumed")
        else:
            self._begin(self.run.task.opened().body if self.run.task else None)

    def reopen(self, envelope: Envelope | None) -> None:
        """Start a run that has ended."""
        run = self.run
        if run.parent and run.parent.life.over:
            raise UsageError(f"run {run.id} cannot be reopened, because its parent has ended")
        self._runtime.task_group()
        if not run.life.started:
            self.resume()
            if envelope:
                run.mailbox.put(envelope)
            return
        run.session.reopen()
        if self._task:  # Only a run that was read from the journal has its steps at hand.
            run.steps.rewind()
        if envelope:
            run.assign(replace(envelope, steering=envelope.steering or run.agent.main is None))
        self._start(Trigger.REOPEN, RunRestarted, reason="reopened")

    def launch_child(self, agent: AgentSpec, task: Any) -> RunState:
        return Runner.launch(self._runtime, agent, task, self.run).run

    async def reattach(self, run_id: str, agent: AgentSpec | str) -> RunState:
        """Give a resumed parent its child back. With only the agent's name, the child can only be ended."""
        agent = stand_in(agent) if isinstance(agent, str) else agent
        child = await Runner.load(self._runtime, run_id, agent, self.run, ticket=None)
        if (result := child.run.life.result) is None:
            child.resume()
        elif result.reason == "parent_ended" and not self.run.life.stopping:
            child.reopen(None)
        else:
            await self._runtime.release(run_id)
            self._runtime.retire(child.run)
            self.run.child_ended(child.run, result)
        return child.run

    async def completed_child(self, run_id: str, agent: AgentSpec, output: Any) -> RunState:
        """Give a restarted parent back a child whose work is done. At the least it has its `output`."""
        if known := self._runtime.get(run_id):
            return known
        if self._runtime.journal:
            return await self.reattach(run_id, agent)
        child = Runner(self._runtime, run_id, agent, self.run).run
        child.control.life = Life(phase=Phase.ENDED, started=True, outcome=RunResult("completed", output))
        child.items.ended = child.session.reporter.feed.ended = True
        return child

    def _begin(self, task: Any) -> None:
        run, agent, parent = self.run, self.run.agent, self.run.parent
        if agent.main is None and task is None and not agent.interactive:
            raise ConfigError(f"agent {agent.name!r} needs a task, or interactive=True to wait for one")
        if task is not None:
            run.assign(delivery.addressed(run, Envelope(task, "code" if parent else "person")))
        asked = agent._output_type.instructions if agent._output_type and not agent.main else None
        if instructions := "\n\n".join(filter(None, (agent.instructions, asked))):
            run.session.transcript.add(Message("system", instructions))
        preset, parent_id = run.settings.policy.preset, parent.id if parent else None
        self._start(Trigger.START, RunStarted, provider=agent.provider, preset=preset, parent=parent_id)

    def _start(self, trigger: Trigger, opening: type[Event], **fields: Any) -> None:
        run = self.run
        # A parent that has exited starts a child only to end it, which must happen during a shutdown too.
        to_be_ended = run.parent is not None and run.parent.life.outcome is not None
        run.session.open(self._runtime.task_group(even_if_closing=to_be_ended), run.settings)
        run.control.apply(trigger)
        run.cancel_requested = False
        run.items.ended = run.session.reporter.feed.ended = False
        self._runtime.activate(run)
        if run.parent:
            run.parent.children[run.id] = run
            run.parent.orphans.pop(run.id, None)
        run.session.reporter.emit(opening, **fields)
        self._task = asyncio.create_task(self._main(), name=f"agent {run.agent.name}")
        self._task.add_done_callback(self._task_done)

    # Running

    async def _main(self) -> None:
        run, task, raised = self.run, self._task, None
        while self._task is task and run.life.phase is Phase.STARTING:
            result = RunResult("cancelled", None)
            try:
                with run.control.new_scope():
                    backoff = run.life.backoff
                    await (anyio.sleep(backoff) if backoff else anyio.lowlevel.checkpoint_if_cancelled())
                    result = await self._run_agent()
            except BaseException as error:
                result = crashed(error)
                if is_interruption(error):
                    run.control.interrupt(self._runtime.shutdown_result)
                    raised = error
            if self._task is task:
                await self._after_exit(result)
        if raised:
            raise raised

    async def _run_agent(self) -> RunResult:
        run, main = self.run, self.run.agent.main
        self._loop = loop = AgentLoop(run)
        bound_main = partial(main, Context(self._runtime, run, loop)) if main else None
        run.control.apply(Trigger.ENTER)
        await self._runtime.prepare(run.agent)
        output = await loop.run_until_accepted(bound_main)
        return completed(output, None if main or run.agent._output_type else run.completion.finish)

    async def _after_exit(self, result: RunResult) -> None:
        """Stop the children, and then end the run or leave it ready for its next start."""
        run, runtime, halt = self.run, self._runtime, self.run.session.halt_error
        self._close_loop()
        exited = Exited(
            result=result,
            now=run.session.clock(),
            custom=run.agent.main is not None,
            halt=halted(halt) if halt else None,
            shutdown=runtime.shutdown_result if runtime.closing else None,
        )
        run.control.apply(exited)
        outcome = run.life.outcome
        assert outcome is not None
        if run.life.phase is Phase.RESTARTING:
            self._prepare_restart(outcome)
        else:
            run.mailbox.changed.notify()
        had_children = bool(run.children)
        with suppress(asyncio.CancelledError):  # asyncio's own cancellation passes through a shield
            await shutdown.stop_children(runtime, run, outcome)
        if self._task is asyncio.current_task():
            if had_children and run.life.phase is Phase.RESTARTING:  # One may have completed meanwhile.
                (run.steps.clear if outcome.status == "completed" else run.steps.rewind)()
            run.control.apply(Trigger.CHILDREN_STOPPED)
            if run.life.phase is Phase.SAVING:
                await self._end()

    def _prepare_restart(self, outcome: RunResult) -> None:
        run = self.run
        run.approvals.close_those_of(run.id)
        if outcome.status != "completed":
            run.steps.rewind()
        else:
            run.steps.clear(repeat_task=True)
            run.session.budget.forget_mentions()
            if run.task and not run.agent.main:
                run.mailbox.put(replace(run.task, source="background"))
        emit = run.session.reporter.emit
        emit(RunRestarted, reason=outcome.status, detail=outcome.detail, seconds=run.life.backoff)

    def _close_loop(self) -> None:
        if self._loop:
            self._loop.close()
            self._loop = None

    # Ending

    def abandon(self) -> None:
        """End the run and its children without waiting for their tasks."""
        if self._task and self.run.control.apply(Abandoned(self._runtime.shutdown_result)):
            for child in tuple(self.run.children.values()):
                child.driver.abandon()
            self._close_loop()
            self.run.mailbox.changed.notify()
            shutdown.leave_behind(self._task)
            self._task = asyncio.create_task(self._end())

    def _task_done(self, task: asyncio.Task[None]) -> None:
        """A task that is cancelled before its first step never gets to end its run."""
        if task is self._task:
            self.abandon()

    async def _end(self) -> None:
        run, session, recorder = self.run, self.run.session, self.run.session.recorder
        assert run.life.outcome is not None
        result = replace(run.life.outcome, usage=session.totals.usage, cost=session.totals.cost)
        if not recorder.error:
            # In one write with the end, or a crash would resume it with no memory of its calls.
            if result.status == "completed":
                run.steps.clear()
            elif not cut_short(result):
                run.steps.rewind()
            if result.status != "suspended":
                run.approvals.close_those_of(run.id)
            if result.status == "completed" and recorder.active and not run.agent._output_type:
                recorder.put("value", OUTPUT, try_to_pack(result.output) or Packed(as_text(result.output)))
            report_end(session.reporter, result)
            with anyio.CancelScope(shield=True), suppress(JournalError, asyncio.CancelledError):
                await recorder.commit()
        if error := recorder.error:
            failure = RunResult("failed", None, reason="journal_failed", detail=str(error), error=error)
            result = replace(failure, usage=session.totals.usage, cost=session.totals.cost)
            report_end(session.reporter, RunResult("suspended", None) if run.scheduled else result)
        session.close()
        run.control.apply(Committed(result))
        self._runtime.retire(run)
        if run.parent:
            run.parent.child_ended(run, result)
        if not self._reopen_for_unread(result):
            session.reporter.feed.end()
            run.items.end()

    def _reopen_for_unread(self, result: RunResult) -> bool:
        """A person's message that came just before a halt reopens the run, as it would have just after.

        It does not undo a cancellation or a pause.
        """
        run, before = self.run, self.run.life
        stopping = run.cancel_requested or self._runtime.closing or (run.parent and run.parent.life.stopping)
        if run.agent.main or stopping:
            return False
        if unread := run.mailbox.take(lambda each: delivery.reopens(run, each, result.status, result.reason)):
            self.reopen(unread)
            if before.finishing:
                run.finish()
            if before.paused == "requested":
                self.handle.pause()
        return unread is not None
