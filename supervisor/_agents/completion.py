"""One run's claims to be done, and what comes of those that fail its output type or its checklist."""

import json
from collections.abc import Sequence
from typing import Any

from supervisor._agents.outcome import NoOutput
from supervisor._agents.output_type import Answer, Invalid, OutputType
from supervisor._guard.intervention import Intervention
from supervisor._journal.records import OUTPUT, AgentState, Packed, Stage
from supervisor._turn.session import Session
from supervisor._wire.schemas import as_property
from supervisor._wire.text import json_object
from supervisor.checks._checklist import Checklist, Unmet
from supervisor.detect._types import Finding, Prompt
from supervisor.events import CompletionRejected
from supervisor.messages import Message, ToolCall, ToolResult, ToolSchema
from supervisor.tools import tool

_CUT_SHORT = ("length", "repetition")


@tool(idempotent=True)
async def finish_task(summary: str) -> str:
    """Say that the task is complete. This is checked, and you are told if anything is missing.

    Args:
        summary: Your final answer.
    """
    return summary


def with_typed_finish(tools: Sequence[ToolSchema], kind: OutputType) -> tuple[ToolSchema, ...]:
    """Have `finish_task` take a value of the output type in place of a summary."""
    parameters = as_property(kind.schema, "answer")
    return tuple(
        ToolSchema(each.name, each.description, parameters) if each.name == finish_task.name else each
        for each in tools
    )


class Misfit(Unmet, frozen=True):
    """An answer does not have the output type, so the checklist was not run on it."""


class Completion:
    def __init__(self, session: Session, checklist: Checklist, kind: OutputType | None) -> None:
        self._kind = kind
        self._session = session
        self._checklist = checklist
        self.stage: Stage = "idle"
        self._accepted: Answer | None = None
        self.finish: str | None = None
        """Why the last reply ended."""
        self.baseline: dict[str, str] | None = None
        self.satisfied: set[str] = set()
        self.fewest_missing: int | None = None
        self.missing: tuple[str, ...] = ()
        """What the last claim lacked, in words."""
        self.invalid_answers = 0
        """Since the last one that had the output type, or since a person wrote."""
        self._rejected_at: int | None = None

    @property
    def output(self) -> Any:
        """The last accepted answer. A typed agent that has none cannot complete, so it raises `NoOutput`."""
        if self._accepted is None and self._kind:
            raise NoOutput("cancelled", "no_output", "it was told to finish before it had given an answer")
        return self._accepted.value if self._accepted else None

    def restore(self, state: AgentState) -> None:
        self.stage, self.finish = state.stage, state.finish
        self.invalid_answers = state.invalid_answers
        self.baseline, self.satisfied = state.baseline, set(state.satisfied)
        self.fewest_missing, self.missing = state.fewest_missing, state.missing

    def restore_output(self, stored: Packed | None) -> None:
        if stored is None:
            return
        try:
            self._accepted = Answer("", self._kind.unpack(stored) if self._kind else stored.data)
        except Invalid:  # The type has changed, so the model must answer again.
            self.stage = "claimed" if self.stage == "idle" else self.stage

    def accept(self, answer: Answer) -> None:
        self.stage, self._accepted = "idle", answer
        if (recorder := self._session.recorder).active:
            recorder.put("value", OUTPUT, self._kind.pack(answer) if self._kind else Packed(answer.text))

    async def begin(self) -> None:
        if self._checklist and self.baseline is None:
            self.baseline = await self._checklist.baseline()
            self._session.recorder.touch()

    def read(self, reply: str) -> Answer | Misfit:
        if self._kind is None:
            return Answer(reply, reply)
        if self.finish == "refusal" and reply == self._session.transcript.messages[-1].text:
            return Misfit("output_type", "The provider declined to answer.")
        try:
            return self._kind.read(reply, is_cut=self.finish in _CUT_SHORT)
        except Invalid as error:
            return Misfit("output_type", str(error))

    def read_call(self, call: ToolCall) -> Answer | Misfit:
        """Read a typed `finish_task`. Models also give the answer as JSON text, or as the arguments."""
        given, readings = json_object(call.arguments) or {}, [call.arguments]
        if len(given) == 1 and (name := next(iter(given))) in ("answer", "summary"):
            as_json = json.dumps(given[name], ensure_ascii=False)
            readings[:0] = [given[name], as_json] if isinstance(given[name], str) else [as_json]
            if self._kind and name not in self._kind.schema.get("properties", ()):
                readings.pop()
        found = [self.read(text) for text in readings]
        return next((each for each in found if isinstance(each, Answer)), found[0])

    async def review(self, answer: Answer | Misfit) -> list[Unmet]:
        if isinstance(answer, Misfit):
            return [answer]
        self.invalid_answers = 0
        unmet = await self._checklist.review(answer.text, self.baseline or {}, self.satisfied)
        if not unmet:
            self._session.guard.set_rejected(False)
            self.fewest_missing, self.missing = None, ()
        return unmet

    async def send_back(self, unmet: Sequence[Unmet]) -> None:
        """Put what is missing in the history. Raises `Halted` at the top of the ladder."""
        session = self._session
        self.stage = "working"
        with session.recorder.together():
            text, strike = self._reject(unmet)
            session.transcript.add(Message("user", text))
            if not isinstance(unmet[0], Misfit):  # which has a limit and a reason of its own
                await session.observe(Prompt(text, False, session.clock()))
            self.enforce(strike)

    def refuse(self, call: ToolCall, unmet: Sequence[Unmet]) -> tuple[ToolResult, Intervention | None]:
        """The result for a `finish_task`, and the strike to `enforce` once that is in the history."""
        text, strike = self._reject(unmet)
        return ToolResult(call, text, is_error=True, blocked=True), strike

    def enforce(self, strike: Intervention | None) -> None:
        """Raises `Halted` at the top of the ladder, or once an invalid answer has had all its tries.

        That holds in observe-only mode too, since such a run could not complete.
        """
        session, policy, count = self._session, self._session.policy, self.invalid_answers
        if count > policy.escalate_after * (len(session.guard.providers) - 1) + policy.halt_after:
            self.invalid_answers = 0
            detail = f"{count} answers in a row did not fit the output type. The last: {self.missing[0]}"
            session.halt("invalid_output", detail)
        session.enforce(strike)

    def _reject(self, unmet: Sequence[Unmet]) -> tuple[str, Intervention | None]:
        session = self._session
        hide_pieces = session.reporter.secrets.hide_pieces
        self.missing = tuple(f"{each.name}: {hide_pieces(each.text)}" for each in unmet)
        detail = session.guard.notes.disarm("\n".join(f"- {line}" for line in self.missing))
        session.reporter.emit(CompletionRejected, missing=tuple(each.name for each in unmet), detail=detail)
        if self._rejected_at == session.guard.state.turns:
            session.charge(turns=1)  # or an agent that never generates would have no limit
        session.budget.forget_mentions()
        self._rejected_at = session.guard.state.turns
        if self._kind and isinstance(unmet[0], Misfit):
            return self._reject_misfit(detail, self._kind)

        fewest = len(unmet) + 1 if self.fewest_missing is None else self.fewest_missing
        stuck = session.guard.state.rejected and len(unmet) >= fewest
        if session.guard.state.rejected and not stuck:
            session.guard.progressed()
        session.guard.set_rejected(True)
        self.fewest_missing = min(fewest, len(unmet))
        text = session.guard.notes.marked(
            f"The task is not complete. Put this right, then finish again.\n{detail}\n"
        )
        if not stuck:
            return text, None
        evidence = "the task was called complete again, with no progress on what is missing"
        finding = Finding("unearned_completion", evidence, "stop", "progress")
        return text, session.decide(finding, accomplished=True)

    def _reject_misfit(self, detail: str, kind: OutputType) -> tuple[str, Intervention | None]:
        """These are counted here and not by the ladder, whose strikes any progress would clear."""
        session, guard = self._session, self._session.guard
        was_told = any(kind.instructions in each.text for each in session.transcript.messages)
        ask = "Answer again, with JSON that fits the schema." if was_told else kind.instructions
        text = guard.notes.marked(f"That answer cannot be used.\n{detail}\n{ask}\n")
        retries, self.invalid_answers = self.invalid_answers, self.invalid_answers + 1
        has_fallback = guard.ladder.rung + 1 < len(guard.providers)
        if not (has_fallback and retries and retries % session.policy.escalate_after == 0):
            return text, None
        evidence = f"{self.invalid_answers} answers in a row did not fit the output type"
        finding = Finding("invalid_output", evidence, "escalate", "progress")
        return text, session.decide(finding, accomplished=True)
