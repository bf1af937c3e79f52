"""One job that is done to many targets or in many steps, and the plan that keeps track of it."""

import pytest

from tests.detect_steps.driver import Run
from tests.detect_steps.worlds import GOODS, LOOKS

NAMES = [look + thing for look in LOOKS[:4] for thing in GOODS]
LICENCE = "Anyone may use this.\nAnyone may change it.\nKeep this notice.\nThere is no warranty."
OLD, NEW = "import logging\nlog = logging.root", "import structlog\nlog = structlog.get()\nlog.bind()"
LETTER = "Dear {},\nYour card ends soon.\nRenew it online.\nThe fee stands.\nCall us.\nYours,\nThe Club"

JOBS = {
    "one replacement": lambda name: {"path": f"src/{name}.py", "old": OLD, "new": NEW},
    "one insertion": lambda name: {"path": f"src/{name}.py", "old": "import logging", "new": NEW},
    "one patch": lambda name: {"patch": f"*** Update File: src/{name}.py\n-import logging\n+{LICENCE}"},
    "one file in each folder": lambda name: {"path": f"packages/{name}/LICENCE", "text": LICENCE},
    "a letter for each name": lambda name: {"path": f"letters/{name}.txt", "text": LETTER.format(name)},
    "one comment on each ticket": lambda name: {"ticket": 4100 + 7 * NAMES.index(name), "text": LICENCE},
}


@pytest.mark.parametrize("job", JOBS)
def test_the_same_text_for_many_targets(job):
    run = Run()
    for name in NAMES:
        run.call("apply", JOBS[job](name), "Done.")
    assert run.strikes == []


def test_the_same_text_under_name_after_name_is_no_job():
    run = Run()
    for name in NAMES:
        run.call("apply", {"path": f"notes/{name}.txt", "text": LICENCE}, "Done.")
    assert run.strikes[0][1] == "no_progress"


@pytest.mark.parametrize("works", [True, False])
def test_a_plan_that_is_brought_up_to_date(works):
    run = Run()
    for done, name in enumerate(NAMES[:20]):
        plan = [{"step": f"Write the {n} module", "done": at < done} for at, n in enumerate(NAMES[:20])]
        run.call("plan", {"steps": plan}, "The list has been stored. Keep using it to track how far you are.")
        if works:
            run.call("write", {"path": f"src/{name}.py", "text": f"def {name}():\n    return {done}"}, "ok")
    assert bool(run.stops) is not works


@pytest.mark.parametrize(("gain", "stopped"), [(0.6, False), (0.001, True), (-0.6, True)])
def test_edits_that_make_a_failing_check_faster(gain, stopped):
    run = Run()
    for n, name in enumerate(NAMES[:14]):
        run.call("edit", {"path": "query.sql", "old": f"join {name}", "new": f"join {name}_index"}, "ok")
        run.call("shell", {"command": "pytest -k speed"}, f"FAILED: took {9.8 - n * gain:.3f}s, limit 1.0s")
    assert bool(run.stops) is stopped


@pytest.mark.parametrize("bad_row", [3, 15_041, 333_333, 999_998])
def test_a_search_by_halves_may_fail_many_times_in_a_row(bad_row):
    run, good, bad = Run(), 0, 1_000_000
    while bad - good > 1:
        rows = (good + bad) // 2
        good, bad = (good, rows) if rows >= bad_row else (rows, bad)
        result = "Error: the input is not valid" if bad == rows else "Checked."
        run.call("shell", {"command": f"head -n {rows} stock.csv | ./check"}, result)
    assert run.strikes == []


def test_a_search_that_does_not_close_in_is_stopped():
    run = Run()
    for rows in range(1_000, 21_000, 1_000):
        run.call("shell", {"command": f"head -n {rows} stock.csv | ./check"}, "Error: the input is not valid")
    assert run.strikes[0][1] == "drift"
