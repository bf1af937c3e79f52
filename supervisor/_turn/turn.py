"""The supervised turn: history goes in, and one committed reply comes out."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from msgspec import Struct

from supervisor._guard import markers
from supervisor._guard.aborted import AbortedAttempt
from supervisor._guard.ladder import Decision, strongest
from supervisor._journal.records import Quarantined
from supervisor._turn import compaction, interventions, savings_estimate, spend_cap
from supervisor._turn.attempt import Attempt
from supervisor._turn.clock import loop_time
from supervisor._turn.interventions import NO_INTERVENTION, Intervention
from supervisor._turn.routing import Endpoint, Route
from supervisor._turn.session import QUARANTINE_CHARS, TREND_TURNS, Session
from supervisor._turn.stream_monitor import StreamMonitor
from supervisor._wire.types import Done, Request
from supervisor.detect._types import Committed, Finding
from supervisor.errors import Halted, ProviderError
from supervisor.events import Saving, TokensQuarantined, TurnAborted, TurnCommitted
from supervisor.messages import Item, Marker, Message, Retraction, ToolResult, ToolSchema, Usage

_PROVIDER_SIGNAL = Finding(
    "provider_signal", "the provider stopped the reply for repetition", monitor="stream"
)
_ATTEMPT_CHARS = 64_000
_OVERFLOWS = 6
"""How often one turn halves its history for a provider that refuses it as too long."""
_FINAL = ("refusal", "length")
"""An empty reply that ended so would only be empty again."""


class Reply(Struct, frozen=True):
    """A committed reply. Its calls may run, except those that already have a result among the intents."""

    message: Message
    finish: str


class SupervisedTurn:
    """Makes attempts until one passes the monitors. Raises `Halted` or `ProvidersUnavailable` otherwise.

    `release` gets the live items. A caller who runs tools itself passes `delivered`: the commit then
    waits until the consumer has taken every item, and no reply comes back with a blocked call in it.
    `may_repeat` says that the last reply was interrupted or rejected, so a repeat is no duplicate.
    `before` is awaited ahead of each attempt, and again if it is `overdue` after the wait for a provider.
    """

    def __init__(
        self,
        session: Session,
        tools: tuple[ToolSchema, ...],
        release: Callable[[Item | Message], None],
        *,
        options: Mapping[str, Any] | None = None,
        delivered: Callable[[], Awaitable[None]] | None = None,
        may_repeat: bool = False,
        before: Callable[[], Awaitable[None]] | None = None,
        overdue: Callable[[], bool] = bool,
    ) -> None:
        self._session, self._tools = session, tools
        self._release = release
        self._options = {**session.settings.options, **(options or {})}
        self._delivered, self._may_repeat = delivered, may_repeat
        self._before, self._overdue = before, overdue
        self._provisional: StreamMonitor | None = None
        """The attempt whose text is neither committed nor retracted."""
        self._plain: set[Endpoint] = set()
        """Providers that answered this turn's retry options with a 400."""
        self._route = Route(session.settings.chain, session.policy.outage_seconds, session.reporter)
        self._last: Endpoint | None = None
        self._position = 0
        self._usage, self._cost = Usage(), 0.0
        self._began: float | None = None
        self._model: str | None = None
        self._overflows = 0
        self._trip: AbortedAttempt | None = None
        """Why the last attempt was aborted."""
        self._verdict: Intervention | None = None
        self._marker: Callable[[str], Marker] | None = None
        """Is shown once it is known who takes over."""

    async def run(self) -> Reply:
        try:
            while True:
                if self._before:
                    with self._route.outage_clock_stopped():
                        await self._before()
                self._session.ensure_running(new_turn=True)
                await self._persist()
                rung = 0 if self._session.policy.observe_only else self._session.ladder.rung
                async with self._route.take(rung) as endpoint:
                    if error := await spend_cap.over_cap(self._session, endpoint):
                        self._route.failed(endpoint, error, shared=False)
                    if error or self._overdue():
                        continue
                    attempt = await self._attempt(endpoint)
                if attempt and not attempt.error and (reply := await self._settle(endpoint, attempt)):
                    return reply
        except Halted:
            self._release(markers.HALT)
            raise
        finally:
            self._retract()

    async def _attempt(self, endpoint: Endpoint) -> Attempt | None:
        session, policy = self._session, self._session.policy
        if self._marker is None and self._last not in (None, endpoint):
            self._marker = markers.after_fault
        if self._marker:
            self._release(self._marker(endpoint.name))
        self._marker, self._verdict, self._last = None, None, endpoint
        self._position = session.settings.chain.index(endpoint)
        session.provider = endpoint.name

        changed = {}
        if self._trip and endpoint.takes_retry_options and endpoint not in self._plain:
            changed = self._trip.sampling(endpoint.provider.retry_options)
        try:
            request, sent = self._request(endpoint, changed)
        except ProviderError as error:
            self._route.failed(endpoint, error, shared=False)
            return None
        model = request.options.get("model") or getattr(endpoint.provider, "model", None)
        self._model = model if isinstance(model, str) else None
        self._began = loop_time() if self._began is None else self._began
        await self._persist()  # a note or a compaction, if there was one
        monitor = self._provisional = StreamMonitor(
            session.settings.stream_policy(endpoint),
            session.health,
            self._release,
            prompt=session.prompt,
            replies=() if self._may_repeat else session.replies,
            loopy_value=session.loopy.value,
        )
        attempt = Attempt(request, monitor, policy, session.health, self._on_stream_stop)
        try:
            await attempt.run(endpoint.provider, lambda: self._route.answering(endpoint))
        finally:
            self._usage += (usage := attempt.usage(sent))
            self._cost += spend_cap.charge(session, endpoint, usage)
        if usage.input_tokens and not usage.estimated:
            session.window.measured(endpoint, sent, usage.input_tokens)

        if attempt.error is None:
            self._route.answered(endpoint)
            if self._trip and endpoint in self._plain:
                endpoint.takes_retry_options = False  # some models refuse a temperature or a penalty
        elif changed and attempt.error.kind == "bad_request":
            self._plain.add(endpoint)
        elif not self._made_room(endpoint, attempt):
            # A model that one agent chose for itself says nothing of the provider's own.
            self._route.failed(endpoint, attempt.error, shared="model" not in self._options)
        if attempt.error and self._retract():
            self._marker = markers.after_fault
        return attempt

    async def _persist(self) -> None:
        """What a provider is told has happened must not be undone by a crash."""
        await self._session.recorder.commit()

    def _request(self, endpoint: Endpoint, changed: Mapping[str, Any]) -> tuple[Request, int]:
        """The request, and an estimate of its tokens."""
        transcript, options = self._session.transcript, {**endpoint.provider.options, **self._options}
        transcript.make_ready()
        self._session.window.fit(endpoint, options, tool_tokens := compaction.schema_tokens(self._tools))
        request = Request(tuple(transcript.messages), self._tools, {**options, **changed})
        return request, transcript.tokens + tool_tokens

    def _made_room(self, endpoint: Endpoint, attempt: Attempt) -> bool:
        overflowed = attempt.error is not None and attempt.error.kind == "context_overflow"
        if not overflowed or attempt.monitor.chars > self._session.policy.max_reply_chars:
            return False
        self._overflows += 1
        return self._overflows <= _OVERFLOWS and self._session.window.shrink(endpoint)

    def _may_be_empty(self, done: Done) -> bool:
        return done.finish in _FINAL

    def _on_stream_stop(self, finding: Finding, attempt: Attempt) -> Decision:
        provider = self._session.settings.chain[self._position].provider
        saved = (
            None
            if attempt.arrived
            else savings_estimate.of_cut(attempt.request, attempt.monitor.chars, provider)
        )
        self._verdict = self._decide(finding, attempt.monitor, saved)
        return self._verdict.decision

    def _decide(self, finding: Finding, monitor: StreamMonitor, saved: Saving | None = None) -> Intervention:
        again = self._trip is not None and self._trip.same_structure(
            AbortedAttempt(finding, monitor.tail(AbortedAttempt.SAMPLE))
        )
        return interventions.decide(self._session, finding, self._position, same_structure=again, saved=saved)

    async def _settle(self, endpoint: Endpoint, attempt: Attempt) -> Reply | None:
        """Commit or drop an attempt. Return None when there must be another."""
        session = self._session
        intervention = await self._judge(attempt) or NO_INTERVENTION
        decision, finding = intervention.decision, intervention.finding
        found = (self._verdict or intervention).finding
        if found.severity != "hint" and (found.monitor == "stream" or found.channel):
            await session.looped()
        if session.health.fatal:
            self._retract()
            session.ensure_running()
        if decision.effect == "abort":
            self._abort(endpoint, attempt, intervention)
            return None

        assert attempt.done is not None, "a cut stream is always aborted"
        calls = attempt.done.message.tool_calls
        blocked: dict[str, ToolResult] = {}
        if decision.effect == "block":
            whole_batch = self._delivered is not None or decision.action == "halt"
            blocked = interventions.block(
                session, intervention, [c for c in calls if whole_batch or c.id in finding.call_ids]
            )
        all_blocked = bool(blocked) and len(blocked) == len(calls)
        struck = decision.action == "steer" and finding.severity == "warn"
        empty = not (calls or attempt.done.message.text.strip() or session.policy.observe_only)
        empty = empty and not self._may_be_empty(attempt.done)
        ask_again = all_blocked or empty

        if empty or (ask_again and self._delivered):
            # No one will be given this reply, so what it released must not stand either.
            if self._retract() and decision.action:
                self._marker = markers.after_loop
        else:
            attempt.monitor.release_rest()
            if struck and finding.kind == "duplicate_reply":
                self._release(markers.REPEAT)
            if self._delivered:
                await self._delivered()

        with session.recorder.together():
            interventions.steer(session, intervention)
            await self._commit(endpoint, attempt.done)
            if not empty:
                self._release(attempt.done.message)
            if all_blocked:
                await session.answer(list(blocked.values()))
            else:
                for result in blocked.values():
                    session.intents.put(result.call, result)
            interventions.climb(session, intervention)
        if decision.action == "escalate":
            self._marker = markers.after_loop
        if ask_again:
            return None
        if self._marker:
            self._release(self._marker(session.settings.chain[session.ladder.rung].name))
        return Reply(attempt.done.message, attempt.done.finish)

    async def _judge(self, attempt: Attempt) -> Intervention | None:
        session, done = self._session, attempt.done
        if attempt.running_on and (done is None or done.finish in ("length", "repetition")):
            return interventions.decide(session, attempt.running_on, self._position)
        if done is None:
            return self._verdict

        findings = await session.check(done.message, retry=self._trip is not None)
        if self._verdict and not attempt.running_on:
            return None  # observing, and this attempt has had its report
        if attempt.running_on:
            findings = [finding for finding in findings if not finding.structured]
        excused = {"empty": self._may_be_empty(done), "duplicate_reply": self._may_repeat}
        findings = [finding for finding in findings if not excused.get(finding.kind)]
        signal = _PROVIDER_SIGNAL if done.finish == "repetition" else None
        while finding := strongest([signal, *findings, attempt.hint]):
            if done.finish in ("length", "repetition"):
                return interventions.decide(session, finding, self._position)
            intervention = self._decide(finding, attempt.monitor)
            if intervention.decision.effect != "run_on":
                return intervention
            findings.remove(finding)  # it has already ended by itself
        return None

    def _abort(self, endpoint: Endpoint, attempt: Attempt, intervention: Intervention) -> None:
        session, monitor = self._session, attempt.monitor
        text = monitor.unreleased()
        channel, whole = monitor.at_fault(intervention.finding.channel)
        start = max(len(whole) - _ATTEMPT_CHARS, 0)
        held = text[:QUARANTINE_CHARS], len(text)
        session.keep_for_audit(
            Quarantined(intervention.id, endpoint.name, *held, channel, whole[start:], start)
        )
        interventions.emit(
            session,
            TokensQuarantined,
            intervention,
            chars=len(text),
            late_chars=attempt.late_chars,
            retracted_chars=self._retract(),
        )
        interventions.emit(session, TurnAborted, intervention, provider=endpoint.name)
        interventions.climb(session, intervention)
        if intervention.finding.kind != "echoed_note":  # another note would only invite another echo
            session.transcript.note = session.notes.write(
                "abort", intervention.finding.evidence, session.policy
            )
        self._trip = AbortedAttempt(intervention.finding, monitor.tail(AbortedAttempt.SAMPLE))
        self._marker = markers.after_loop

    def _retract(self) -> int:
        monitor, self._provisional = self._provisional, None
        if monitor is None:
            return 0
        retraction = Retraction(monitor.released("text"), monitor.released("reasoning"))
        if chars := retraction.chars + retraction.reasoning_chars:
            self._release(retraction)
        return chars

    async def _commit(self, endpoint: Endpoint, done: Done) -> None:
        session, message = self._session, done.message
        session.transcript.add(message)
        position, self._provisional = session.transcript.length - 1, None
        session.turns += 1
        session.charge(turns=1)
        session.budget.replied(message.text)
        await session.observe(Committed(message, session.clock()))
        session.trend = (*session.trend[1 - TREND_TURNS :], round(session.loopy.value, 2))
        session.reporter.emit(
            TurnCommitted,
            turn=session.turns - 1,
            provider=endpoint.name,
            text=message.text,
            tools=tuple(call.name for call in message.tool_calls),
            finish=done.finish,
            usage=self._usage,
            loopy_value=session.loopy.value,
            loopy=session.loopy,
            cost=self._cost,
            model=self._model,
            seconds=round(loop_time() - (self._began or 0.0), 3),
            position=position,
        )
        self._usage, self._cost, self._trip, self._began = Usage(), 0.0, None, None
