"""Running tool calls, so that none runs twice by accident."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any, cast

import anyio
import anyio.lowlevel
import msgspec
from msgspec.structs import replace

from supervisor._agents import delegation
from supervisor._agents.asking import Permission
from supervisor._agents.call_records import (
    CallRecord,
    IntentRecord,
    StepRecord,
    answer_repeats,
    pack_results,
    unpack_results,
)
from supervisor._agents.completion import finish_task
from supervisor._agents.outcome import RunResult
from supervisor._agents.output_type import Answer
from supervisor._agents.spec import AgentSpec
from supervisor._agents.state import RunState
from supervisor._agents.steps import HISTORY
from supervisor._guard.intervention import Intervention
from supervisor._guard.ladder import strongest
from supervisor._secrets import HIDDEN
from supervisor._turn.clock import loop_time
from supervisor._turn.transcript import INTERRUPTED, STEERED
from supervisor.detect._types import Committed
from supervisor.errors import ConfigError, UsageError
from supervisor.events import ToolFinished, ToolServerRestarted
from supervisor.messages import Message, ToolCall, ToolResult
from supervisor.tools._results import failure, interrupted
from supervisor.tools._toolbox import Job

PARALLEL_CALLS = 32
_RESULTS = f"{HISTORY}results"

Slot = AbstractAsyncContextManager[object]
"""A place among the calls that may run at once."""


class Calls:
    """Each call is written to the journal before it starts. If no result follows, its outcome is unknown."""

    def __init__(self, run: RunState) -> None:
        self._run = run
        self._session = run.session
        self._toolbox = run.agent._toolbox
        self._in_flight: dict[str, Callable[[], object]] = {}
        """For each running call, the function that records its outcome as unknown."""
        self._redacted = [c for c in run.session.transcript.unanswered.values() if HIDDEN in c.arguments]
        """The calls that came back from the journal, which keeps no secret, and seem to have lost one."""

    async def run_batch(self) -> list[ToolResult]:
        """Settle the last reply's calls, and add their results to the history."""
        run, session = self._run, self._session
        if (recalled := run.steps.recall(_RESULTS)) and recalled[1].outcome:
            return unpack_results(recalled[1].outcome)
        calls = list(session.transcript.unanswered.values())
        if run.steps.replaying_history or not calls:
            return []
        answer_repeats(run, calls)
        open_calls = [call for call in calls if session.intents.result(call) is None]
        claims = [c for c in open_calls if run.agent._finishes_by_tool and c.name == finish_task.name]
        strike = None
        try:
            await self._settle_all([call for call in open_calls if call not in claims])
            for call in claims:  # last, so that the checks see what the others did
                strike = await self._claim(call) or strike
        finally:
            # Even when cancelled: a model that is not told of a finished call would make it again.
            if not run.life.resumable:
                results = await self.close_batch()
                if run.steps.enabled:
                    run.steps.record(_RESULTS, pack_results(results))
        if claims:
            with run.control.halting():
                run.completion.enforce(strike)
        await anyio.lowlevel.checkpoint_if_cancelled()
        return [] if run.life.resumable else results

    async def close_batch(self) -> list[ToolResult]:
        """Give each of the last reply's calls the result that is known of it."""
        intents, calls = self._session.intents, self._session.transcript.unanswered.values()
        for call in calls:
            if call.id in intents.known and intents.result(call) is None:
                self._in_flight.pop(call.id, None)
                self._unknown(call, IntentRecord(self._run, call))
        results = [intents.result(call) or ToolResult(call, INTERRUPTED, is_error=True) for call in calls]
        await self._session.answer(results)
        return results

    def give_up(self, *call_ids: str) -> None:
        """Settle calls in flight, by default all, as unknown. A run that will be resumed does so then."""
        for call_id in call_ids or tuple(self._in_flight):
            if (settle := self._in_flight.pop(call_id, None)) and not self._run.life.resumable:
                settle()

    async def run_from_code(self, tool: str, arguments: dict[str, Any]) -> ToolResult:
        try:
            call = ToolCall(secrets.token_hex(5)[:9], tool, msgspec.json.encode(arguments).decode())
        except (TypeError, ValueError, msgspec.EncodeError) as error:
            raise ConfigError(f"the arguments of {tool!r} must be JSON values: {error}") from None
        run, session, message = self._run, self._session, Message("assistant", (call,))
        record = StepRecord(run, call, arguments)
        if recalled := record.recalled():
            await anyio.lowlevel.checkpoint()
            return recalled

        intervention = None
        if (result := await self._take_up(call, record)) is None:
            finding = strongest(await session.check(message))
            await run.control.ready()
            if finding:
                finding = replace(finding, call_ids=(call.id,))
                intervention = session.decide(finding)
            if intervention and intervention.effect == "block":
                record.finish(result := session.block(intervention, [call])[0])
            else:
                result = await self._start(call, record, nullcontext())
        with run.control.halting(), session.recorder.together():
            await session.observe(Committed(message, session.clock()), session.results_seen([result]))
            session.enforce(intervention)
        await session.recorder.commit()
        return result

    async def _settle_all(self, calls: list[ToolCall]) -> None:
        if len(calls) == 1:  # Most turns, which need no tasks.
            await self._settle(calls[0], nullcontext())
            return
        slots = anyio.Semaphore(PARALLEL_CALLS, fast_acquire=True)
        async with anyio.create_task_group() as tasks:
            for call in calls:
                # A child takes no slot, since it may wait for a person. `max_children` bounds children.
                tasks.start_soon(self._settle, call, nullcontext() if self._toolbox.job(call) else slots)

    async def _settle(self, call: ToolCall, slot: Slot) -> None:
        record = IntentRecord(self._run, call)
        with self._run.control.busy():
            if not (record.began and await self._take_up(call, record)):
                await self._start(call, record, slot)

    async def _take_up(self, call: ToolCall, record: CallRecord) -> ToolResult | None:
        """Settle a call that began before a resume. Return None if it should just be run."""
        if record.child and (job := self._toolbox.job(call)):
            with self._in_progress(call, record):
                started = loop_time()
                self._run.called.add(record.child)
                child = await self._run.driver.reattach(record.child, cast(AgentSpec, job.agent))
                return self._finish(await self._wait_for(child, call, job), record, started)
        if record.began and not self._toolbox.is_idempotent(call.name):
            return self._unknown(call, record)
        return None

    async def _start(self, call: ToolCall, record: CallRecord, slot: Slot) -> ToolResult:
        """A call that waits for a person holds no slot, so the others go on."""
        intact = not any(call is each for each in self._redacted)
        with Permission(self._run, call, record.name) as permission:
            if (refusal := await permission.wait(record.is_superseded, intact=intact)) is None:
                async with slot:
                    await self._run.control.ready()
                    await permission.writable()
                    if not record.is_superseded():
                        return await self._execute(call, record, permission)
            await permission.writable()
            result = replace(refusal or ToolResult(call, STEERED, is_error=True, blocked=True), call=call)
            record.finish(result)
            if not result.blocked:
                self._report(result, 0.0)
            return result

    async def _execute(self, call: ToolCall, record: CallRecord, permission: Permission) -> ToolResult:
        if job := self._toolbox.job(call):
            return await self._delegate(call, job, record, permission)
        control = self._run.control
        record.begin()
        for each in () if self._toolbox.is_idempotent(call.name) else self._run.lineage:
            each.has_acted = True
        control.count_calls(1)
        try:
            with self._in_progress(call, record):
                await permission.spend()
                await self._session.recorder.commit()
                started = loop_time()
                return self._finish(await self._toolbox.run(call, self._restarted), record, started)
        finally:
            control.count_calls(-1)

    async def _delegate(
        self, call: ToolCall, job: Job, record: CallRecord, permission: Permission
    ) -> ToolResult:
        """The child's first write holds the record of it, so a resume finds both or neither."""
        run, started = self._run, loop_time()
        await run.session.recorder.released()
        with self._in_progress(call, record):
            try:
                delegation.check_limits(run, by_model=record.by_model)
                child = run.driver.launch_child(cast(AgentSpec, job.agent), job.task)
            except (ConfigError, UsageError) as error:
                text = f"The agent {job.agent.name!r} was not started: {error}."
                return self._finish(failure(call, text, job.limit), record, started)
            for each in run.lineage if record.by_model else ():
                each.session.budget.count_delegation()
                each.session.recorder.touch()
            run.called.add(child.id)
            record.begin(child.id)
            permission.close()
            child.session.recorder.seal()
            return self._finish(await self._wait_for(child, call, job), record, started)

    async def _wait_for(self, child: RunState, call: ToolCall, job: Job) -> ToolResult:
        control = self._run.control
        try:
            with control.blocked(on_person=False):
                result = await child.control.result()
                if result.status == "suspended":  # This run is about to be, too.
                    await anyio.sleep_forever()
        except BaseException:
            if not (control.life.stopping or child.life.over):  # Otherwise the run stops all of its children.
                child.control.interrupt(RunResult("cancelled", None, reason="cancelled"))
            raise
        return delegation.as_result(call, job.agent.name, result, job.limit)

    @contextmanager
    def _in_progress(self, call: ToolCall, record: CallRecord) -> Iterator[None]:
        self._in_flight[call.id] = partial(self._unknown, call, record)
        try:
            yield
        finally:
            self.give_up(call.id)

    def _finish(self, result: ToolResult, record: CallRecord, started: float) -> ToolResult:
        result = replace(result, text=self._session.reporter.secrets.hide_pieces(result.text))
        if self._in_flight.pop(result.call.id, None):
            record.finish(result)
            self._report(result, loop_time() - started)
        return result

    def _unknown(self, call: ToolCall, record: CallRecord) -> ToolResult:
        record.finish(result := interrupted(call))
        self._report(result, 0.0, unknown=True)
        return result

    async def _claim(self, call: ToolCall) -> Intervention | None:
        run, strike = self._run, None
        await run.control.ready()
        started = loop_time()
        result = ToolResult(call, "") if run.agent._output_type else await self._toolbox.run(call)
        if not result.is_error:
            completion = run.completion
            answer = completion.read_call(call) if run.agent._output_type else completion.read(result.value)
            if unmet := await completion.review(answer):
                result, strike = completion.refuse(call, unmet)
            else:
                completion.accept(cast(Answer, answer))
                result = ToolResult(call, "The task is complete.")
        self._session.intents.put(call, result)
        self._report(result, loop_time() - started)
        return strike

    def _restarted(self, server: str, detail: str) -> None:
        self._session.reporter.emit(ToolServerRestarted, server=server, detail=detail)

    def _report(self, result: ToolResult, seconds: float, *, unknown: bool = False) -> None:
        self._session.reporter.emit(
            ToolFinished,
            tool=result.call.name,
            call_id=result.call.id,
            is_error=result.is_error,
            seconds=round(seconds, 3),
            outcome_unknown=unknown,
        )
