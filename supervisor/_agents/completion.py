"""One run's claims to be done, and what comes of those that fail its checklist."""

from collections.abc import Sequence

from supervisor._guard.intervention import Intervention
from supervisor._journal.records import OUTPUT, AgentState, Packed, Stage
from supervisor._turn.session import Session
from supervisor.checks._checklist import Checklist, Unmet
from supervisor.detect._types import Finding, Prompt
from supervisor.events import CompletionRejected
from supervisor.messages import Message, ToolCall, ToolResult
from supervisor.tools import tool


@tool(idempotent=True)
async def finish_task(summary: str) -> str:
    """Say that the task is complete. This is checked, and you are told if anything is missing.

    Args:
        summary: Your final answer.
    """
    return summary


class Completion:
    def __init__(self, session: Session, checklist: Checklist) -> None:
        self._session = session
        self._checklist = checklist
        self.stage: Stage = "idle"
        self.output: str | None = None
        """The built-in loop's last accepted answer."""
        self.finish: str | None = None
        """Why the last reply ended."""
        self.baseline: dict[str, str] | None = None
        self.satisfied: set[str] = set()
        self.fewest_missing: int | None = None
        self.missing: tuple[str, ...] = ()
        """What the last claim lacked, in words."""
        self._rejected_at: int | None = None

    def restore(self, state: AgentState, output: object) -> None:
        self.stage, self.finish = state.stage, state.finish
        self.output = output if isinstance(output, str) else None
        self.baseline, self.satisfied = state.baseline, set(state.satisfied)
        self.fewest_missing, self.missing = state.fewest_missing, state.missing

    def accept(self, answer: str) -> None:
        self.stage, self.output = "idle", answer
        self._session.recorder.put("value", OUTPUT, Packed(answer))

    async def begin(self) -> None:
        if self._checklist and self.baseline is None:
            self.baseline = await self._checklist.baseline()
            self._session.recorder.touch()

    async def review(self, output: str) -> list[Unmet]:
        if not self._checklist:
            return []
        unmet = await self._checklist.review(output, self.baseline or {}, self.satisfied)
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
            await session.observe(Prompt(text, False, session.clock()))
            session.enforce(strike)

    def refuse(self, call: ToolCall, unmet: Sequence[Unmet]) -> tuple[ToolResult, Intervention | None]:
        """The result for a `finish_task`, and the strike to `enforce` once that is in the history."""
        text, strike = self._reject(unmet)
        return ToolResult(call, text, is_error=True, blocked=True), strike

    def _reject(self, unmet: Sequence[Unmet]) -> tuple[str, Intervention | None]:
        session = self._session
        hide_pieces = session.reporter.secrets.hide_pieces
        self.missing = tuple(f"{each.name}: {hide_pieces(each.text)}" for each in unmet)
        detail = session.guard.notes.disarm("\n".join(f"- {line}" for line in self.missing))
        session.reporter.emit(CompletionRejected, missing=tuple(each.name for each in unmet), detail=detail)
        if self._rejected_at == session.guard.state.turns:
            session.charge(turns=1)  # or an agent that never generates would have no limit
        session.budget.forget_mentions()

        fewest = len(unmet) + 1 if self.fewest_missing is None else self.fewest_missing
        stuck = session.guard.state.rejected and len(unmet) >= fewest
        if session.guard.state.rejected and not stuck:
            session.guard.progressed()
        session.guard.set_rejected(True)
        self.fewest_missing, self._rejected_at = min(fewest, len(unmet)), session.guard.state.turns
        text = session.guard.notes.marked(
            f"The task is not complete. Put this right, then finish again.\n{detail}\n"
        )
        if not stuck:
            return text, None
        evidence = "the task was called complete again, with no progress on what is missing"
        finding = Finding("unearned_completion", evidence, "stop", "progress")
        return text, session.decide(finding, accomplished=True)
