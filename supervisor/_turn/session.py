"""One run's Guard, joined to the outside world: the monitors' actors, the history, events and the journal."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NoReturn

import anyio.lowlevel
from anyio.abc import TaskGroup
from msgspec.structs import replace

from supervisor._events.reporter import Reporter
from supervisor._guard.core import Answers, GuardCore
from supervisor._guard.history import News
from supervisor._guard.intervention import RE_ASK, Intervention
from supervisor._guard.ladder import Source
from supervisor._guard.monitors import EVIDENCE, Query
from supervisor._turn import savings_estimate
from supervisor._turn.actors import Actors, consult
from supervisor._turn.attempt import Attempt
from supervisor._turn.budget import Budget
from supervisor._turn.clock import RunClock
from supervisor._turn.draft import DraftKeeper
from supervisor._turn.pending_calls import PendingToolCalls
from supervisor._turn.quarantine import Quarantine
from supervisor._turn.settings import Settings
from supervisor._turn.spend_cap import Spend
from supervisor._turn.tallying import Tallying
from supervisor._turn.totals import Totals
from supervisor._turn.transcript import Transcript, result_message
from supervisor._turn.window import Window
from supervisor.detect import call_signature
from supervisor.detect._bulky import clipped
from supervisor.detect._types import Draft, Finding, Looped, Observation, Prompt, Results
from supervisor.errors import Halted, HaltReason, UsageError
from supervisor.events import (
    Escalated,
    Event,
    LoopDetected,
    RunContinued,
    RunRestarted,
    Saving,
    Steered,
    ToolBlocked,
    TurnCommitted,
)
from supervisor.messages import Message, Text, ToolCall, ToolResult, Usage
from supervisor.policy import Policy

_UNSET = Policy()


class Session:
    """Shared by launched agents, a caller's own loop and the gateway. It works between `open` and `close`.

    The gateway gives a `transcript` of its own, and stores the evidence itself, with each response.
    """

    settings: Settings

    def __init__(self, reporter: Reporter, transcript: Transcript | None = None) -> None:
        self.reporter = reporter
        self.recorder = reporter.recorder
        self.parent: Session | None = None
        self.guard = GuardCore(_UNSET, reporter.emit)
        self.clock = RunClock()
        self.transcript = transcript or Transcript(self.recorder)
        self.window = Window(self.transcript, reporter)
        self.intents = PendingToolCalls(self.recorder)
        self.quarantine = Quarantine(self.recorder)
        self.budget = Budget()
        self.totals = Totals()
        self.payer: Spend | None = None
        """The spend of the gateway's user whose request is in hand."""
        self.attempt: Attempt | None = None
        self.rules: Sequence[Callable[[Message], Finding | None]] = ()
        """They find the loops that show only in a launched run's whole family."""
        self._tallying = Tallying()
        self._record_evidence = transcript is None
        self._actors: Actors | None = None

    @property
    def policy(self) -> Policy:
        return self.guard.policy

    @property
    def loopy_value(self) -> float:
        return self.guard.state.loopy.value

    @property
    def halt_error(self) -> Halted | None:
        return Halted(*halt) if (halt := self.guard.state.halt) else None

    def open(self, tasks: TaskGroup, settings: Settings) -> None:
        self.settings = settings
        self.budget.stop = settings.stop
        self.guard.configure(settings.policy, [endpoint.name for endpoint in settings.chain])
        if settings.chain:  # A stand-in that only ends a run has none, and leaves the run's own.
            self.totals.provider = settings.chain[self.guard.rung].name
        configured = getattr(settings.chain[0].provider, "model", None) if settings.chain else None
        self.totals.name_model(settings.options.get("model") or configured)
        self.reporter.on_emit = self._count
        self._actors = Actors(tasks)

    def rest(self) -> None:
        """End the actors' tasks, which an idle run does not need."""
        if self._actors:
            self._actors.stop()

    def close(self) -> None:
        self.rest()
        self._actors = self.reporter.on_emit = None

    def take_over(self, other: "Session") -> None:
        """Go on with the counts of another session of the same run, which is for another branch of it."""
        self.totals, self.quarantine = other.totals, other.quarantine
        self.guard.count_on_from(other.guard.state)

    @contextmanager
    def attempting(self, attempt: Attempt) -> Iterator[None]:
        """Let whoever watches the run find the attempt in progress."""
        attempts = self.recorder.journal.attempts if self.recorder.journal else {}
        self.attempt, attempts[self.reporter.run] = attempt, self
        keeper = None
        if self._record_evidence and self.recorder.active:  # A gateway has too many streams to store them.
            keeper = DraftKeeper(self.reporter, lambda: attempt.draft(self.totals.provider))
        try:
            yield
        finally:
            if keeper:
                keeper.close()
            self.attempt = None
            attempts.pop(self.reporter.run, None)

    # Budgets

    def charge(self, turns: int = 0, usage: Usage = Usage(), cost: float = 0.0) -> None:  # noqa: B008
        """Count against this run's budget, and against each of its ancestors'."""
        self.totals.add_usage(usage, cost)
        if self.payer:
            self.payer.add(cost, self.recorder)
        for session in self._lineage():
            session.budget.charge(turns, usage.input_tokens + usage.output_tokens, cost, own=session is self)
            session.recorder.touch()

    def renew_budget(self) -> None:
        self.budget.renew()
        self.guard.start_afresh()

    def reopen(self) -> None:
        """Lift a halt for a person's message, which the agent has yet to read."""
        self.guard.reopen()
        self.totals.add_saving(None, by_halt=True)
        self.budget.renew()

    def ensure_running(self, *, new_turn: bool = False) -> None:
        """Raise `Halted` if the run may not go on."""
        if halt := self.halt_error:
            raise halt
        if fatal := self.guard.health.fatal:
            self.halt("monitor_failed", fatal)
        if new_turn and (spent := self.budget.exhausted(self.loopy_value)):
            self.halt(spent.reason, str(spent))

    def halt(self, reason: HaltReason, detail: str) -> NoReturn:
        self.guard.halt(reason, detail)
        raise Halted(reason, detail)

    def _lineage(self) -> list["Session"]:
        return [self, *(self.parent._lineage() if self.parent else ())]

    # The history

    def add_message(self, message: Message) -> None:
        self.transcript.add(self.as_sent(message))

    def as_sent(self, message: Message) -> Message:
        """A tool's text is clipped if the policy says so, and cannot pass for a note."""
        if message.role != "tool" or self.policy.observe_only:
            return message
        disarm, policy = self.guard.notes.disarm, self.policy
        if isinstance(text := message.content, str):
            return (
                message
                if (safe := disarm(clipped(text, policy))) == text
                else replace(message, content=(Text(safe),))
            )
        parts = tuple(Text(disarm(clipped(p.text, policy))) if isinstance(p, Text) else p for p in text)
        return message if parts == message.parts else replace(message, content=parts)

    async def add_prompt(self, message: Message, source: Source) -> None:
        """Add a launched run's prompt. Unlike in a caller's history, it is known who wrote it."""
        history = self.transcript.messages
        after_results = source == "code" and bool(history) and history[-1].role == "tool"
        self.transcript.add(message)
        await self._observe_prompt(self.guard.on_user_message(message, source, self.clock(), after_results))

    async def answer(self, results: Sequence[ToolResult]) -> None:
        """Commit the results of the last reply's calls."""
        for result in results:
            add = self.transcript.add if result.blocked else self.add_message
            add(result_message(result))
        self.intents.clear()
        await self.observe(self.results_seen(results))

    def results_seen(self, results: Sequence[ToolResult]) -> Results:
        """Return results as evidence, without the tools' own objects, which monitors must not keep alive."""
        return Results(tuple(replace(result, value=None) for result in results), self.clock())

    async def observe_news(self, news: News, source: Source = "person") -> None:
        """Give the monitors what is new in a history that someone else owns."""
        for seen, old in self.guard.read(news, source, self.clock()):
            if isinstance(seen, Prompt):
                await self._observe_prompt(seen, quiet=old)
            else:
                await self.observe(seen, quiet=old)
        await self.replay_evidence()

    # The monitors

    async def observe(self, *seen: Observation, quiet: bool = False) -> None:
        """Give the monitors committed evidence. What they make of `quiet` evidence steers no one."""
        query = self._record(seen)
        with self.recorder.together():
            for hint in self.guard.take_readings(seen, await self._ask(query), quiet):
                if hint.finding is not RE_ASK:
                    self.report(hint)
                self.steer(hint)

    async def replay_evidence(self) -> None:
        """Have the monitors read evidence that was restored, so that the next stream is judged by it too."""
        if self.guard.state.replies is None:
            self.guard.take_replies(await self._ask(Query(self.guard.evidence.total)))

    async def looped(self) -> None:
        self.guard.take_loopy(await self._ask(Query(self.guard.evidence.total, Looped())))

    async def check(self, reply: Message) -> list[Finding]:
        """Put a finished reply before every monitor."""
        guard, now = self.guard, self.clock()
        history, self._tallying.judged = tuple(self.transcript.messages), reply
        draft = Draft(reply, history, now, self.loopy_value, retry=guard.state.aborted is not None)
        await anyio.lowlevel.checkpoint_if_cancelled()
        answers = await self._ask(Query(guard.evidence.total, draft))
        others = await consult(self.settings.detectors, draft, self.policy.detector_seconds, guard.health)
        ruled = filter(None, (rule(reply) for rule in self.rules if reply.tool_calls))
        return guard.findings(reply, answers, (*others, *ruled), now)

    async def _observe_prompt(self, prompt: Prompt, *, quiet: bool = False) -> None:
        if self.guard.state.person_asked:
            self.budget.renew()
        if self.guard.evidence.total:
            await self.observe(prompt, quiet=quiet)
        else:  # Nothing can come of a run's first prompt alone, so its first token need not wait.
            self._record([prompt])

    def _record(self, seen: Sequence[Observation]) -> Query:
        for number, each in enumerate(seen if self._record_evidence else (), self.guard.evidence.total):
            self.recorder.put("evidence", number, each)
            if number >= EVIDENCE:
                self.recorder.drop("evidence", number - EVIDENCE)
        return self.guard.record(*seen)

    async def _ask(self, query: Query) -> Answers:
        return await self._actors.ask(self.guard.monitors, query) if self._actors else ()

    # Interventions

    def decide(self, finding: Finding, *, accomplished: bool = False) -> Intervention | None:
        """Decide on a finding that is not about an attempt, and report it. Pass the result to `enforce`."""
        intervention = self.guard.decide(finding, self.guard.rung, accomplished=accomplished)
        self.report(intervention)
        return intervention

    def report(self, intervention: Intervention | None, saved: Saving | None = None) -> None:
        """Emit `loop_detected`. `saved` is what cutting the attempt would save."""
        if intervention is None:
            return
        totals, halts = self.totals, intervention.action == "halt"
        if totals.tally.stopped_turn == intervention.turn and not totals.tally.was_let_through:
            saved = None  # Without the supervisor there would have been no second attempt.
        totals.tally = self._tallying.intervened(totals.tally, intervention)
        if intervention.is_moot:
            return
        if halts:
            budgets = [session.budget for session in self._lineage()]
            saved = savings_estimate.of_halt(budgets, totals.last_request) or saved
        saved = None if intervention.action in (None, "steer") else saved
        totals.add_saving(saved, by_halt=halts)
        self.transcript.store_context(intervention.number)
        self.reporter.emit_for(
            intervention,
            LoopDetected,
            action=intervention.decided,
            enforced=intervention.action is not None,
            strikes=intervention.strikes,
            channel=intervention.finding.channel,
            offset=intervention.finding.offset,
            onset=intervention.finding.onset,
            since=intervention.since,
            position=self.transcript.position,
            saved=saved,
        )

    def _count(self, event: Event) -> None:
        totals = self.totals
        if isinstance(event, TurnCommitted):
            reply, since = self.transcript.messages[-1], self.guard.state.progress_turn
            totals.tally = self._tallying.replied(totals.tally, event, reply, since, self.settings.chain)
        elif isinstance(event, RunRestarted | RunContinued):
            totals.add_saving(None, by_halt=True)

    def block(self, intervention: Intervention, calls: Sequence[ToolCall]) -> list[ToolResult]:
        """Report calls that will not run, and return their results."""
        for call in calls:
            fields = {"tool": call.name, "call_id": call.id, "signature": call_signature(call)}
            self.reporter.emit_for(intervention, ToolBlocked, **fields)
        return intervention.blocked_results(calls)

    def steer(self, intervention: Intervention | None) -> None:
        if intervention and intervention.action == "steer":
            self.reporter.emit_for(intervention, Steered, note=intervention.note)

    def escalate_or_halt(self, intervention: Intervention | None) -> None:
        if intervention and intervention.action == "escalate":
            old, new = (self.guard.providers[at] for at in (intervention.position, self.guard.rung))
            self.reporter.emit_for(intervention, Escalated, from_provider=old, to_provider=new)
        elif intervention and intervention.action == "halt":
            self.guard.halt_for(intervention)
            self.ensure_running()

    def enforce(self, intervention: Intervention | None) -> None:
        """Carry out a decision whose call or message has already been answered."""
        self.steer(intervention)
        self.escalate_or_halt(intervention)

    @property
    def can_escalate(self) -> bool:
        return not self.policy.observe_only and self._position + 1 < len(self.guard.providers)

    @property
    def _position(self) -> int:
        """The run's place in its chain. A fault may have moved it past its rung."""
        names, last = self.guard.providers, self.totals.provider
        return max(self.guard.rung, names.index(last) if last in names else 0)

    def escalate(self) -> None:
        """Move to the next fallback because a person asks. Raises `UsageError` if there is none."""
        names, at = self.guard.providers, self._position
        if self.policy.observe_only:
            raise UsageError(f"run {self.reporter.run} is only observed, so its provider never changes")
        if at + 1 >= len(names):
            after = f" after {names[at]!r}" if names else ""
            raise UsageError(f"run {self.reporter.run} has no fallback{after} to escalate to")
        self.escalate_or_halt(self.guard.escalate_on_request(at))
