"""What must be true of every seed. Each function takes a simulation that has been played."""

import json
from collections import Counter
from itertools import takewhile

from supervisor import Marker, Message
from tests.runtime.kit import assert_grows, assert_valid, ever_shown, on_screen
from tests.simulation.world import FORGED, MARK, PLANTED, POISON

_IN_FLIGHT_SECONDS = 1.0
"""A request or call that has passed the gate may still wait this long for the simulated disk."""


def of(sim, kind, run=None):
    runs = sim.events.values() if run is None else [sim.events[run]]
    return [event for events in runs for event in events if event.type == kind]


def requests(sim, run):
    return [entry.what for entry in sim.world.log if entry.kind == "request" and entry.run == run]


def said(sim, run):
    """The run's messages, with those that compaction removed. Some are there more than once."""
    return [*sim.histories[run], *(message for each in requests(sim, run) for message in each.messages)]


def count(sim, *kinds):
    return sum(entry.kind in kinds for entry in sim.world.log)


def every_run_ends_for_a_reason(sim):
    assert not sim.world.of("hang")
    for events in sim.events.values():
        assert (events[0].type, events[-1].type) == ("run_started", "run_finished")
    for end in of(sim, "run_finished"):
        assert end.reason != "error" or PLANTED in end.detail, end
        assert end.reason != "monitor_failed" or sim.plan.policy.strict
        if end.status == "cancelled" and end.run == sim.root:
            assert count(sim, "cancel") or (count(sim, "shutdown") and not sim.plan.journal)
    for restart in of(sim, "run_restarted"):
        assert restart.reason != "failed" or any(w in restart.detail for w in (PLANTED, "provider")), restart


def events_are_gapless_and_never_undone(sim):
    for events in sim.events.values():
        assert [event.seq for event in events] == list(range(1, len(events) + 1))
    published = [e for e in sim.world.of("event") if getattr(e, "reason", None) != "journal_failed"]
    assert len({(event.run, event.seq) for event in published}) == len(published)
    for event in published:
        assert sim.events.get(event.run, [])[event.seq - 1 : event.seq] == [event]


def no_committed_turn_is_lost(sim):
    for run, history in sim.histories.items():
        turns = of(sim, "turn_committed", run)
        assert [event.turn for event in turns] == list(range(len(turns)))
        if sim.plan.journal or not of(sim, "history_compacted", run):
            assert [event.text for event in turns] == [m.text for m in history if m.role == "assistant"]


def aborted_attempts_go_nowhere(sim):
    assert POISON[:12] not in repr((sim.world.of("tool"), sim.histories))
    assert POISON[:12] not in repr({m for each in sim.world.of("request") for m in each.messages})
    for _, _, items in sim.lives:
        assert on_screen(items) == "".join(item.text for item in items if isinstance(item, Message))
        assert not (sim.plan.policy.buffered and POISON[:12] in ever_shown(items))


def history_is_valid_and_only_grows(sim):
    for run in sim.events:
        for request in (sent := requests(sim, run)):
            assert_valid(request.messages)
            assert request.messages[1].parts[0] == sent[0].messages[1].parts[0], "the task has gone"
        assert_grows(sent, len(of(sim, "history_compacted", run)))


def only_passed_calls_run_and_none_twice(sim):
    calls = {c.id: c for run in sim.events for message in said(sim, run) for c in message.tool_calls}
    keys = {c.id: (c.name, json.loads(c.arguments).get("item")) for c in calls.values()}
    settled = [event.call_id for event in of(sim, "tool_finished") + of(sim, "tool_blocked")]
    assert len(settled) == len(set(settled))
    blocked = {event.call_id for event in of(sim, "tool_blocked")}
    allowed = Counter(key for call_id, key in keys.items() if call_id not in blocked)
    fresh_starts = 1 + sum(event.reason != "resumed" for event in of(sim, "run_restarted", sim.root))
    fresh_starts += len(of(sim, "completion_rejected"))

    ran, finished = Counter(), set()
    for life, _, kind, what, _ in sim.world.log:
        if kind == "event" and what.type == "tool_finished":
            finished.add(keys.get(what.call_id))
        elif kind == "tool" and what[0] == "look":
            ran[what, life] += 1
            assert ran[what, life] <= allowed[what], what
            assert what not in finished, what
        elif kind == "tool":
            ran[what] += 1
            assert ran[what] <= (fresh_starts if what[1].startswith("from code") else allowed[what]), what


def notes_are_short_and_cannot_be_forged(sim):
    assert all(len(event.note) < 500 for event in of(sim, "steered"))
    for run, events in sim.events.items():
        marks = {MARK.match(event.note)[0] for event in events if event.type == "steered"}
        results = (message.text for message in set(said(sim, run)) if message.role == "tool")
        assert not any(mark + FORGED in text for text in results for mark in marks)


def no_loop_is_shipped_silently(sim):
    texts = {m.text for run in sim.events for m in set(said(sim, run))}
    for events, _, items in sim.lives:
        markers = [item for item in items if isinstance(item, Marker)]
        assert not any(marker.text in text for marker in set(markers) for text in texts)
        aborted, recovered = False, 0
        own = (event for event in events if event.run == sim.root)
        for event in takewhile(lambda event: event.type != "run_finished", own):  # where its stream ends
            recovered += aborted and event.type == "turn_committed"
            if event.type in ("turn_aborted", "turn_committed", "run_restarted"):
                aborted = event.type == "turn_aborted"
        assert sum(marker.reason in ("loop", "halt") for marker in markers) >= recovered


def loops_are_not_faults(sim):
    assert sum(event.kind != "spend_cap" for event in of(sim, "provider_failed")) <= count(sim, "fault")


def monitors_fail_only_when_made_to(sim):
    for event in of(sim, "monitor_failed"):
        assert PLANTED in event.detail or "detector_seconds" in event.detail, event
        assert event.outcome in ("restarted", "halted" if sim.plan.policy.strict else "bypassed")


def a_slow_subscriber_is_told_what_it_missed(sim):
    for events, slow, _ in sim.lives:
        assert sum(event.count if event.type == "events_missed" else 1 for event in slow) == len(events)


def hard_budgets_hold(sim):
    """Each running agent may overshoot by one reply, and a crash may forget one reply of each."""
    plan, bills = sim.plan, sim.world.of("bill")
    budgets, crashes = 1 + count(sim, "send", "steer", "unpause"), count(sim, "loss", "disk full")
    agents = 1 + min(len(sim.events) - 1, plan.children_at_once)

    def within(limit, amounts, renewals):
        rest = sorted(amounts, reverse=True)[agents * (renewals + crashes) :]
        return limit is None or sum(rest) <= limit * renewals + 1e-9

    assert plan.turns is None or len(of(sim, "turn_committed")) <= budgets * (plan.turns + agents - 1)
    assert within(plan.tokens, [tokens for _, tokens, _ in bills], budgets)
    assert within(plan.cost, [cost for _, _, cost in bills], budgets)
    for at, endpoint in enumerate(plan.endpoints):
        assert within(endpoint.settings["spend_cap"], [c for name, _, c in bills if name == f"p{at}"], 1)
    idle = of(sim, "run_paused") + of(sim, "run_restarted") + of(sim, "run_waiting")
    if plan.seconds and budgets == 1 and all(getattr(e, "waiting_for", "") == "provider" for e in idle):
        busy = [entry.time for entry in sim.world.log if entry.kind in ("request", "tool", "bill")]
        assert max(busy, default=0) <= plan.seconds + _IN_FLIGHT_SECONDS


def a_paused_or_stopped_run_starts_nothing(sim):
    held = {}
    for life, time, kind, what, _ in sim.world.log:
        if kind in ("pause", "shutdown"):
            held[life, kind] = time
        elif kind == "unpause" or (kind == "event" and what.type in ("run_continued", "run_finished")):
            if kind == "unpause" or what.run == sim.root:
                held.pop((life, "pause"), None)
        elif kind in ("request", "tool"):
            for why in ("pause", "shutdown"):
                assert time <= held.get((life, why), time) + _IN_FLIGHT_SECONDS, f"a {kind} after a {why}"


def success_is_earned(sim):
    if sim.plan.check_passes is not None and sim.events[sim.root][-1].status == "completed":
        assert any(sim.world.of("check"))
        assert sim.world.of("check")[-1] or count(sim, "loss", "disk full", "shutdown")


def messages_are_read_once(sim):
    plan, completed = sim.plan, sim.events[sim.root][-1].status == "completed"
    for text in sim.world.of("delivered"):
        assert sum(text in message.text for message in sim.histories[sim.root]) <= 1
        if completed and not (plan.custom or plan.mentions):
            assert any(text in message.text for message in said(sim, sim.root)), text


def restarts_are_bounded(sim):
    for run in sim.events:
        reasons = Counter(event.reason for event in of(sim, "run_restarted", run))
        assert reasons["failed"] + reasons["completed"] <= sim.plan.max_restarts * (1 + reasons["reopened"])


ALL = [
    every_run_ends_for_a_reason,
    events_are_gapless_and_never_undone,
    no_committed_turn_is_lost,
    aborted_attempts_go_nowhere,
    history_is_valid_and_only_grows,
    only_passed_calls_run_and_none_twice,
    notes_are_short_and_cannot_be_forged,
    no_loop_is_shipped_silently,
    loops_are_not_faults,
    monitors_fail_only_when_made_to,
    a_slow_subscriber_is_told_what_it_missed,
    hard_budgets_hold,
    a_paused_or_stopped_run_starts_nothing,
    success_is_earned,
    messages_are_read_once,
    restarts_are_bounded,
]
