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
    assert run.stops == [22, 23, 24]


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
    [("Run the test 10 times.", 10), ("Run it five times.", 9), ("把测试运行8次", 8)],
)
def test_a_call_may_be_made_as_often_as_was_asked(task, times):
    run = Run(task=task)
    for _ in range(times + 1):
        run.call("act", {}, "1 example, 0 failures", say="Once more.")
    assert [(turn, finding.kind) for turn, finding in run.findings] == [(times, "repeated_call")]


@pytest.mark.parametrize(
    "task", ["It often times out. Find the cause.", "This test failed 50 times in CI. Find out why."]
)
@pytest.mark.parametrize(("result", "is_error"), [("no such file", True), ("port = 8080\nhost = db", False)])
def test_a_count_that_is_no_order_excuses_nothing(task, result, is_error):
    run = Run(task=task)
    for _ in range(3):
        run.call("shell", {"command": "cat app.cfg"}, result, is_error=is_error)
    assert run.strikes == [(2, "repeated_call")]


@pytest.mark.parametrize("result", ["Error: no such table", "port = 8080\nhost = db"])
def test_a_slow_model_is_no_poll(result):
    run = Run()
    for name in ["a", "b", "c", "d", "d", "d"]:
        run.time += 90
        run.call("show", {"name": name}, result if name == "d" else f"part {name * 3}")
    assert run.strikes == [(5, "repeated_call")]


def test_a_check_that_takes_long_is_no_poll():
    run = Run()
    for n in range(12):
        run.call("edit", {"path": "lib.rs", "new": f"const LIMIT: u32 = {n};"}, "ok")
        run.call("shell", {"command": "cargo test"}, "running 4 tests\ntest sum ... FAILED", seconds=40)
    assert run.strikes[0][1] == "no_progress"


def test_a_silent_process_may_be_polled_for_ten_minutes():
    run = Run()
    for n in range(130):
        run.call("read_output", {"session": 7}, f"Chunk 1f{n:x}e9a0\nStill running\nOutput:\n", seconds=5)
    assert 120 <= run.stops[0] <= 125


@pytest.mark.parametrize(("pause", "stopped"), [(3600, False), (0, True)])
def test_a_heartbeat_may_get_one_answer_for_ever(pause, stopped):
    run = Run(task=None)
    for _ in range(30):
        run.time += pause
        run.ask("Is there anything to report?", person=False)
        run.reply("Nothing has come in since the last time that I looked at the inbox.")
    assert bool(run.stops) is stopped
    assert stopped or run.findings == []


def test_a_model_that_is_slow_from_its_first_turn_is_no_poll():
    run = Run()
    for _ in range(3):
        run.time += 90
        run.call("show", {"name": "app.cfg"}, "port = 8080\nhost = db")
    assert run.strikes == [(2, "repeated_call")]


def test_a_quick_model_may_wait_ten_minutes_for_a_service_that_is_down():
    run = Run()
    for command in ["uptime", "reboot"]:
        run.time += 3
        run.call("remote", {"command": command}, f"{command} was run on the host")
    for _ in range(20):
        run.call("remote", {"command": "true"}, "Connection refused", is_error=True)
        run.time += 70
    assert 11 <= run.stops[0] <= 13


def test_a_question_in_a_failure_says_of_nothing_that_it_is_under_way():
    run = Run()
    for _ in range(3):
        run.time += 5
        run.call("shell", {"command": "docker ps"}, "Cannot connect to the daemon.\nIs the daemon running?")
    assert run.strikes == [(2, "repeated_call")]


def test_a_series_that_is_longer_than_the_window_is_not_undercounted():
    run = Run(task="Run the test 50 times.")
    for _ in range(51):
        run.call("act", {}, "1 example, 0 failures")
    assert "33 or more times" in run.findings[0][1].evidence
