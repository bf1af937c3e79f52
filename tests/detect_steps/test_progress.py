"""What counts as progress, and what it earns."""

import pytest

from supervisor.policy import Policy, ProgressPolicy
from tests.detect_steps.driver import Run

TIGHT = Policy(observe_only=True, progress=ProgressPolicy(budget=5))
SUMMARIES = [
    "=== {failed} failed, {passed} passed in 0.3s ===",
    "Ran 50 tests in 0.1s\n\nFAILED (failures={failed})",
    "Tests run: 50, Failures: {failed}, Errors: 0\nBUILD FAILURE",
    "Сбоев: {failed}. Ошибка сборки",
]


def earned(run):
    """How many turns more than its budget a run may now waste."""
    start = run.turn
    for _ in range(20):
        run.call("look", {}, "same")
    return next(turn for turn, kind in run.strikes if kind == "no_progress") - start - 7


def test_a_fix_is_progress_though_the_success_is_familiar():
    run = Run()
    run.call("build", {}, "Built.")
    run.call("edit", {"new": "x = ("}, "ok")
    run.call("build", {}, "SyntaxError")
    run.call("edit", {"new": "x = ()"}, "ok")
    run.call("build", {}, "Built.")
    assert run.progressed
    run.call("edit", {"new": "y = 2"}, "ok")
    run.call("build", {}, "Built.")
    assert not run.progressed


def test_a_failure_that_comes_and_goes_by_itself_is_no_fix():
    run = Run()
    for result in ["up", "Error: down"] * 6:
        run.call("ping", {}, result)
    assert run.strikes[0][1] == "cycle"


def test_two_fixes_that_break_each_other_are_a_cycle():
    run = Run()
    for lap, (good, bad) in enumerate(["ab", "ba"] * 8):
        run.call("edit", {"favour": good}, "ok")
        for suite in (bad, good):
            run.call("test", {"suite": suite}, "Error: broken" if suite == bad else "fine")
            assert lap < 6 or not run.progressed
    assert run.strikes[0][1] == "cycle"


def test_a_fix_gives_the_next_failure_a_fresh_start():
    def stops(between):
        run = Run()
        for n, result in enumerate(["Error: one"] * 4 + [between] + ["Error: one"] * 4):
            run.call("edit", {"path": "a.c", "new": f"int limit = {n};"}, "ok")
            run.call("build", {}, result)
        return run.stops

    assert stops("Built.") == []
    assert stops("Error: one") != []


@pytest.mark.parametrize("summary", SUMMARIES)
def test_fewer_failures_after_each_edit_are_progress(summary):
    run = Run()
    for passed in range(10, 45):
        run.call("edit", {"path": "a.c", "new": f"int limit = {passed};"}, "ok")
        run.call("test", {}, summary.format(passed=passed, failed=50 - passed))
        assert run.progressed
    assert run.findings == []
    assert 0.6 < run.loopy.progress < 0.8  # a new error counts half


def test_tests_that_pass_and_fail_by_turns_gain_nothing():
    run = Run()
    for passed in [3, 4] * 5:
        run.call("test", {}, f"{passed} passed, {9 - passed} failed")
    assert run.strikes[0][1] == "cycle"


@pytest.mark.parametrize(
    "arguments",
    [
        lambda text: {"path": "notes.md", "content": f"# Notes on the design\n{text}"},
        lambda text: {"patch": f"+++ b/notes.md\n@@ -1 +1 @@\n+Notes on the design {text}"},
    ],
)
def test_new_content_for_a_file_is_progress_whatever_the_receipt(arguments):
    run, receipt = Run(TIGHT), "The file notes.md has been saved, and can be read again now."
    for n in range(20):
        run.call("write", arguments("more " * n), receipt)
        assert run.progressed
    run.call("write", arguments(""), receipt)
    assert not run.progressed
    assert earned(run) == 2


def test_a_write_that_fails_changes_no_file():
    run = Run()
    for n in range(9):
        run.call("write", {"path": "a.md", "content": "# The notes\n" + "more " * n}, "no", is_error=True)
    assert run.strikes[0][1] == "drift"


def test_a_tool_that_reports_progress_may_give_one_result_for_ever():
    run = Run()
    for _ in range(40):
        run.call("pump", {}, "ok", progressed=True)
        assert run.progressed
    assert run.findings == []
    for _ in range(17):
        run.call("pump", {}, "ok")
    assert run.strikes == [(56, "repeated_call")]


def test_a_result_is_new_only_once_in_the_whole_run():
    run = Run()
    for n in range(200):
        run.call("read", {"n": n}, f"text {n}")
    run.call("read", {"n": 0}, "text 0")
    assert not run.progressed


def test_a_high_loopy_value_tightens_the_turn_detector():
    def found(loopy_value):
        run = Run()
        for n in range(4):
            run.call(f"tool_{n}", {}, "no", say="I will try another way in.", is_error=True)
        run.loopy = type(run.loopy)(loopy_value)
        return [f.kind for f in run.call("tool_4", {}, "no", say="I will try another way in.")]

    assert (found(0.7), found(0.8)) == ([], ["repeated_narration"])
