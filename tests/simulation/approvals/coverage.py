"""Names the situations that a seed has reached, since an invariant says nothing about one that it has not."""

from collections import Counter

from tests.simulation.approvals.invariants import Call, children, decisions, entries, lineage, starts
from tests.simulation.approvals.world import ABSENT_SECONDS, AMPLE_SECONDS, LEVELS
from tests.simulation.invariants import of

WANTED = [
    "approved",
    "denied",
    "expired",
    "withdrawn",
    "withdrawn by a steer",
    "asked at depth 1",
    "asked at depth 2",
    "pending at a loss",
    "pending at a shutdown",
    "pending at a disk full",
    "approved, and started after a loss",
    "approved, and started after a shutdown",
    "an approved pay was interrupted",
    "an approved refund was interrupted",
    "other calls went on",
    "a provider repeated an id",
    "asking again was a loop",
    "a wait past the time budget, by a parent",
    "a wait past the time budget, by a child",
    "answered while paused",
    "answered while running",
    "answered while waiting",
    "answered while at rest",
    "the same answer twice",
    "too late: already",
    "too late: ran out",
    "too late: no longer",
    "a call to an agent approved",
    "a call to an agent denied",
    "a call to an agent expired",
    "a call to an agent withdrawn",
    "steer a child",
    "cancel a child",
    "reopened in another process",
    "a child completed",
    "a child halted",
    "a child failed",
    "a child cancelled",
    "a child restarted, as resumed",
    "a child restarted, as failed",
    "a call from code approved",
    "a call from code denied",
    "a call from code expired",
    "a call from code withdrawn",
    "a call from code replayed, as resumed",
    "a call from code replayed, as failed",
    "a call from code replayed, as reopened",
]


def situations(sim):
    return {name for find in (_requests, _answers, _children, _code) for name in find(sim)}


def _interruptions(sim, since, until):
    return {e.kind for e in entries(sim, "loss", "shutdown", "disk full") if since <= sim.when(e) < until}


def _requests(sim):
    began = starts(sim)
    for request, end in decisions(sim):
        call = Call.shown_in(request)
        yield end.outcome
        yield f"asked at depth {len(lineage(sim, call.run)) - 1}"
        yield from (f"pending at a {kind}" for kind in _interruptions(sim, request.time, end.time))
        if call.tool in LEVELS:
            yield f"a call to an agent {end.outcome}"
        if call.is_from_code:
            yield f"a call from code {end.outcome}"
        if "." in request.call_id:
            yield "a provider repeated an id"
        if end.outcome == "withdrawn" and end.time in map(sim.when, entries(sim, "steer")):
            yield "withdrawn by a steer"
        if any(request.time < time < end.time for time, _ in began):
            yield "other calls went on"
        if start := min((time for time, each in began if each == call and time >= end.time), default=None):
            if any(e.outcome_unknown and e.tool == call.tool for e in of(sim, "tool_finished", call.run)):
                yield f"an approved {call.tool} was interrupted"
            yield from (f"approved, and started after a {k}" for k in _interruptions(sim, end.time, start))
        is_long = sim.plan.seconds == AMPLE_SECONDS and end.time - request.time >= ABSENT_SECONDS
        if is_long and not _interruptions(sim, request.time, end.time):
            yield f"a wait past the time budget, by a {'parent' if call.run == sim.root else 'child'}"
    if any(event.kind == "denied_call" for event in of(sim, "loop_detected")):
        yield "asking again was a loop"


def _answers(sim):
    taken = sim.world.of("taken")
    yield from (f"answered while {answer.status}" for answer in taken)
    if len({answer.call_id for answer in taken}) < len(taken):
        yield "the same answer twice"
    for _, refusal in sim.world.of("refused"):
        yield from (f"too late: {why}" for why in ("already", "ran out", "no longer") if why in refusal)


def _children(sim):
    yield from (entry.kind for entry in entries(sim, "steer a child", "cancel a child"))
    if "at rest" in sim.world.of("steer"):
        yield "reopened in another process"
    for run in children(sim):
        yield f"a child {sim.events[run][-1].status}"
        for restart in of(sim, "run_restarted", run):
            yield f"a child restarted, as {restart.reason}"


def _code(sim):
    """A call that returned before a restart and after it, and began only once, was replayed."""
    began = starts(sim)
    counts = Counter(call for _, call in began)
    for time, call in began:
        if call.is_from_code and counts[call] > 1:
            yield "a call from code ran again"
        elif call.is_from_code:
            returns = [sim.when(e) for e in entries(sim, "returned") if e.what == (call.tool, call.item)]
            for restart in of(sim, "run_restarted", call.run):
                if returns and time <= returns[0] <= restart.time < returns[-1]:
                    yield f"a call from code replayed, as {restart.reason}"
