"""One run's supervised state: its history, its monitors and its place on the ladder."""

import secrets
from collections import deque
from collections.abc import Callable, Sequence
from typing import NoReturn

from anyio.abc import TaskGroup
from msgspec.structs import replace

from supervisor._events.reporter import Reporter
from supervisor._guard import ladder
from supervisor._guard.keys import prompt_key
from supervisor._guard.ladder import (
    Decision,
    Exhausted,
    Ladder,
    Progressed,
    Prompted,
    Source,
)
from supervisor._guard.notes import Notes
from supervisor._guard.ping_pong import PingPongDetector
from supervisor._journal.records import Quarantined
from supervisor._turn import interventions
from supervisor._turn.budget import Budget
from supervisor._turn.clock import loop_time
from supervisor._turn.health import Health
from supervisor._turn.monitors import EVIDENCE, Monitors, consult
from supervisor._turn.pending_calls import PendingToolCalls
from supervisor._turn.settings import Settings
from supervisor._turn.transcript import Transcript, result_message
from supervisor._turn.window import Window
from supervisor.detect._bulky import clipped
from supervisor.detect._stream._request import followed_up, standing_orders
from supervisor.detect._types import Draft, Finding, Looped, Observation, Prompt, Reading, Reported, Results
from supervisor.errors import Halted, HaltReason
from supervisor.events import (
    Loopy,
    ProviderRestored,
)
from supervisor.messages import Message, Text, ToolResult, Usage
from supervisor.policy import Policy

QUARANTINE_ENTRIES = 16
QUARANTINE_CHARS = 16_000
TREND_TURNS = 30


class Session:
    """Shared by launched agents and conversations. `open` starts its monitors, and `close` stops them."""

    settings: Settings
    health: Health

    def __init__(self, reporter: Reporter) -> None:
        self.reporter = reporter
        self.recorder = reporter.recorder
        self.parent: Session | None = None
        self.transcript = Transcript(self.recorder)
        self.window = Window(self.transcript, reporter)
        self.intents = PendingToolCalls(self.recorder)
        self.budget = Budget()
        self.bounces = PingPongDetector()
        self.notes = Notes(secrets.token_hex(4))
        self.ladder = Ladder()
        self.quarantine: deque[Quarantined] = deque(maxlen=QUARANTINE_ENTRIES)
        self.quarantined = 0
        self.usage = Usage()
        self.cost = 0.0
        self.last_request = 0, 0.0
        self.saved = 0, 0.0
        """Like `last_request`, tokens and their cost."""
        self.loopy = Loopy()
        self.trend: tuple[float, ...] = ()
        self.replies: tuple[str, ...] = ()
        self._request = ""
        self.provider: str | None = None
        self.turns = 0
        self.progress_turn = 0
        """The first turn since the last progress, or the last word from a person."""
        self.clock: Callable[[], float] = loop_time
        """The time that monitors are told. A replay sets it to the recording's."""
        self.halt_error: Halted | None = None
        self.progress_count = 0
        self.rejected = False
        """A claim to be done has failed the checklist, and no tool has made progress since."""
        self.interventions = 0
        self.keep_evidence: Callable[[Sequence[Observation]], None] = self._record_evidence
        self._person_asked = False
        self._observations = 0
        self._recalled = True
        self._monitors = Monitors()

    @property
    def policy(self) -> Policy:
        return self.settings.policy

    def open(self, tasks: TaskGroup, settings: Settings) -> None:
        self.settings = settings
        self.budget.stop = settings.stop
        top = max(len(settings.chain) - 1, 0)
        self.ladder = replace(
            self.ladder, rung=min(self.ladder.rung, top), chosen=min(self.ladder.chosen, top)
        )
        self.provider = settings.chain[self.ladder.rung].name if settings.chain else None
        self.health = Health(settings.policy.strict and not settings.policy.observe_only, self.reporter)
        self._monitors.start(tasks, settings.policy, self.health)

    def close(self) -> None:
        self._monitors.stop()

    # Evidence

    def hear(self, message: Message, source: Source, *, after_results: bool = False) -> Prompt:
        """Move the ladder for a message in the user role, and return it as evidence."""
        if after_results and source != "background" and not self.halt_error:
            source = "aside"
        self.advance(Prompted(prompt_key(message, mask_numbers=source == "aside"), source))
        self._person_asked = self.ladder.person and source == "person"
        if self.ladder.person:
            self.progress_turn = self.turns
        if self._person_asked:
            self.renew_budget()
        if self.halt_error and not self.ladder.halted:
            self.halt_error = None
            self.health.reset()
        return Prompt(message.text, self.ladder.person, self.clock())

    def is_a_nudge(self, message: Message) -> bool:
        return not ladder.advance(self.ladder, Prompted(prompt_key(message)), self.policy)[0].person

    def renew_budget(self) -> None:
        self.budget.renew()
        self.bounces.clear()
        self.rejected = False

    def charge(self, turns: int = 0, usage: Usage = Usage(), cost: float = 0.0) -> None:  # noqa: B008
        """Count against this run's budget, and against each of its ancestors'."""
        self.usage += usage
        self.cost += cost
        session: Session | None = self
        while session:
            session.budget.charge(turns, usage.input_tokens + usage.output_tokens, cost, own=session is self)
            session.recorder.touch()
            session = session.parent

    def reopen(self) -> None:
        """Lift a halt for a person's message, which the agent has yet to read."""
        self.ladder = ladder.reopened(self.ladder)
        self.renew_budget()
        self.halt_error = None
        if hasattr(self, "health"):
            self.health.reset()

    def add_prompt(self, message: Message) -> None:
        self.transcript.add(message)
        self.follow_request(message)

    def follow_request(self, message: Message) -> None:
        self._request = followed_up(self._request, message.text)

    @property
    def prompt(self) -> str:
        """What the model has been asked for, by which the stream monitor knows repetition that is wanted."""
        first = self.transcript.messages[:1]
        orders = standing_orders(first[0].text) if first and first[0].role == "system" else ""
        return f"{orders}\n{self._request}" if orders else self._request

    def add_result(self, result: ToolResult) -> None:
        add = self.transcript.add if result.blocked else self.add_tool_message
        add(result_message(result))

    def add_tool_message(self, message: Message) -> None:
        if not self.policy.observe_only:
            parts = (
                Text(self.notes.disarm(clipped(p.text, self.policy))) if isinstance(p, Text) else p
                for p in message.parts
            )
            if (content := tuple(parts)) != message.parts:
                message = replace(message, content=content)
        self.transcript.add(message)

    async def answer(self, results: Sequence[ToolResult]) -> None:
        """Commit the results of the last reply's calls."""
        for result in results:
            self.add_result(result)
        self.intents.clear()
        await self.observe(self.results_seen(results))

    def results_seen(self, results: Sequence[ToolResult]) -> Results:
        """Results as evidence, without the tools' own objects, which monitors must not keep alive."""
        return Results(tuple(replace(result, value=None) for result in results), self.clock())

    async def observe(self, *seen: Observation, quiet: bool = False) -> None:
        """Give the monitors committed evidence. What they make of `quiet` evidence steers no one."""
        self.keep_evidence(seen)
        with self.recorder.together():
            self._take_readings(seen, await self._monitors.observe(*seen), quiet)

    async def looped(self) -> None:
        """Raise `loopy_value` for an attempt that looped within itself, which may never be committed."""
        for reading in await self._monitors.observe(Looped()):
            self.loopy = reading.loopy or self.loopy

    def _record_evidence(self, seen: Sequence[Observation]) -> None:
        for each in seen:
            self.recorder.put("evidence", self._observations, each)
            if self._observations >= EVIDENCE:
                self.recorder.drop("evidence", self._observations - EVIDENCE)
            self._observations += 1

    def restore_evidence(self, evidence: Sequence[tuple[int, Observation]]) -> None:
        self._monitors, self.replies = Monitors(), ()
        self._monitors.restore([seen for _, seen in evidence])
        self._observations = evidence[-1][0] + 1 if evidence else 0
        self._recalled = False

    def remember(self, *seen: Observation) -> None:
        """Take a run's first evidence. Nothing can come of it alone, so it is read with what follows."""
        self.keep_evidence(seen)
        self._monitors.restore(seen)

    async def recall(self) -> None:
        """Have the monitors read restored evidence, so that the next stream is judged by it too."""
        if not self._recalled:
            self._recalled = True
            await self.observe(quiet=True)

    def progressed(self) -> None:
        self.advance(Progressed())
        self.bounces.clear()
        self.progress_turn, self.rejected = self.turns, False
        self.progress_count += 1

    def _take_readings(self, seen: Sequence[Observation], readings: Sequence[Reading], quiet: bool) -> None:
        progressed = any(reading.progressed for reading in readings)
        if "progress" in self.health.bypassed:
            # With no one to judge progress, strikes would only ever add up to a halt.
            progressed = any(isinstance(s, Results) and not any(r.blocked for r in s.results) for s in seen)
        if "turn" in self.health.bypassed:
            self.replies = ()
        # Claiming again to be done, in new words, is no progress.
        acted = not self.rejected or any(isinstance(each, Results | Reported) for each in seen)
        if progressed and acted and not self.halt_error:
            self.progressed()
        for reading in readings:
            self.loopy = reading.loopy or self.loopy
            self.replies = self.replies if reading.replies is None else reading.replies
        if quiet:
            return
        if finding := ladder.strongest(reading.finding for reading in readings):
            hint = replace(finding, severity="hint")
            interventions.steer(self, interventions.decide(self, hint, turn=max(self.turns - 1, 0)))
        if self._person_asked and any(r.re_ask for r in readings) and not self.policy.observe_only:
            interventions.steer_re_ask(self)

    async def check(self, message: Message, *, retry: bool = False) -> list[Finding]:
        """Put a finished reply before every monitor."""
        detectors = self.settings.detectors
        history = tuple(self.transcript.messages)
        draft = Draft(message, history, self.clock(), self.loopy.value, retry)
        findings = await self._monitors.check(draft)
        findings += await consult(detectors, draft, self.policy.detector_seconds, self.health)
        if echo := self.notes.echo(message):
            findings.append(echo)
        ids = {call.id for call in message.tool_calls}
        return [replace(f, call_ids=tuple(i for i in f.call_ids if i in ids)) for f in findings]

    # The ladder

    def keep_for_audit(self, entry: Quarantined) -> None:
        self.quarantine.append(entry)
        self.recorder.put("quarantine", self.quarantined, entry)
        self.quarantined += 1

    def ensure_running(self, *, new_turn: bool = False) -> None:
        """Raise `Halted` if the run may not go on."""
        if self.halt_error:
            raise Halted(self.halt_error.reason, str(self.halt_error))
        if self.health.fatal:
            self.halt("monitor_failed", self.health.fatal)
        if new_turn and (spent := self.budget.exhausted(self.loopy.value)):
            self.halt(spent.reason, str(spent))

    def halt(self, reason: HaltReason, detail: str) -> NoReturn:
        self.advance(Exhausted())
        self.halt_error = Halted(reason, detail)
        raise Halted(reason, detail)

    def advance(self, happened: ladder.Input) -> Decision:
        escalated = self.ladder.rung > 0
        self.ladder, decision = ladder.advance(self.ladder, happened, self.policy)
        if escalated and not self.ladder.rung and not self.policy.observe_only:
            self.reporter.emit(ProviderRestored, provider=self.settings.chain[0].name)
        return decision
