"""The supervised turn: history goes in, and one committed reply comes out."""

from collections.abc import Callable
from contextlib import AsyncExitStack
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from supervisor._guard import markers
from supervisor._guard.intervention import Intervention
from supervisor._guard.review import Review
from supervisor._guard.stream_monitor import StreamMonitor
from supervisor._turn import endings, savings_estimate
from supervisor._turn.attempt import Attempt, Cut, Failed, Finished
from supervisor._turn.clock import loop_time
from supervisor._turn.handover import Handover
from supervisor._turn.keeping import Kept, keep_for_good
from supervisor._turn.output import Output, Sink
from supervisor._turn.recovery import Recovery, Retry
from supervisor._turn.requests import RequestBuilder
from supervisor._turn.routing import Endpoint, Router
from supervisor._turn.session import Session
from supervisor._turn.structured import StructuredOutput
from supervisor._wire.finish import reports_loop
from supervisor._wire.types import Done, Request
from supervisor.detect._types import Committed
from supervisor.errors import Halted, ProviderError
from supervisor.events import TokensQuarantined, TurnAborted, TurnCommitted
from supervisor.messages import Message, Reasoning, Text, Usage
from supervisor.providers._price import cost_of


class Reply(Struct, frozen=True):
    """A committed reply. Its calls may run, except those that already have a result among the intents."""

    done: Done
    shortened: bool = False
    """Surplus copies of a call were taken out of it, or it ends before a loop."""


class _Attempted(NamedTuple):
    request: Request
    review: Review
    outcome: Finished | Cut


class _Spent(Struct):
    """What the attempts since the last commit have used."""

    began: float | None = None
    model: str | None = None
    usage: Usage = Usage()
    cost: float = 0.0


class SupervisedTurn:
    """Makes attempts until one passes the monitors. Raises `Halted` or `ProvidersUnavailable` otherwise.

    `may_repeat` says that the last reply was interrupted or rejected, so a repeat of it is no duplicate.
    `on_answer` is called when a provider is seen to have taken a request, perhaps more than once.
    `wants_json` says that a reply may be data, and `structured` is given if one that calls no tool must be.
    """

    def __init__(
        self,
        session: Session,
        requests: RequestBuilder,
        router: Router,
        sink: Sink,
        *,
        may_repeat: bool,
        on_answer: Callable[[], None] = lambda: None,
        wants_json: bool = False,
        structured: StructuredOutput | None = None,
    ) -> None:
        self._wants_json = wants_json
        self._structured = structured
        self._session = session
        self._requests = requests
        self._router = router
        self._sink = sink
        self._may_repeat = may_repeat
        self._on_answer = on_answer
        self._output = Output(sink)
        self._recovery = Recovery(session, router, self._output)
        self._spent = _Spent()

    async def run(self) -> Reply:
        session, router = self._session, self._router
        try:
            while True:
                started = loop_time()
                await self._requests.prepare()
                session.ensure_running(new_turn=True)
                router.extend_deadline(loop_time() - started)
                handover = Handover(session)
                async with AsyncExitStack() as slot:
                    with handover.unless_silent():
                        endpoint = await slot.enter_async_context(router.take(handover.rung))
                    if handover.gave_up:
                        continue
                    if error := await endpoint.spend.over_cap():
                        router.failed(endpoint, error, shared=False)
                    if error or handover.is_due or self._requests.is_overdue():
                        continue
                    attempted = await self._attempt(endpoint, handover)
                if attempted and (reply := await self._settle(endpoint, *attempted)):
                    return reply
        except Halted:
            self._output.retract()
            self._sink.release(markers.HALT)
            raise
        finally:
            self._output.retract()

    async def _attempt(self, endpoint: Endpoint, handover: Handover) -> _Attempted | None:
        """Return None if there is nothing to judge, because the provider failed or paused."""
        session, recovery = self._session, self._recovery
        retry = recovery.next_attempt(endpoint, has_tools=bool(self._requests.tools))
        if session.guard.state.ladder.owed:
            session.guard.fallback_was_asked()
        self._output.announce(endpoint.name)
        if session.totals.provider != endpoint.name:
            session.totals.provider = endpoint.name
            session.recorder.touch()
        try:
            request, tokens = await self._requests.build(endpoint, retry)
        except ProviderError as error:
            recovery.drop(retry)
            self._router.failed(endpoint, error, shared=False)
            return None
        if self._structured:
            request = self._structured.added_to(request, endpoint)

        review = Review(
            session.guard,
            session.settings.stream_policy(endpoint),
            session.transcript.messages,
            self._sink.release,
            position=session.settings.chain.index(endpoint),
            may_repeat=self._may_repeat,
            wants_json=self._wants_json,
        )
        self._output.begin(endpoint.name, review.monitor)
        with handover.unless_silent():
            outcome = await self._stream(endpoint, request, tokens, review, retry)
        if handover.gave_up:
            recovery.drop(retry)
            self._router.failed(endpoint, handover.error, shared=False)
            return None
        if (
            isinstance(outcome, Failed)
            and reports_loop(str(outcome.error))
            and not session.policy.observe_only
        ):
            outcome = Finished(Done(Message("assistant"), "repetition"))  # Ollama's 500 is no outage.
        if isinstance(outcome, Failed):
            self._failed(endpoint, retry, outcome.error, review)
            return None
        self._router.answered(endpoint)
        self._on_answer()
        recovery.answered(endpoint)
        if self._structured:
            self._structured.answered(endpoint)
        if isinstance(outcome, Finished) and not (self._requests.passes_on or review.is_suspect):
            if fault := endings.call_fault(outcome.done, outcome.began_call):
                self._failed(endpoint, retry, fault, review)
                return None
            if outcome.done.finish == endings.PAUSED and not outcome.done.message.tool_calls:
                recovery.after_pause(endpoint, outcome.done.message)
                return None
        return _Attempted(request, review, outcome)

    def _failed(self, endpoint: Endpoint, retry: Retry, error: ProviderError, review: Review) -> None:
        policy = self._session.policy
        too_long = self._session.window.weigh_failure(endpoint, error)
        self._recovery.drop(retry)
        asks_again = not (policy.observe_only and self._requests.passes_on)
        structured = self._structured
        if (
            (structured and structured.gives_up(endpoint, error, guessing=False))
            or self._recovery.mends(endpoint, retry, error, asks_again=asks_again)
            or (structured and structured.gives_up(endpoint, error, guessing=True))
        ):
            return
        ran_away = review.monitor.chars > policy.max_reply_chars
        if ran_away or not (too_long and self._requests.make_room(endpoint)):
            self._router.failed(endpoint, error, shared=True)

    async def _stream(
        self, endpoint: Endpoint, request: Request, tokens: int, review: Review, retry: Retry
    ) -> Finished | Cut | Failed:
        """Read the provider's reply, and charge for it even if this is cancelled."""
        session, spent, provider = self._session, self._spent, endpoint.provider

        def on_stop(intervention: Intervention) -> None:
            session.report(intervention, savings_estimate.of_cut(request, review.monitor.chars, provider))

        def on_first_chunk() -> None:
            self._router.answering()
            self._on_answer()
            if self._recovery.may_continue(endpoint):
                review.monitor.hold_early()

        model = request.options.get("model") or getattr(provider, "model", None)
        spent.model = model if isinstance(model, str) else None
        spent.began = loop_time() if spent.began is None else spent.began
        attempt = Attempt(review, session.policy, on_first_chunk, on_stop, retry.continuation)
        try:
            with session.attempting(attempt):
                outcome = await attempt.run(provider, request)
        finally:
            spent.usage += (usage := attempt.usage(tokens))
            spent.cost += (cost := cost_of(usage, provider.price))
            session.charge(usage=usage, cost=cost)
            endpoint.spend.add(cost, session.recorder)
        if usage.input_tokens and not (usage.estimated or retry.continuation):
            session.window.measured(endpoint, tokens, usage.input_tokens)
        return outcome

    async def _settle(
        self, endpoint: Endpoint, request: Request, review: Review, outcome: Finished | Cut
    ) -> Reply | None:
        """Judge an attempt, and then commit or drop it. Return None when there must be another."""
        session = self._session
        if isinstance(outcome, Finished):
            session.report(review.finish(outcome.done.message, loop_time()))
        done = outcome.done if isinstance(outcome, Finished) and not review.cut else None
        if done and not self._requests.goes_unchanged():
            done = endings.without_unsafe_calls(done)
        findings = await session.check(done.message) if done and not self._requests.is_completion else []
        if done and self._structured:
            findings = self._structured.standing(findings, done.message)
        may_be_empty = done is not None and self._requests.may_be_empty(done)
        session.report(review.judge(done, findings, may_be_empty))
        if review.looped:
            await session.looped()
        if session.guard.health.fatal:
            self._output.retract()
            session.ensure_running()

        if review.intervention and review.intervention.effect == "abort":
            late_chars = outcome.late_chars if isinstance(outcome, Cut) else 0
            if self._ends_before_loop(endpoint, review):
                return await self._end_early(endpoint, review.monitor, review.intervention, late_chars)
            kept = await self._recovery.after_loop(endpoint, request, review.monitor, review.intervention)
            self._abort(endpoint, review.monitor, review.intervention, late_chars, kept)
            return None
        assert done is not None, "a cut stream is always aborted"
        return await self._accept(endpoint, review, done, may_be_empty)

    def _ends_before_loop(self, endpoint: Endpoint, review: Review) -> bool:
        """The rest of a text is not asked for again. In a conversation, the ladder may still go further."""
        if self._requests.is_completion:
            return True
        only_aborts = review.intervention is not None and review.intervention.action == "abort"
        has_text = bool(review.monitor.text("text").strip())
        return endpoint.provider._completes and review.looped and only_aborts and has_text

    async def _end_early(
        self, endpoint: Endpoint, monitor: StreamMonitor, intervention: Intervention, late_chars: int
    ) -> Reply:
        """Commit what came before the loop as the whole reply."""
        session, sink, output = self._session, self._sink, self._output
        kept = keep_for_good(monitor, intervention.finding, 0 if output.can_retract else output.shown("text"))
        self._abort(endpoint, monitor, intervention, late_chars, kept)
        session.guard.take_note()
        # A consumer that cannot retract has its own count of what it sent, and takes the rest from the reply.
        if output.can_retract and (rest := kept.text[output.shown("text") :]):
            sink.release(Text(rest))
        if sink.delivered:
            await sink.delivered()
        parts = (Reasoning(kept.reasoning), Text(kept.text)) if kept.reasoning else (Text(kept.text),)
        done = Done(Message("assistant", parts), "repetition", self._spent.usage)
        with session.recorder.together():
            await self._commit(endpoint, done)
            sink.release(done.message)
        return Reply(done, shortened=True)

    def _abort(
        self,
        endpoint: Endpoint,
        monitor: StreamMonitor,
        intervention: Intervention,
        late_chars: int,
        kept: Kept | None,
    ) -> None:
        session, reporter, output = self._session, self._session.reporter, self._output
        name, kept_chars = reporter.intervention_id(intervention), kept.chars if kept else 0
        chars = session.quarantine.add(name, endpoint.name, monitor, intervention.finding.channel, kept_chars)
        retracted = output.retract_loop(kept) if kept else output.retract()
        counts = {"chars": chars, "late_chars": late_chars, "retracted_chars": retracted}
        reporter.emit_for(intervention, TokensQuarantined, **counts)
        reporter.emit_for(intervention, TurnAborted, provider=endpoint.name, kept_chars=kept_chars)
        session.escalate_or_halt(intervention)
        if not kept:
            output.mark(markers.after_loop)

    async def _accept(
        self, endpoint: Endpoint, review: Review, done: Done, may_be_empty: bool
    ) -> Reply | None:
        """Commit a reply that was not aborted. Return None if it is empty, or none of its calls may run."""
        session, sink, intervention = self._session, self._sink, review.intervention
        calls = done.message.tool_calls
        blocked = []
        shortened = False
        if intervention and intervention.effect == "block":
            shortened = sink.delivered is not None and intervention.blocks_only_copies
            whole_batch = (sink.delivered is not None and not shortened) or intervention.action == "halt"
            at_fault = intervention.finding.call_ids
            blocked = session.block(
                intervention, [call for call in calls if whole_batch or call.id in at_fault]
            )
            if shortened:
                done, blocked = endings.without_calls(done, at_fault), []
                session.guard.advise("steer", intervention.finding)
        all_blocked = bool(blocked) and len(blocked) == len(calls)
        empty = not (calls or done.message.text.strip() or may_be_empty or session.policy.observe_only)
        action = intervention.action if intervention else None

        if empty or (all_blocked and sink.delivered):
            # No one will be given this reply, so what it released must not stand either.
            if self._output.retract() and action:
                self._output.mark(markers.after_loop)
        else:
            review.monitor.release_rest()
            if intervention and action == "steer" and intervention.finding.kind == "duplicate_reply":
                sink.release(markers.REPEAT)
            if sink.delivered:
                await sink.delivered()

        usage = done.usage or self._spent.usage
        with session.recorder.together():
            session.steer(intervention)
            await self._commit(endpoint, done)
            if not empty:
                sink.release(done.message)
            if all_blocked:
                await session.answer(blocked)
            else:
                for result in blocked:
                    session.intents.put(result.call, result)
            session.escalate_or_halt(intervention)
        if action == "escalate":
            self._output.mark(markers.after_loop)
        if all_blocked or empty:
            return None
        self._output.release_marker(session.settings.chain[session.guard.rung].name)
        return Reply(replace(done, usage=usage), shortened)

    async def _commit(self, endpoint: Endpoint, done: Done) -> None:
        session, message, spent = self._session, done.message, self._spent
        session.transcript.add(message)
        position = session.transcript.position - 1
        self._output.commit()
        session.guard.count_turn()
        session.charge(turns=1)
        session.budget.replied(message.text)
        await session.observe(Committed(message, session.clock()))
        session.totals.add_turn(session.loopy_value)
        session.reporter.emit(
            TurnCommitted,
            turn=session.guard.state.turns - 1,
            provider=endpoint.name,
            text=message.text,
            tools=tuple(call.name for call in message.tool_calls),
            finish=done.finish,
            usage=spent.usage,
            loopy_value=session.loopy_value,
            loopy=session.guard.state.loopy,
            cost=spent.cost,
            model=spent.model,
            seconds=round(loop_time() - (spent.began or 0.0), 3),
            position=position,
        )
        self._spent = _Spent()
