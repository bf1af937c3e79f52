"""Runs of a coding agent."""

from benchmarks.loopset.transcript import Run

_PARTS = ["cart", "tax", "login", "search", "export", "mailer", "cache", "audit", "refund", "upload", "quota"]


def _source(run: Run, part: str) -> str:
    word, limit = run.rng.choice(run.lang.words), run.rng.randint(2, 99)
    comment = run.rng.choice(run.lang.sentences)
    return f"import log\n\n# {comment}\ndef {part}(x):\n    return x[{word!r}] > {limit}"


def _tests(run: Run, failing: list[str]) -> None:
    lines = [f"FAILED tests/test_{part}.py::test_limit - AssertionError" for part in failing]
    summary = f"{len(failing)} failed, {40 - len(failing)} passed" if failing else "40 passed"
    run.call("shell", "\n".join([*lines, summary]), command="pytest -q")


def _edit(run: Run, part: str, old: str, new: str) -> None:
    run.call("edit", f"Edited src/{part}.py", path=f"src/{part}.py", old=old, new=new)


def _begin(run: Run, fixed: int, left: int) -> list[str]:
    """Mend `fixed` failing tests, and give those that still fail."""
    run.user("Make the test suite pass.")
    failing = run.rng.sample(_PARTS, fixed + left)
    _tests(run, failing)
    for _ in range(fixed):
        part = failing.pop()
        run.call("read", _source(run, part), path=f"src/{part}.py")
        _edit(run, part, "] >", "] >=")
        _tests(run, failing)
    return failing


def fix_tests(run: Run) -> None:
    _begin(run, run.rng.randint(3, 11), 0)


def hard_bug(run: Run) -> None:
    (part,) = _begin(run, 0, 1)
    for other in run.rng.sample(_PARTS, run.rng.randint(3, 7)):
        run.call("read", _source(run, other), path=f"src/{other}.py")
        _edit(run, other, f"def {other}(x):", f"def {other}(x):\n    x = normalise_{other}(x)")
        _tests(run, [part])
    _edit(run, part, "] >", "] >=")
    _tests(run, [])


def batch_edit(run: Run) -> None:
    run.user("Put the licence header on every migration.")
    paths = [f"migrations/{number:04}.sql" for number in range(1, run.rng.randint(12, 60))]
    run.call("shell", "\n".join(paths), command="ls migrations/*")
    for path in paths:
        run.call("prepend", "ok", path=path, text="-- SPDX-License-Identifier: MIT\n")


def wait_for_build(run: Run) -> None:
    run.user("Start the release build, and tell me when it is done.")
    run.call("shell", "Started build 71", command="ci start release")
    states = ["queued"] * run.rng.randint(1, 5)
    states += [
        f"running, {done}% done" for done in sorted(run.rng.sample(range(100), run.rng.randint(5, 20)))
    ]
    for state in [*states, "succeeded"]:
        run.call("shell", f"Build 71: {state}", command="sleep 30; ci status 71")


def same_command(run: Run) -> None:
    failing = _begin(run, run.rng.randint(0, 5), 2)
    for _ in run.stuck():
        _tests(run, failing)


def edit_and_undo(run: Run) -> None:
    failing = _begin(run, run.rng.randint(0, 5), 1)

    def there_and_back() -> None:
        for old, new in [("] >", "] <"), ("] <", "] >")]:
            _edit(run, failing[0], old, new)
            _tests(run, failing)

    there_and_back()
    for _ in run.stuck()[::3]:
        there_and_back()


def guess_paths(run: Run) -> None:
    _begin(run, run.rng.randint(0, 4), 1)
    step = run.rng.choice(["../", "src/", "./"])

    def guess(depth: int) -> None:
        path = step * depth + "settings.cfg"
        run.call("read", f"Error: no such file: {path}", path=path)

    guess(0)
    guess(1)
    for turn in run.stuck():
        guess(turn + 2)


def empty_promises(run: Run) -> None:
    _begin(run, run.rng.randint(0, 4), 1)
    sorry = ["Sorry about that.", "You are right.", "I apologise for the confusion.", "Understood."]
    for _ in run.stuck():
        run.say(f"{run.rng.choice(sorry)} I will now fix the remaining test and run the suite again.")
        run.user("No tool was called. Continue with the task.")


PRODUCTIVE = [fix_tests, hard_bug, batch_edit, wait_for_build]
STUCK = [same_command, edit_and_undo, guess_paths, empty_promises]
