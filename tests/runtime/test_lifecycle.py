"""The life cycle's promises, checked for every input in every state that can be reached."""

import functools
import itertools

import pytest
from msgspec.structs import replace

from supervisor import RunResult
from supervisor._agents.lifecycle import (
    Abandoned,
    Committed,
    Exited,
    Interrupted,
    Life,
    Paused,
    Phase,
    Restarts,
    Trigger,
    advance,
)

COMPLETED = RunResult("completed", "done")
FAILED = RunResult("failed", None, reason="error", detail="it broke")
HALTED = RunResult("halted", None, reason="loop")
CANCELLED = RunResult("cancelled", None, reason="shutdown")
SUSPENDED = RunResult("suspended", None, reason="shutdown")

EXITS = [
    Exited(result=result, now=0.0, custom=custom, halt=halt, shutdown=shutdown)
    for result, custom, halt, shutdown in itertools.product(
        (COMPLETED, FAILED), (False, True), (None, HALTED), (None, CANCELLED, SUSPENDED)
    )
]
INPUTS = [
    *Trigger,
    *EXITS,
    *map(Interrupted, (FAILED, CANCELLED, SUSPENDED)),
    Paused("requested"),
    Abandoned(SUSPENDED),
    Committed(COMPLETED),
]
EDGES = {
    Phase.NEW: {Phase.STARTING},
    Phase.STARTING: {Phase.RUNNING, Phase.RESTARTING, Phase.ENDING, Phase.SAVING},
    Phase.RUNNING: {Phase.RESTARTING, Phase.ENDING, Phase.SAVING},
    Phase.RESTARTING: {Phase.STARTING, Phase.SAVING},
    Phase.ENDING: {Phase.SAVING},
    Phase.SAVING: {Phase.ENDED},
    Phase.ENDED: {Phase.STARTING},
}
PERMANENT = Restarts("permanent", limit=2, seconds=300)
RUNNING = Life(phase=Phase.RUNNING, started=True)


@functools.cache
def transitions():
    """Each reachable state with each input, and the state that follows."""
    states, seen, found = [Life()], {Life()}, []
    for before in states:
        for happened in INPUTS:
            after = advance(before, happened, PERMANENT)
            found.append((before, happened, after))
            if after not in seen:
                seen.add(after)
                states.append(after)
    return found


def test_the_phases_follow_each_other_as_drawn():
    edges = {phase: set() for phase in Phase}
    for before, _, after in transitions():
        edges[before.phase] |= {after.phase} - {before.phase}
    assert edges == EDGES


def test_an_input_that_changes_nothing_returns_the_state_itself():
    for before, happened, after in transitions():
        assert after is before or after != before or happened == Interrupted(FAILED)


def test_a_run_has_an_outcome_from_its_exit_to_its_next_start():
    for _, _, life in transitions():
        assert (life.outcome is None) == (life.phase in (Phase.NEW, Phase.STARTING, Phase.RUNNING))
        assert (life.result is not None) == (life.phase is Phase.ENDED)


def test_a_run_that_is_over_begins_nothing_and_cannot_be_paused_or_interrupted():
    for before, happened, after in transitions():
        if before.over:
            assert before.stopping
            assert not before.takes_messages
        if before.over and after.over:
            assert (after.paused, after.interruption) == (before.paused, before.interruption), happened


def test_a_result_stands_until_the_run_is_started_again():
    for before, happened, after in transitions():
        if before.result and happened not in (Trigger.START, Trigger.REOPEN):
            assert after.result == before.result


def test_an_interruption_other_than_a_failure_decides_the_outcome():
    for before, _, after in transitions():
        if (
            before.interruption in (CANCELLED, SUSPENDED)
            and before.phase is not Phase.NEW
            and not before.over
        ):
            assert after.interruption == before.interruption
            assert not after.over or after.outcome == before.interruption


def test_only_a_failure_or_a_completion_is_restarted_and_only_up_to_the_limit():
    for _, _, life in transitions():
        assert len(life.restarts) <= PERMANENT.limit
        if life.phase is Phase.RESTARTING:
            assert life.outcome.status in ("failed", "completed")
            assert life.backoff > 0


def test_a_restart_keeps_a_run_paused_finishing_and_draining():
    for before, _, after in transitions():
        if Phase.RESTARTING in (before.phase, after.phase) and before.phase is not after.phase:
            kept = (after.paused, after.finishing, after.draining)
            assert kept == (before.paused, before.finishing, before.draining)


def test_any_run_that_has_a_task_can_be_abandoned():
    for before, happened, after in transitions():
        if isinstance(happened, Abandoned) and before.phase is not Phase.NEW:
            assert after.stopped


def test_resuming_keeps_what_was_stored_and_reopening_forgets_it():
    stored = Life(started=True, paused="requested", finishing=True, restarts=(1.0,))
    assert advance(stored, Trigger.START, PERMANENT) == replace(stored, phase=Phase.STARTING)
    ended = replace(stored, phase=Phase.ENDED, outcome=HALTED, interruption=HALTED)
    assert advance(ended, Trigger.REOPEN, PERMANENT) == Life(phase=Phase.STARTING, started=True)


@pytest.mark.parametrize(
    ("kind", "life", "facts", "phase", "outcome"),
    [
        ("temporary", RUNNING, {"result": FAILED}, Phase.ENDING, FAILED),
        ("transient", RUNNING, {"result": FAILED}, Phase.RESTARTING, FAILED),
        ("transient", RUNNING, {}, Phase.ENDING, COMPLETED),
        ("transient", replace(RUNNING, interruption=FAILED), {}, Phase.RESTARTING, FAILED),
        ("permanent", RUNNING, {}, Phase.RESTARTING, COMPLETED),
        ("permanent", replace(RUNNING, finishing=True), {}, Phase.ENDING, COMPLETED),
        ("permanent", replace(RUNNING, finishing=True), {"result": FAILED}, Phase.RESTARTING, FAILED),
        ("permanent", RUNNING, {"halt": HALTED}, Phase.ENDING, HALTED),
        ("permanent", RUNNING, {"shutdown": CANCELLED, "custom": True}, Phase.ENDING, COMPLETED),
        ("permanent", RUNNING, {"shutdown": SUSPENDED}, Phase.RESTARTING, COMPLETED),
        ("permanent", RUNNING, {"shutdown": SUSPENDED, "custom": True}, Phase.ENDING, SUSPENDED),
    ],
)
def test_what_follows_an_exit(kind, life, facts, phase, outcome):
    exited = replace(Exited(result=COMPLETED, now=0.0), **facts)
    after = advance(life, exited, replace(PERMANENT, kind=kind))
    assert (after.phase, after.outcome) == (phase, outcome)


@pytest.mark.parametrize(("now", "reason"), [(100.0, "restart_limit"), (400.0, "error")])
def test_only_restarts_within_the_window_count_toward_the_limit(now, reason):
    life = replace(RUNNING, restarts=(1.0, 2.0))
    assert advance(life, Exited(result=FAILED, now=now), PERMANENT).outcome.reason == reason
