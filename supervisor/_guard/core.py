"""The state machine behind every front end: evidence and findings go in, and interventions come out.

It never calls the monitors. It says what to ask them with a `Query`, and is given their answers. So the
supervised turn can carry those through the monitors' actors, while `direct.py` just makes the calls.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from os import urandom

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from supervisor._guard import ladder
from supervisor._guard.aborted import AbortedAttempt
from supervisor._guard.health import Health
from supervisor._guard.history import Checkpoint, HistorySync, News, Standing, SyncState
from supervisor._guard.intervention import RE_ASK, REQUESTED, Intervention
from supervisor._guard.keys import prompt_key
from supervisor._guard.ladder import Chosen, Decision, Exhausted, Input, Ladder, Progressed, Prompted, Source
from supervisor._guard.monitors import Evidence, Monitors, MonitorStates, Query, SavedMonitors, Snapshot
from supervisor._guard.notes import Notes, is_note
from supervisor._guard.ping_pong import PingPongDetector
from supervisor.detect._stream._request import followed_up
from supervisor.detect._types import Committed, Finding, Observation, Prompt, Reading, Reported, Results
from supervisor.errors import HaltReason
from supervisor.events import Loopy, ProviderRestored
from supervisor.messages import Image, Message, ToolCall, ToolResult
from supervisor.policy import Policy
from supervisor.policy._policy import NoteKind

Answers = Sequence[Sequence[Reading]]
"""Each monitor's answer to a query, in the order of `Monitors.each`."""


class GuardState(Struct):
    """Where a run stands. Only the `GuardCore` changes it."""

    ladder: Ladder = Ladder()
    rehearsal: Ladder | None = None
    """Where the ladder would be, had the findings that were only observed been enforced."""
    halt: tuple[HaltReason, str] | None = None
    loopy: Loopy = Loopy()
    note: str | None = None
    """Goes with the next request. A later note replaces one that was not yet sent."""
    aborted: AbortedAttempt | None = None
    request: str = ""
    """What the model was asked for, by which the stream monitor knows repetition that is wanted."""
    replies: tuple[str, ...] | None = ()
    """Those that the next reply must not duplicate. None until the monitors have read restored evidence."""
    person_asked: bool = False
    """The last prompt was a person's own, which renews the run's budget."""
    rejected: bool = False
    """A claim to be done has failed the checklist, and no tool has made progress since."""
    turns: int = 0
    progress_turn: int = 0
    """The first turn since the last progress, or since a person last wrote."""
    progress_count: int = 0
    interventions: int = 0


class GuardCore:
    """`report` takes an event's class and fields, for a monitor's crash or a return to the first provider."""

    def __init__(self, policy: Policy, report: Callable[..., None]) -> None:
        self._report = report
        self.policy = policy
        self.providers: Sequence[str] = ("",)
        self.state = GuardState()
        self.notes = Notes(urandom(4).hex())
        self.history = HistorySync()
        self.evidence = Evidence()
        self.ping_pong = PingPongDetector()
        self.health = Health(report)
        self.snapshots: list[Snapshot] = []
        """The latest two, if the front end takes any."""
        self.monitors = Monitors(policy, self.evidence, self.health, self.snapshots)

    @property
    def ladder(self) -> Ladder:
        return (self.policy.observe_only and self.state.rehearsal) or self.state.ladder

    @property
    def rung(self) -> int:
        """The position in the fallback chain that the next attempt starts from."""
        return 0 if self.policy.observe_only else self.state.ladder.rung

    def configure(self, policy: Policy, providers: Sequence[str] = ("",)) -> None:
        """Set the policy and the names of the fallback chain, and give every monitor a fresh chance."""
        if policy != self.policy:
            self.policy, self.snapshots = policy, [each for each in self.snapshots if each.policy == policy]
            self._rebuild_monitors()
        self.providers = providers
        if providers:
            top, old = len(providers) - 1, self.state.ladder
            self.state.ladder = replace(old, rung=min(old.rung, top), chosen=min(old.chosen, top))
        self.health.reset(strict=policy.strict and not policy.observe_only)

    def restore(
        self,
        state: GuardState,
        notes: Notes,
        evidence: Evidence,
        history: HistorySync,
        monitors: MonitorStates | None = None,
        snapshots: Sequence[Snapshot] = (),
    ) -> None:
        """Go on from saved parts. Without the monitors' states, they are rebuilt from the evidence."""
        self.notes, self.evidence, self.history, self.snapshots = notes, evidence, history, list(snapshots)
        self._rebuild_monitors()
        self.state = state if monitors else replace(state, replies=self.state.replies)
        if monitors:
            self.monitors.restore(monitors)

    def fork(self, other: "GuardCore", key: str, notes: Notes, sync: SyncState) -> None:
        """Become a copy of another core as it was after the reply with that key, with the notes of then."""
        keys = [checkpoint.key for checkpoint in other.history.checkpoints]
        history = HistorySync(other.history.checkpoints[: len(keys) - keys[::-1].index(key)], sync)
        evidence = Evidence(other.evidence.between(0, history.head.evidence), history.head.evidence)
        self.restore(self.state, notes, evidence, history, snapshots=[replace(s) for s in other.snapshots])
        self.stand_at(history.head.standing)

    def count_on_from(self, other: GuardState) -> None:
        """Take the numbers of a run's turns and interventions from another of its branches."""
        state, standing = self.state, self._standing().at_turn(other.turns)
        if not state.turns:
            state.progress_turn = other.progress_turn
        state.ladder, state.turns, state.interventions = standing.ladder, other.turns, other.interventions

    def take_snapshot(self, key: str) -> bool:
        """Save the monitors after the reply with that key, unless one of them is out of action."""
        states = self.monitors.save()
        if states.progress is None or states.turn is None:
            return False
        try:
            saved = SavedMonitors(
                Raw(msgspec.json.encode(states.progress)), Raw(msgspec.json.encode(states.turn))
            )
        except ValueError:  # A lone surrogate.
            return False
        self.snapshots[:] = [*self.snapshots[-1:], Snapshot(key, self.evidence.total, self.policy, saved)]
        return True

    # Prompts

    def on_user_message(self, message: Message, source: Source, now: float, after_results: bool) -> Prompt:
        """Move the ladder for a message in the user role, and return it as evidence.

        `after_results` says that it came between results and the reply to them, and that a program may have
        written it.
        """
        state = self.state
        aside = after_results and source != "background" and not state.halt
        self._advance(Prompted(prompt_key(message, mask_numbers=aside), "aside" if aside else source))
        state.request = followed_up(state.request, message.text)
        state.person_asked = self.ladder.person and source == "person"
        if self.ladder.person:
            state.progress_turn = state.turns
        if state.person_asked:
            self.start_afresh()
        if state.halt and not state.ladder.halted:
            self._lift_halt()
        return Prompt(message.text, self.ladder.person, now)

    def is_a_nudge(self, message: Message) -> bool:
        return not ladder.advance(self.ladder, Prompted(prompt_key(message)), self.policy)[0].person

    def recall_request(self, messages: Iterable[Message]) -> None:
        """Work out from a history what the model was last asked for."""
        self.state.request = ""
        for message in messages:
            if message.role == "user" and not is_note(message.text):
                self.state.request = followed_up(self.state.request, message.text)

    def start_afresh(self) -> None:
        """Forget rejected claims and messages between agents, since a person has written."""
        self.ping_pong.clear()
        self.state.rejected = False

    def reopen(self) -> None:
        """Lift a halt for a person's message, which the agent has yet to read."""
        self.state.ladder, self.state.rehearsal = ladder.reopened(self.state.ladder), None
        self.start_afresh()
        self._lift_halt()

    # A history that someone else owns

    def follow(
        self, messages: Sequence[Message], keys: Sequence[str], *, background: bool, retry: bool = False
    ) -> News:
        """Find what is new in a request, and go back first if its history has forked.

        A `retry` follows a reply that we refused. Any other request that comes again adds no strike.
        """
        history, before = self.history, self.history.state
        news = history.follow(messages, keys, self.evidence, background=background)
        if news.fork:
            self.evidence.rewind(news.fork.evidence)
            self._rebuild_monitors()
            self.stand_at(news.fork.standing)
        elif not (news.messages or retry):
            if messages[-1].role == "user" and (self.state.halt or background):
                news = replace(news, messages=messages[-1:])  # Sending it again is asking again.
            elif before.standing and not self.state.halt:
                self.stand_at(before.standing)
        if news.fork or not self.state.request:
            self.recall_request(messages[: len(messages) - len(news.messages)])
        return replace(news, interrupted=False) if retry else news

    def read(
        self, news: News, source: Source, now: float, blocked: Collection[str | None] = ()
    ) -> Iterator[tuple[Observation, bool]]:
        """Yield each observation in the news, and whether it is too old to steer by.

        Have each one observed before taking the next, since prompts and progress both move the ladder.
        The results of the calls in `blocked` are no progress.
        """
        calls = {call.id: call for call in news.calls}
        replies_left = [message.role for message in news.messages].count("assistant")
        results: dict[str, ToolResult] = {}
        for message in (*news.messages, None):
            if message and message.role in ("tool", "system"):
                if message.tool_call_id is not None and (call := calls.get(message.tool_call_id)):
                    results[call.id] = _result(call, message, call.id in blocked)
                continue
            if results:
                in_order = [results.pop(id_) for id_ in calls if id_ in results]
                yield Results(tuple(in_order), now), replies_left > 0
            if message and message.role == "user":
                last = self.evidence.kept[-1] if self.evidence.kept else None
                after_results = isinstance(last, Results) and not all(each.blocked for each in last.results)
                yield self.on_user_message(message, source, now, after_results), replies_left > 0
            elif message:
                calls, replies_left = {call.id: call for call in message.tool_calls}, replies_left - 1
                yield Committed(message, now), True
        self.history.begin_attempts(self._standing())

    def replied(self, reply: Message, now: float) -> Checkpoint:
        """Note that the owner of the history is given this reply to its request."""
        checkpoint = Checkpoint.of(reply, self.history.state.request, self.evidence.total, self._standing())
        self.history.replied(checkpoint, reply, now, self.policy.signature.wait_seconds)
        return checkpoint

    # Evidence

    def record(self, *seen: Observation) -> Query:
        """Add committed evidence. Give the monitors' answers to the query to `take_readings`."""
        self.evidence.add(seen)
        self.state.aborted = None
        return Query(self.evidence.total, fresh=len(seen))

    def take_readings(self, seen: Sequence[Observation], answers: Answers, quiet: bool) -> list[Intervention]:
        """Move the ladder for progress, and steer for any hint unless the evidence is `quiet`."""
        state, hints = self.state, []
        progressed = re_ask = False
        for answer in answers:
            for reading in answer:
                progressed, re_ask = progressed or reading.progressed, re_ask or reading.re_ask
                if reading.finding:
                    hints.append(reading.finding)
        if "progress" in self.health.bypassed:
            # With no one to judge progress, strikes would only ever add up to a halt.
            progressed = any(isinstance(s, Results) and not any(r.blocked for r in s.results) for s in seen)
        # Claiming again to be done, in new words, is no progress.
        acted = not state.rejected or any(isinstance(each, Results | Reported) for each in seen)
        if progressed and acted and not state.halt:
            self.progressed()
        self.take_loopy(answers)
        self.take_replies(answers)
        if quiet or not (hints or re_ask):
            return []
        steers = []
        if finding := ladder.strongest(reversed(hints)):
            steers.append(self.decide(replace(finding, severity="hint"), turn=max(state.turns - 1, 0)))
        if state.person_asked and re_ask and not self.policy.observe_only:
            steers.append(self._intervene(RE_ASK, Decision("steer"), state.turns, 0))
        return [each for each in steers if each]

    def take_loopy(self, answers: Answers) -> None:
        for answer in answers:
            if answer and (loopy := answer[-1].loopy):
                self.state.loopy = loopy
                return

    def take_replies(self, answers: Answers) -> None:
        self.state.replies = ()
        for answer in answers:
            if answer and (replies := answer[-1].replies):
                self.state.replies = replies
                return

    def fallback_was_asked(self) -> None:
        self._advance(ladder.Asked())

    def count_turn(self) -> None:
        self.state.turns += 1

    def progressed(self) -> None:
        self._advance(Progressed())
        self.start_afresh()
        self.state.progress_turn = self.state.turns
        self.state.progress_count += 1

    def set_rejected(self, rejected: bool) -> None:
        self.state.rejected = rejected

    # Decisions

    def findings(
        self, reply: Message, answers: Answers, others: Iterable[Finding], now: float
    ) -> list[Finding]:
        """Gather all that was found in a reply. Among equals, the first is acted on."""
        found = [reading.finding for answer in reversed(answers) for reading in answer]
        found += (*others, self.notes.echo(reply))
        found.append(self.history.check(reply, now, self.policy.signature.wait_seconds))
        if not any(found):
            return []
        ids = {call.id for call in reply.tool_calls}
        return [replace(f, call_ids=tuple(id_ for id_ in f.call_ids if id_ in ids)) for f in found if f]

    def decide(
        self, finding: Finding, position: int = 0, *, turn: int | None = None, accomplished: bool = False
    ) -> Intervention | None:
        """Move the ladder for a finding. See `ladder.Suspected` for the arguments."""
        turn = self.state.turns if turn is None else turn
        decision = self._advance(ladder.Suspected(finding, turn, position, len(self.providers), accomplished))
        return self._intervene(finding, decision, turn, position) if decision.action else None

    def escalate_on_request(self, position: int) -> Intervention:
        return self._intervene(REQUESTED, self._advance(Chosen(position + 1)), self.state.turns, position)

    def drop_attempt(self, attempt: AbortedAttempt) -> None:
        self.state.aborted = attempt

    def advise(self, kind: NoteKind, finding: Finding) -> str:
        """Write the note that goes with the next request."""
        self.state.note = self.notes.write(kind, finding.evidence, self.policy)
        return self.state.note

    def take_note(self) -> str | None:
        note, self.state.note = self.state.note, None
        return note

    def halt(self, reason: HaltReason, detail: str) -> None:
        self._advance(Exhausted())
        self.state.halt, self.state.aborted = (reason, detail), None

    def halt_for(self, intervention: Intervention) -> None:
        self.halt("loop", intervention.halt_detail)

    def _intervene(self, finding: Finding, decision: Decision, turn: int, position: int) -> Intervention:
        assert decision.action
        taken = ladder.NOTHING if self.policy.observe_only else decision  # All of observe-only mode.
        note = None
        if taken.effect == "block":
            note = self.notes.write("block", finding.evidence, self.policy)
        elif taken.action == "steer":
            note = self.advise("re_ask" if finding is RE_ASK else "steer", finding)
        elif taken.effect == "abort" and taken.action != "halt" and finding.kind != "echoed_note":
            note = self.advise("abort", finding)  # After an echo, another note would only invite another.
        self.state.interventions += not decision.is_moot
        return Intervention(
            number=self.state.interventions,
            finding=finding,
            decided=decision.action,
            action=taken.action,
            effect=taken.effect,
            note=note,
            strikes=self.ladder.strikes,
            turn=turn,
            since=min(self.state.progress_turn, turn),
            position=position,
            is_moot=decision.is_moot,
        )

    def _advance(self, happened: Input) -> Decision:
        state, observing, was_escalated = self.state, self.policy.observe_only, self.rung > 0
        if observing and isinstance(happened, ladder.Suspected):
            state.rehearsal, decision = ladder.advance(self.ladder, happened, self.policy)
            return decision
        if state.rehearsal:
            state.rehearsal = ladder.advance(state.rehearsal, happened, self.policy)[0] if observing else None
        state.ladder, decision = ladder.advance(state.ladder, happened, self.policy)
        if was_escalated and not self.rung:
            self._report(ProviderRestored, provider=self.providers[0])
        return decision

    def _lift_halt(self) -> None:
        self.state.halt = None
        self.health.reset()

    def _rebuild_monitors(self) -> None:
        self.snapshots = [each for each in self.snapshots if each.evidence <= self.evidence.total]
        self.monitors = Monitors(self.policy, self.evidence, self.health, self.snapshots)
        self.state.replies = None if self.evidence.kept else ()

    def _standing(self) -> Standing:
        state = self.state
        return Standing(state.ladder, state.rehearsal, state.loopy, state.note, state.turns)

    def stand_at(self, standing: Standing) -> None:
        state, standing = self.state, standing.at_turn(self.state.turns)
        state.ladder, state.rehearsal = standing.ladder, standing.rehearsal
        state.loopy, state.note = standing.loopy, standing.note
        state.halt = state.aborted = None


def _result(call: ToolCall, message: Message, blocked: bool) -> ToolResult:
    images = tuple([part for part in message.parts if isinstance(part, Image)])
    return ToolResult(call, message.text, is_error=message.is_error, blocked=blocked, images=images)
