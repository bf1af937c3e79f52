"""Waiting, and repeats that were asked for."""

import pytest

from supervisor.policy import Policy, SignaturePolicy
from tests.detect_steps.driver import Run


@pytest.mark.parametrize("status", ["lint: failed (allowed)\nbuild: running", "Status: läuft. Fehler: keine"])
@pytest.mark.parametrize("inside", [False, True])
def test_a_slow_poll_may_mention_a_failure(status, inside):
    run = Run()
    for _ in range(15):
        run.call("status", {}, status, seconds=120 * inside)
        run.time += 120 * (not inside)
    assert run.findings == []


def test_a_brisk_poll_is_waiting_for_ten_minutes():
    run = Run()
    for _ in range(25):
        run.call("status", {}, "running")
        run.time += 30
    assert run.stops == [23, 24]


@pytest.mark.parametrize(
    "command", ["sleep 120; curl site", "sleep 2m && curl site", "Start-Sleep -Seconds 120; curl site"]
)
@pytest.mark.parametrize("clocked", [False, True])
def test_a_declared_sleep_counts_once_as_time(command, clocked):
    run = Run(Policy(signature=SignaturePolicy(poll_seconds=1000)))
    for _ in range(12):
        run.call("shell", {"command": command}, "Connection refused", is_error=True, seconds=120 * clocked)
    assert run.strikes == [(11, "poll_timeout")]


@pytest.mark.parametrize(
    ("arguments", "waits"),
    [({"seconds": 120}, True), ({"minutes": 1}, True), ({"ms": 120}, False), ({"job": 120}, False)],
)
def test_a_wait_between_polls_in_a_recording_without_times(arguments, waits):
    run = Run()
    for _ in range(12):
        run.call("wait", arguments, "ok")
        run.call("status", {}, "running")
    assert (run.stops == []) is waits


@pytest.mark.parametrize(
    ("task", "times"),
    [("Run the test 10 times.", 10), ("Click it five times.", 5), ("把测试运行8次", 8)],
)
def test_a_call_may_be_made_as_often_as_was_asked(task, times):
    run = Run(task=task)
    for _ in range(times + 1):
        run.call("act", {}, "ok", say="Once more.")
    assert [(turn, finding.kind) for turn, finding in run.findings] == [(times, "repeated_call")]
