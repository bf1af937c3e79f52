"""The events by which an intervention is reported."""

from collections.abc import Sequence
from typing import Any

from supervisor._events.reporter import Reporter
from supervisor._guard.intervention import Intervention
from supervisor.detect import call_signature
from supervisor.events import Event, LoopDetected, Saving, ToolBlocked
from supervisor.messages import ToolCall


def identifier(reporter: Reporter, intervention: Intervention) -> str:
    return f"{reporter.run}/{intervention.number}"


def emit(reporter: Reporter, kind: type[Event], intervention: Intervention, **fields: Any) -> None:
    finding = intervention.finding
    reporter.emit(
        kind,
        intervention=identifier(reporter, intervention),
        turn=intervention.turn,
        monitor=finding.monitor,
        kind=finding.kind,
        evidence=finding.evidence,
        **fields,
    )


def emit_detected(
    reporter: Reporter, intervention: Intervention, position: int, saved: Saving | None
) -> None:
    finding = intervention.finding
    emit(
        reporter,
        LoopDetected,
        intervention,
        action=intervention.decided,
        enforced=intervention.action is not None,
        strikes=intervention.strikes,
        channel=finding.channel,
        offset=finding.offset,
        onset=finding.onset,
        since=intervention.since,
        position=position,
        saved=saved,
    )


def emit_blocked(reporter: Reporter, intervention: Intervention, calls: Sequence[ToolCall]) -> None:
    for call in calls:
        emit(
            reporter,
            ToolBlocked,
            intervention,
            tool=call.name,
            call_id=call.id,
            signature=call_signature(call),
        )
