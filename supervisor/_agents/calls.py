"""Running tool calls, so that none runs twice by accident."""

import secrets
from collections.abc import Callable
from functools import partial
from typing import Any

import anyio
import anyio.lowlevel
import msgspec
from msgspec.structs import replace

from supervisor._agents.completion import finish_task
from supervisor._agents.prompts import sorted_json
from supervisor._agents.state import RunState
from supervisor._agents.steps import HISTORY
from supervisor._agents.values import pack, try_to_pack, unpack
from supervisor._guard.intervention import Intervention
from supervisor._guard.ladder import strongest
from supervisor._journal.records import Packed
from supervisor._turn.clock import loop_time
from supervisor._turn.transcript import INTERRUPTED, STEERED
from supervisor.detect import call_signature
from supervisor.detect._types import Committed
from supervisor.errors import ConfigError
from supervisor.events import ToolFinished
from supervisor.messages import Message, ToolCall, ToolResult

PARALLEL_CALLS = 32
_UNKNOWN = (
    "The call was interrupted, so its outcome is unknown: it may have taken effect. Check before a retry."
)
_RESULTS = f"{HISTORY}results"


class Calls:
    """Each call is written to the journal before it starts. If no result follows, its outcome is unknown."""

    def __init__(self, run: RunState) -> None:
        self._run = run
        self._session = run.session
        self._toolbox = run.agent._toolbox
        self._in_flight: dict[str, Callable[[], object]] = {}
        """For each running call, the function that records its outcome as unknown."""

    async def run_batch(self) -> list[ToolResult]:
        """Settle the last reply's calls, and add their results to the history."""
        run, session = self._run, self._session
        if (recalled := run.steps.recall(_RESULTS)) and recalled[1].outcome:
            return _unpack_results(recalled[1].outcome)
        calls = list(session.transcript.unanswered.values())
        if run.steps.replaying_history or not calls:
            return []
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
                    run.steps.record(_RESULTS, _pack_results(results))
        if strike:
            with run.control.halting():
                session.enforce(strike)
        await anyio.lowlevel.checkpoint_if_cancelled()
        return [] if run.life.resumable else results

    async def close_batch(self) -> list[ToolResult]:
        """Give each of the last reply's calls the result that is known of it."""
        intents, calls = self._session.intents, self._session.transcript.unanswered.values()
        for call in calls:
            if call.id in intents.known and intents.result(call) is None:
                self._in_flight.pop(call.id, None)
                self._unknown(call, partial(intents.put, call))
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
        in_order = sorted_json(arguments)
        key = f"call {call_signature(replace(call, arguments=in_order.decode()) if in_order else call)}"
        number, step = run.steps.recall(key) or (None, None)
        if step and step.outcome:
            return _unpack_results(step.outcome)[0]

        def record(result: ToolResult | None) -> None:
            nonlocal number
            if run.steps.enabled:
                number = run.steps.record(key, _pack_results([result]) if result else None, number)

        intervention = None
        if step and not self._toolbox.is_idempotent(tool):
            result = self._unknown(call, record)
        else:
            finding = strongest(await session.check(message))
            await run.control.ready()
            if finding:
                finding = replace(finding, call_ids=(call.id,))
                intervention = session.decide(finding)
            if intervention and intervention.effect == "block":
                record(result := session.block(intervention, [call])[0])
            else:
                result = await self._execute(call, record)
        with run.control.halting(), session.recorder.together():
            await session.observe(Committed(message, session.clock()), session.results_seen([result]))
            session.enforce(intervention)
        await session.recorder.commit()
        return result

    async def _settle_all(self, calls: list[ToolCall]) -> None:
        if len(calls) == 1:  # Most turns, which need no tasks.
            await self._settle(calls[0])
            return
        limiter = anyio.Semaphore(PARALLEL_CALLS, fast_acquire=True)

        async def settle(call: ToolCall) -> None:
            async with limiter:
                await self._settle(call)

        async with anyio.create_task_group() as tasks:
            for call in calls:
                tasks.start_soon(settle, call)

    async def _settle(self, call: ToolCall) -> None:
        intents = self._session.intents
        began = call.id in intents.known
        if began and not self._toolbox.is_idempotent(call.name):
            self._unknown(call, partial(intents.put, call))
            return
        await self._run.control.ready()
        if self._run.mailbox.steered and not began:
            intents.put(call, ToolResult(call, STEERED, is_error=True, blocked=True))
        else:
            await self._execute(call, partial(intents.put, call))

    async def _execute(self, call: ToolCall, record: Callable[[ToolResult | None], None]) -> ToolResult:
        record(None)
        self._in_flight[call.id] = partial(self._unknown, call, record)
        self._run.control.count_calls(1)
        try:
            await self._session.recorder.commit()
            started = loop_time()
            result = await self._toolbox.run(call)
        except BaseException:
            self.give_up(call.id)
            raise
        finally:
            self._run.control.count_calls(-1)
        result = replace(result, text=self._session.reporter.secrets.hide_pieces(result.text))
        if self._in_flight.pop(call.id, None):
            record(result)
            self._report(result, loop_time() - started)
        return result

    def _unknown(self, call: ToolCall, record: Callable[[ToolResult], None]) -> ToolResult:
        record(result := ToolResult(call, _UNKNOWN, is_error=True))
        self._report(result, 0.0, unknown=True)
        return result

    async def _claim(self, call: ToolCall) -> Intervention | None:
        run, strike = self._run, None
        await run.control.ready()
        started = loop_time()
        result = await self._toolbox.run(call)
        if not result.is_error:
            if unmet := await run.completion.review(result.value):
                result, strike = run.completion.refuse(call, unmet)
            else:
                run.completion.accept(result.value)
                result = ToolResult(call, "The task is complete.")
        self._session.intents.put(call, result)
        self._report(result, loop_time() - started)
        return strike

    def _report(self, result: ToolResult, seconds: float, *, unknown: bool = False) -> None:
        self._session.reporter.emit(
            ToolFinished,
            tool=result.call.name,
            call_id=result.call.id,
            is_error=result.is_error,
            seconds=round(seconds, 3),
            outcome_unknown=unknown,
        )


def _pack_results(results: list[ToolResult]) -> Packed:
    return pack([(replace(r, value=None), r.value if try_to_pack(r.value) else None) for r in results])


def _unpack_results(packed: Packed) -> list[ToolResult]:
    return [replace(result, value=value) for result, value in unpack(packed)]
