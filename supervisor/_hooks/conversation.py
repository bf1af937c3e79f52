"""One agent's conversation, as hooks show it, before the Guard.

A hook sees calls one at a time, and none of what the model says. Calls that ran side by side are one step to
the monitors, as a reply's calls are in any other front end. Once the CLI has been seen to mark the end of a
reply's calls, that mark is waited for.

A step's first call is judged before it runs. A later one may check the work of the first, so it goes ahead,
and the step is judged whole once it has ended. That can earn a strike, with a note. While a strike stands, a
call is judged with those that it last came with, so that a batch which keeps coming is denied too.
"""

import os
import time

from msgspec import Struct, field
from msgspec.structs import replace

from supervisor._guard.core import GuardCore, GuardState
from supervisor._guard.history import HistorySync
from supervisor._guard.intervention import Intervention
from supervisor._guard.ladder import Source, strongest
from supervisor._guard.monitors import Evidence, MonitorStates, Query
from supervisor._guard.notes import Notes
from supervisor._hooks.transcript import Found, Reopened, Said, Transcript
from supervisor._hooks.types import (
    Answer,
    Call,
    Calling,
    Compacted,
    Ended,
    Event,
    Idle,
    Prompted,
    Requesting,
    Result,
    Returned,
)
from supervisor.detect._types import Committed, Draft, Finding, Observation, Reported, Results
from supervisor.messages import Image, Message, ToolCall, ToolResult
from supervisor.policy import Policy

_REMEMBERED_CALLS = 64
_LONGEST_GAP = 1200.0
"""The rest of a longer silence is not counted as waiting, since the machine may have slept."""
_NO_RESULT = "Error: the call ended with no result."
_HALTED = "Not run: you were halted, because {}. Make no more calls. Tell the person what stops you."
_STOPPED = "loop-supervisor halted this agent: {}. Send a new prompt to go on."


class Begun(Struct, frozen=True):
    """A call that was let through at that `time`, and whether it was `judged` first, or even `struck`."""

    call: Call
    time: float
    judged: bool = False
    struck: bool = False
    result: Result | None = None


class Saved(Struct):
    """All that a conversation keeps between two events."""

    guard: GuardState = field(default_factory=GuardState)
    notes: Notes = field(default_factory=lambda: Notes(os.urandom(4).hex()))
    monitors: MonitorStates | None = None
    transcript: Transcript = field(default_factory=Transcript)
    model: str | None = None

    begun: list[Begun] = []
    """The calls that the monitors have yet to be given."""
    settled: list[str] = []
    """The ids of the latest calls that they have had, since a CLI may report one result twice."""
    marks_replies: bool = False
    is_idle: bool = False

    heard_at: float = 0.0
    prompted_at: float = 0.0
    """When a person last wrote."""
    settled_at: float = 0.0
    struck_at: float = 0.0
    """When the last strike was answered, or infinity while its reply is known to go on."""
    asleep: float = 0.0
    """How much time the monitors' clock has skipped."""

    denial: str | None = None
    halt: str | None = None
    is_stop_due: bool = False


class Conversation:
    """`faults` has the monitors' crashes."""

    def __init__(self, saved: Saved, policy: Policy) -> None:
        self.faults: list[str] = []
        self._saved = saved
        self._core = GuardCore(policy, lambda _, **fields: self.faults.append(fields["detail"]))
        self._core.restore(saved.guard, saved.notes, Evidence(), HistorySync(), saved.monitors)

    def save(self) -> Saved:
        return replace(self._saved, guard=self._core.state, monitors=self._core.monitors.save())

    def take(self, event: Event) -> Answer:
        saved, now = self._saved, event.time
        self._skip_sleep(now)
        match event.happened:
            case Calling(call, replaces):
                saved.begun = [each for each in saved.begun if not (replaces and each.call.id == replaces)]
                return self._before(call, now)
            case Returned(results, whole):
                return self._after(results, whole, now)
            case Requesting():
                answer = self._after((), True, now)
                saved.is_stop_due, saved.is_idle = False, answer.halt is not None
                return answer
            case Prompted() as prompt:
                self.prompt(prompt, now)
            case Compacted():
                saved.transcript.hide()
            case Idle() | Ended():
                self._settle(now)
                saved.is_idle = True
        return Answer()

    def prompt(self, prompt: Prompted, now: float) -> None:
        core, saved = self._core, self._saved
        self._settle(now)
        message, is_person = Message("user", prompt.text), prompt.author == "person"
        source: Source = "person" if is_person else "background"
        seen = core.on_user_message(message, source, now - saved.asleep, after_results=False)
        if is_person:  # The CLI vouches for that, so the same words again are no automatic nudge.
            core.reopen()
            core.take_note()
            saved.begun, saved.prompted_at = [], now
        # If it was no person after all, the strikes still stand, and the next loop halts at once.
        may_be_person = is_person or (prompt.author == "unknown" and saved.is_idle)
        if saved.halt and may_be_person:
            saved.halt = None
            saved.transcript.add(Reopened(now))
        saved.struck_at, saved.is_stop_due, saved.is_idle = 0.0, False, False
        saved.transcript.add(Said(message, now))
        self._observe(replace(seen, person=may_be_person), quiet=True)

    def note_progress(self, now: float) -> None:
        """Another agent has got something done, which a call that was made before may now show."""
        if not self._saved.halt:
            self._observe(Reported(time=now - self._saved.asleep), quiet=True)

    def _skip_sleep(self, now: float) -> None:
        saved = self._saved
        if saved.heard_at and (skipped := now - saved.heard_at - _LONGEST_GAP) > 0:
            saved.asleep += skipped
            saved.settled_at += skipped
            saved.begun = [replace(each, time=each.time + skipped) for each in saved.begun]
        saved.heard_at = now

    def _before(self, call: Call, now: float) -> Answer:
        core, saved = self._core, self._saved
        saved.settled, saved.is_idle = [each for each in saved.settled if each != call.id], False
        comes_again = self._give_up_on_earlier(call, now)
        if comes_again or not saved.marks_replies or len(saved.begun) >= _REMEMBERED_CALLS:
            self._settle(now)
        if saved.halt:
            return self._deny(call, core.notes.marked(_HALTED.format(saved.halt)), now)
        reply, made = _reply([call], now), None
        is_first = all(each.time < saved.settled_at for each in saved.begun)
        batch = saved.transcript.batch_with(reply) if core.ladder.strikes else None
        if is_first and (finding := self._check(batch or reply, now)):
            # A reply earns one strike, since the model cannot heed a note that it has not yet been sent.
            if now < saved.struck_at and finding.severity != "hint":
                if saved.denial:
                    return self._deny(call, saved.denial, now)
            elif made := self._decide(finding, now, reply.tool_calls[0]):
                saved.denial = None if made.effect == "stand" else self._denial_for(made)
                if saved.denial:
                    return self._deny(call, saved.denial, now)
        begun = Begun(call, time.time(), judged=is_first, struck=made is not None)
        saved.begun = [*saved.begun[1 - _REMEMBERED_CALLS :], begun]
        return Answer()

    def _after(self, results: tuple[Result, ...], whole: bool, now: float) -> Answer:
        saved = self._saved
        for result in results:
            if result.call.id not in saved.settled:
                self._pair(result, now)
        if whole or not (saved.marks_replies or any(each.result is None for each in saved.begun)):
            self._settle(now)
        if whole:
            saved.marks_replies, saved.settled, saved.struck_at = True, [], 0.0
        halt = _STOPPED.format(saved.halt) if saved.halt and saved.is_stop_due else None
        return Answer(hint=self._core.take_note(), halt=halt)

    def _pair(self, result: Result, now: float) -> None:
        begun = self._saved.begun
        for at, each in enumerate(begun):
            if each.call.key == result.call.key and (each.result is None or result.call.id):
                failed = result.failed or bool(each.result and each.result.failed)
                begun[at] = replace(each, result=replace(result, failed=failed))
                return
        begun.append(Begun(result.call, now, result=result))

    def _give_up_on_earlier(self, call: Call, now: float) -> bool:
        """Say whether this call was made before, and take that one for a failure if it has no result.

        Some CLIs run no hook after a call that fails. Until it comes again, it may just be slow.
        """
        begun, found = self._saved.begun, False
        for at, each in enumerate(begun):
            if each.time < now and (each.call.name, each.call.arguments) == (call.name, call.arguments):
                found = True
                if each.result is None and not self._saved.marks_replies:
                    begun[at] = replace(each, result=Result(each.call, _NO_RESULT, failed=True))
        return found

    def _settle(self, now: float) -> None:
        """Give the monitors the calls that have ended, as one step."""
        saved = self._saved
        if not (ended := [(each, each.result) for each in saved.begun if each.result]):
            return
        saved.begun, saved.settled_at = [each for each in saved.begun if not each.result], time.time()
        calls, began = [each.call for each, _ in ended], min(now, *(each.time for each, _ in ended))
        reply, progress = _reply(calls, began), self._core.state.progress_count
        # No hook at all runs before a call that the CLI refuses by itself, such as an edit that cannot apply.
        was_judged = all(each.judged for each, _ in ended) or any(each.struck for each, _ in ended)
        finding = None if was_judged or saved.halt or began < saved.struck_at else self._check(reply, began)
        results = [
            ToolResult(call, result.text, result.failed, images=tuple(map(Image, result.images)))
            for call, (_, result) in zip(reply.tool_calls, ended, strict=True)
        ]
        self._commit(reply, began, results, now, calls)
        if finding and self._core.state.progress_count == progress:
            self._decide(finding, now, None)

    def _deny(self, call: Call, note: str, now: float) -> Answer:
        saved, reply = self._saved, _reply([call], now)
        self._commit(reply, now, [ToolResult(reply.tool_calls[0], note, True, blocked=True)], now, [call])
        saved.is_stop_due = saved.halt is not None
        return Answer(denial=note, halt=saved.halt and _STOPPED.format(saved.halt))

    def _denial_for(self, made: Intervention) -> str:
        notes, halt = self._core.notes, self._saved.halt
        if halt:
            return notes.marked(_HALTED.format(halt))
        if made.effect == "abort":  # There is no reply to drop, so its call is denied instead.
            self._core.take_note()
            return notes.write("block", made.finding.evidence, self._core.policy)
        return made.note or ""

    def _check(self, reply: Message, now: float) -> Finding | None:
        core = self._core
        draft = Draft(
            reply, self._saved.transcript.visible(), now - self._saved.asleep, core.state.loopy.value
        )
        answers = core.monitors.answer(Query(core.evidence.total, draft))
        return strongest(reading.finding for answer in reversed(answers) for reading in answer)

    def _decide(self, finding: Finding, now: float, call: ToolCall | None) -> Intervention | None:
        """Decide on a call that is about to run or, without one, on the step that has just ended."""
        core, saved = self._core, self._saved
        turn = core.state.turns - (call is None)
        if (made := core.decide(finding, turn=turn, accomplished=call is None)) is None:
            return None
        if call and finding.severity != "hint":
            saved.struck_at = float("inf") if saved.marks_replies else time.time()
        if made.action == "halt":
            saved.halt, saved.is_stop_due = made.halt_detail, True
        denied = None if made.effect == "stand" else call
        tool = call.name if call else None
        saved.transcript.add(
            Found(made, now, is_after=call is None, denied=denied, halt=saved.halt, tool=tool)
        )
        return made

    def _commit(
        self, reply: Message, began: float, results: list[ToolResult], now: float, calls: list[Call]
    ) -> None:
        core, saved = self._core, self._saved
        saved.settled = [*saved.settled, *(call.id for call in calls if call.id)][-_REMEMBERED_CALLS:]
        core.count_turn()
        # Only results earn hints here, since a hook is shown no text.
        self._observe(Committed(reply, began - saved.asleep), quiet=True)
        hints = self._observe(Results(tuple(results), now - saved.asleep), quiet=saved.halt is not None)
        saved.transcript.add(Said(reply, began, core.state.loopy, blocked=results[0].blocked))
        for each in results:
            message = Message("tool", each.text, each.call.id, each.is_error, each.call.name)
            saved.transcript.add(Said(message, now, blocked=each.blocked))
        for hint in hints:
            saved.transcript.add(Found(hint, now, is_after=True, tool=results[0].call.name))

    def _observe(self, seen: Observation, *, quiet: bool) -> list[Intervention]:
        core = self._core
        return core.take_readings([seen], core.monitors.answer(core.record(seen)), quiet)


def _reply(calls: list[Call], now: float) -> Message:
    """The calls get ids of our own, since a CLI's may be missing or reused."""
    parts = (ToolCall(f"call_{int(now * 1e6):x}_{n}", c.name, c.arguments) for n, c in enumerate(calls))
    return Message("assistant", tuple(parts))
