"""What must be true of approvals and children, besides all that is true of any run."""

import json
from collections import Counter
from typing import NamedTuple

from tests.simulation import invariants
from tests.simulation.approvals.world import AMPLE_SECONDS, FROM_CODE, LEVELS
from tests.simulation.invariants import of, said
from tests.simulation.world import POISON

_STOPPING_SECONDS = 15
"""The longest from a run's interruption to its last event."""
_WRITE_SECONDS = 0.5


class Call(NamedTuple):
    run: str
    tool: str
    arguments: str

    @classmethod
    def of(cls, run, tool, arguments):
        return cls(run, tool, json.dumps(arguments, sort_keys=True))

    @classmethod
    def shown_in(cls, request):
        return cls.of(request.caller_run, request.tool, json.loads(request.arguments))

    @property
    def is_from_code(self):
        return FROM_CODE in self.arguments

    @property
    def item(self):
        arguments = json.loads(self.arguments)
        return arguments.get("item") or arguments.get("task")


def entries(sim, *kinds):
    return [entry for entry in sim.world.log if entry.kind in kinds]


def decisions(sim):
    """Each request, with the event that ended it."""
    decided = {event.call_id: event for event in of(sim, "approval_decided")}
    return [
        (each, decided[each.call_id]) for each in of(sim, "approval_requested") if each.call_id in decided
    ]


def lineage(sim, run):
    return [run, *lineage(sim, parent)] if (parent := sim.events[run][0].parent) else [run]


def children(sim):
    """The call that started each child, by the child's id. One that `ctx.launch` started has none."""
    tasks = {entry.what[0]: entry.what[1] for entry in entries(sim, "launched")}
    return {
        run: Call.of(events[0].parent, events[0].agent, {"task": tasks[run]})
        for run, events in sim.events.items()
        if events[0].parent and not tasks[run].startswith("Do part")
    }


def starts(sim):
    """The time and the call of each start of a tool or a child."""
    tools = [(sim.when(entry), Call.of(entry.run, *entry.what)) for entry in entries(sim, "began")]
    return sorted([*tools, *((sim.events[run][0].time, call) for run, call in children(sim).items())])


def guarded_starts(sim):
    return [
        (t, call)
        for t, call in starts(sim)
        if sim.world.needs_approval(call.tool, json.loads(call.arguments))
    ]


def approvals_by(sim, time, call):
    """How many requests had shown this very call, and been approved, by then."""
    return sum(
        end.outcome == "approved" and end.time <= time and Call.shown_in(request) == call
        for request, end in decisions(sim)
    )


def made_by_models(sim):
    """How often a committed reply made each call."""
    return Counter(
        Call.of(run, call.name, json.loads(call.arguments))
        for run in sim.events
        for message in set(said(sim, run))
        for call in message.tool_calls
    )


def fresh_starts(sim, run, *, after=("completed",)):
    """The times at which a custom agent was started again, for one of these reasons or by its checklist."""
    restarts = [event for event in of(sim, "run_restarted", run) if event.reason in after]
    return [event.time for event in restarts + of(sim, "completion_rejected", run)]


def was_stopped(sim, run, since, until=float("inf")):
    """Whether a steer, an early end or a restart took the run from its calls in this time."""
    for each in lineage(sim, run):
        ends = [e for e in of(sim, "run_finished", each) if e.status != "completed" or each != run]
        restarts = [e for e in of(sim, "run_restarted", each) if e.reason != "resumed"]
        if any(since <= event.time <= until + _STOPPING_SECONDS for event in ends + restarts):
            return True
    steers = entries(sim, "steer", "send") if run == sim.root else entries(sim, "steer a child")
    return any(since <= sim.when(entry) <= until for entry in steers if run in (sim.root, entry.what))


def crashed_after(sim, time):
    """A crash may come between a stop's first effects and its record."""
    return any(0 <= sim.when(entry) - time <= _WRITE_SECONDS for entry in entries(sim, "loss", "disk full"))


def no_unapproved_call_runs(sim):
    for time, call in guarded_starts(sim):
        assert approvals_by(sim, time, call), call


def an_approval_is_good_for_one_start(sim):
    ran = Counter()
    for time, call in guarded_starts(sim):
        ran[call] += 1
        assert ran[call] <= max(approvals_by(sim, time, call), 1), call


def outcomes_are_the_persons(sim):
    """An answer counts only for the request that it names, and one that was taken is never undone."""
    ends = {request.call_id: end for request, end in decisions(sim)}
    for request, end in decisions(sim):
        if end.outcome in ("approved", "denied"):
            answers = [e.what for e in entries(sim, "answer") if request.time <= sim.when(e) <= end.time]
            assert (end.call_id, end.outcome, end.detail or "") in [answer[:3] for answer in answers], end
            assert request.expires is None or end.time <= request.expires, end
        elif end.outcome == "expired":
            assert end.time >= request.expires - 1e-3, end
    for answer in sim.world.of("taken"):
        assert ends[answer.call_id].outcome == answer.outcome, answer
    for entry in entries(sim, "refused"):
        answer, refusal = entry.what
        if "stopped here" not in refusal and not crashed_after(sim, sim.when(entry)):
            assert ends[answer.call_id].outcome != answer.outcome, refusal


def no_request_is_lost(sim):
    asked, decided = of(sim, "approval_requested"), of(sim, "approval_decided")
    assert {event.run for event in asked + decided} <= {sim.root}
    assert len({event.call_id for event in asked}) == len(asked)
    assert sorted(event.call_id for event in decided) == sorted(event.call_id for event in asked)
    assert POISON[:12] not in repr(asked)

    def pending_at(seq):
        return [request.call_id for request, end in decisions(sim) if request.seq <= seq < end.seq]

    for count, seq, pending in sim.world.of("stored"):
        assert (count, pending) == (len(pending), pending_at(seq))
    for seq, pending in sim.world.of("resumed"):
        assert pending == pending_at(seq)
    for request, end in decisions(sim):
        if end.outcome == "withdrawn":
            assert was_stopped(sim, request.caller_run, request.time, end.time) or crashed_after(
                sim, end.time
            ), end


def an_answer_reaches_its_call(sim):
    """An approved call starts, or is reported as interrupted. A model reads the reason for a denial."""
    ran = Counter(call for _, call in starts(sim))
    unknown = Counter((e.run, e.tool) for e in of(sim, "tool_finished") if e.outcome_unknown)
    for request, end in decisions(sim):
        call = Call.shown_in(request)
        if was_stopped(sim, call.run, request.time):
            continue
        if end.outcome == "denied" and not call.is_from_code:
            assert any(end.detail in message.text for message in said(sim, call.run)), end
        elif end.outcome == "approved" and not ran[call]:
            refused = any(call.tool == e.tool and e.is_error for e in of(sim, "tool_finished", call.run))
            unknown[call[:2]] -= 1
            assert unknown[call[:2]] >= 0 or (call.tool in LEVELS and refused), end  # by max_children


def a_call_is_asked_about_once(sim):
    """The end of a launched run voids its family's unused answers, so a reopened child may ask again."""
    made, asked = made_by_models(sim), Counter()
    for request, end in decisions(sim):
        call = Call.shown_in(request)
        restarts = fresh_starts(sim, call.run, after=("completed", "failed", "reopened"))
        reopenings = [e for e in of(sim, "run_restarted", call.run) if e.reason == "reopened"]
        allowed = made[call] + len(reopenings) * (call.run != sim.root)
        asked[call] += 1
        assert asked[call] <= (1 + len(restarts) if call.is_from_code else allowed), request
        asked[call] -= end.outcome == "withdrawn"  # Its caller may yet be reopened.


def a_call_starts_one_child(sim):
    made, started = made_by_models(sim), children(sim)
    for call, count in Counter(started.values()).items():
        assert call.is_from_code or count <= made[call], call
    for run, history in sim.histories.items():
        calls = {}
        for message in history:
            calls |= {call.id: call for call in message.tool_calls}
            if message.role == "tool" and (call := calls[message.tool_call_id]).name in LEVELS:
                wanted = Call.of(run, call.name, json.loads(call.arguments))
                ends = [sim.events[child][-1] for child, each in started.items() if each == wanted]
                assert message.is_error or [end.status for end in ends] == ["completed"], message
                assert message.is_error or (ends[0].output or "") in message.text, message


def a_call_from_code_is_repeated_only_if_it_failed(sim):
    failures = Counter((entry.run, *entry.what) for entry in entries(sim, "raised"))
    for run, call in children(sim).items():
        failures[call.run, call.tool, call.item] += any(
            end.status != "completed" for end in of(sim, "run_finished", run)
        )
    for call, count in Counter(call for _, call in starts(sim) if call.is_from_code).items():
        assert count <= 1 + failures[call.run, call.tool, call.item] + len(fresh_starts(sim, call.run)), call


def a_models_call_runs_once(sim):
    """As `only_passed_calls_run_and_none_twice`, which tells calls apart by their ids."""
    made = made_by_models(sim)
    for call, count in Counter(call for _, call in starts(sim)).items():
        assert call.is_from_code or call.tool == "look" or count <= made[call], call


def waiting_costs_no_time(sim):
    for event in of(sim, "run_finished") + of(sim, "run_paused"):
        assert event.reason != "max_time" or str(AMPLE_SECONDS) not in event.detail, event


ALL = [
    no_request_is_lost,
    no_unapproved_call_runs,
    an_approval_is_good_for_one_start,
    outcomes_are_the_persons,
    an_answer_reaches_its_call,
    a_call_is_asked_about_once,
    a_call_starts_one_child,
    a_call_from_code_is_repeated_only_if_it_failed,
    a_models_call_runs_once,
    waiting_costs_no_time,
    *(each for each in invariants.ALL if each is not invariants.only_passed_calls_run_and_none_twice),
]
