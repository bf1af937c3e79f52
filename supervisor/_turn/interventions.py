"""Deciding what to do about a finding, and carrying that out on a session."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.structs import replace

from supervisor._guard import ladder
from supervisor._guard.ladder import Chosen, Decision, Suspected
from supervisor._turn import savings_estimate
from supervisor._turn.budget import Budget
from supervisor._turn.transcript import BATCH_BLOCKED
from supervisor.detect import call_signature
from supervisor.detect._types import Finding
from supervisor.errors import UsageError
from supervisor.events import Escalated, Event, LoopDetected, Saving, Steered, ToolBlocked
from supervisor.messages import ToolCall, ToolResult
from supervisor.policy._policy import NoteKind

if TYPE_CHECKING:
    from supervisor._turn.session import Session

_RE_ASK = Finding("re_ask", "the person has asked the same thing again", "hint", "turn")
_REQUESTED = Finding("requested", "a person asked for the next provider", "hint", "operator")


class Intervention(Struct, frozen=True):
    id: str
    finding: Finding
    decision: Decision
    turn: int
    position: int


NO_INTERVENTION = Intervention("", Finding("none", "", "hint"), ladder.NOTHING, 0, 0)


def decide(
    session: "Session",
    finding: Finding,
    position: int = 0,
    *,
    turn: int | None = None,
    same_structure: bool = False,
    accomplished: bool = False,
    saved: Saving | None = None,
) -> Intervention:
    """Move the ladder for a finding, and report it. The caller carries out the decision.

    `saved` is what an abort would save.
    """
    providers = len(session.settings.chain)
    turn = session.turns if turn is None else turn
    decision = session.advance(Suspected(finding, turn, position, providers, same_structure, accomplished))
    if decision.action is None:
        return replace(NO_INTERVENTION, decision=decision)
    intervention = _begin(session, finding, decision, turn, position)
    if decision.action == "halt":
        saved = savings_estimate.of_halt(_budgets(session), session.last_request) or saved
    if session.policy.observe_only or decision.action == "steer":
        saved = None
    if saved:
        session.saved = session.saved[0] + saved.tokens, session.saved[1] + saved.cost
    emit(
        session,
        LoopDetected,
        intervention,
        action=decision.action,
        enforced=not session.policy.observe_only,
        strikes=session.ladder.strikes,
        channel=finding.channel,
        offset=finding.offset,
        onset=finding.onset,
        since=min(session.progress_turn, turn),
        position=session.transcript.length,
        saved=saved,
    )
    return replace(intervention, decision=ladder.NOTHING) if session.policy.observe_only else intervention


def steer(session: "Session", intervention: Intervention, kind: NoteKind = "steer") -> None:
    if intervention.decision.action == "steer":
        session.transcript.note = session.notes.write(kind, intervention.finding.evidence, session.policy)
        emit(session, Steered, intervention, note=session.transcript.note)


def steer_re_ask(session: "Session") -> None:
    steer(session, _begin(session, _RE_ASK, Decision("steer"), session.turns, 0), "re_ask")


def block(session: "Session", intervention: Intervention, calls: Sequence[ToolCall]) -> dict[str, ToolResult]:
    """Write the results of calls that will not run."""
    note = session.notes.write("block", intervention.finding.evidence, session.policy)
    results = {}
    for call in calls:
        at_fault = call.id in intervention.finding.call_ids
        text = note if at_fault else BATCH_BLOCKED
        results[call.id] = ToolResult(call, text, is_error=True, blocked=True)
        emit(
            session,
            ToolBlocked,
            intervention,
            tool=call.name,
            call_id=call.id,
            signature=call_signature(call),
        )
    return results


def climb(session: "Session", intervention: Intervention) -> None:
    """Carry out an escalation or a halt, if that was the decision."""
    if intervention.decision.action == "escalate":
        chain = session.settings.chain
        names = chain[intervention.position].name, chain[session.ladder.rung].name
        emit(session, Escalated, intervention, from_provider=names[0], to_provider=names[1])
    elif intervention.decision.action == "halt":
        session.halt("loop", f"{intervention.finding.evidence}, after {session.ladder.strikes} strikes")


def enforce(session: "Session", intervention: Intervention | None) -> None:
    """Carry out a decision whose call or message has already been answered."""
    if intervention:
        steer(session, intervention)
        climb(session, intervention)


def escalate(session: "Session") -> None:
    """Move to the next fallback because a person asks. Raises `UsageError` if there is none."""
    names = [endpoint.name for endpoint in session.settings.chain]
    at = max(session.ladder.rung, names.index(session.provider) if session.provider in names else 0)
    if session.policy.observe_only:
        raise UsageError(f"run {session.reporter.run} is only observed, so its provider never changes")
    if at + 1 >= len(names):
        after = f" after {names[at]!r}" if names else ""
        raise UsageError(f"run {session.reporter.run} has no fallback{after} to escalate to")
    climb(session, _begin(session, _REQUESTED, session.advance(Chosen(at + 1)), session.turns, at))


def emit(session: "Session", kind: type[Event], intervention: Intervention, **fields: Any) -> None:
    finding = intervention.finding
    session.reporter.emit(
        kind,
        intervention=intervention.id,
        turn=intervention.turn,
        monitor=finding.monitor,
        kind=finding.kind,
        evidence=finding.evidence,
        **fields,
    )


def _begin(
    session: "Session", finding: Finding, decision: Decision, turn: int, position: int
) -> Intervention:
    session.interventions += 1
    return Intervention(f"{session.reporter.run}/{session.interventions}", finding, decision, turn, position)


def _budgets(session: "Session") -> list[Budget]:
    return [session.budget, *(_budgets(session.parent) if session.parent else ())]
