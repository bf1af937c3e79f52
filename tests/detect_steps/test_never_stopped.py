"""Good work that looks repetitive."""

import json
import random

import pytest

from supervisor.detect import Reported
from supervisor.messages import Image, Message
from supervisor.policy import Policy, SignaturePolicy
from tests.detect_steps.driver import Run

POLLS = Policy(signature=SignaturePolicy(poll_tools=("status",)))


def test_a_declared_poll_raises_nothing():
    run = Run(POLLS)
    for _ in range(200):
        run.call("status", {"job": 1}, "running", say="Still waiting.", seconds=5)
    assert run.findings == []
    assert not run.progressed


@pytest.mark.parametrize("shape", ["parallel", "rotation", "sleep", "sleep in the batch", "errors"])
def test_declared_polls_in_any_arrangement(shape):
    run = Run(POLLS)
    polls, sleep = [("status", {"job": n}, "running") for n in range(3)], ("sleep", {"seconds": 1}, "ok")
    batches = {
        "parallel": [polls],
        "rotation": [[poll] for poll in polls],
        "sleep": [polls[:1], [sleep]],
        "sleep in the batch": [[sleep, *polls]],
        "errors": [[("status", {}, "Error: connection refused")], [sleep]],
    }[shape]
    for batch in batches * 40:
        run.batch(batch, say="Checking again.", seconds=1)
    assert run.findings == []


def test_an_undeclared_call_minutes_apart_is_waiting():
    run = Run()
    for _ in range(18):
        run.call("get_build", {}, "queued", say="Checking the build.")
        run.time += 180
    assert run.findings == []


def test_an_undeclared_call_after_a_real_sleep_is_waiting():
    run = Run()
    for _ in range(40):
        run.call("shell", {"command": "make status"}, "queued")
        run.call("shell", {"command": "sleep 20"}, "", seconds=20)
    assert run.findings == []


def test_ticks_may_make_the_same_call_for_days():
    run = Run()
    for _ in range(100):
        run.time += 1800
        run.ask("Look at the inbox.", person=False)
        run.call("inbox", {}, "No new mail.")
    assert run.findings == []


@pytest.mark.parametrize(
    "template",
    [
        "[####      ] {n}%",
        "warning: could not use the cache\n[====>     ] {n}%",
        '{{"state": "running", "error": null, "done": {n}, "at": "2031-04-05T10:00:00Z"}}',
        "The copy is under way and has written 16{n:02}000000 bytes to the disk",
        '{{"table": "orders", "rows": 120{n:02}00}}',
        "FAILED: {n} passed, 3 failed in 1.2s",
        "A line that stays.\n" * 900 + "step {n}\n" + "Another that stays.\n" * 900,
        "{n:08}-aaaa-4bbb-8ccc-0123456789ab",
    ],
    ids=lambda template: template[:20],
)
def test_output_that_moves_is_change(template):
    run = Run()
    for n in range(40):
        run.batch([("look", {}, template.format(n=n)), ("other_job", {}, "finished")])
        assert run.progressed
    assert run.strikes == []


def test_paging():
    run = Run()
    for page in range(80):
        run.call("read", {"path": "log", "offset": page * 50}, f"entries of page {page}", say="Reading on.")
    assert run.findings == []


@pytest.mark.parametrize(
    "result", ["ok", "", "null", "Query OK, 1 row affected", "已保存", '{"ok": true, "errors": []}']
)
@pytest.mark.parametrize(
    "arguments",
    [
        lambda n: {"id": n},
        lambda n: {"command": f"chmod 600 keys/key{n}.pem"},
        lambda n: {
            "sql": f"INSERT INTO guests (id, name, town) VALUES ({n}, '{'von ' * (n % 3)}G{n}', 'Ely')"
        },
        lambda n: {"to": f"guest{n}@example.org", "body": "Your table is booked for eight this evening."},
    ],
)
def test_one_tool_on_many_targets(arguments, result):
    run = Run()
    for n in range(120):
        run.call("apply", arguments(n), result, say="Next one.")
        assert run.progressed
    assert run.findings == []


def test_a_search_of_many_listed_places_that_finds_nothing():
    run = Run()
    run.call("list", {}, "\n".join(f"src/m{n}.py" for n in range(200)))
    for n in range(200):
        run.call("grep", {"pattern": "TODO", "path": f"src/m{n}.py"}, "No matches", say="Next file.")
    assert run.strikes == []


@pytest.mark.parametrize("outcome", ["12 passed in 0.4s", "FAILED test_sum: AssertionError"])
@pytest.mark.parametrize("receipt", ["ok", "Wrote {n} lines", "The file was saved with your change. " * 8])
def test_the_same_checks_after_each_edit(receipt, outcome):
    run = Run()
    for n in range(40):
        content = "def total(xs):\n    return sum(xs)" + " + 1" * n
        path = "a.py" if "passed" in outcome else f"part{n}.py"
        run.call("write", {"path": path, "content": content}, receipt.format(n=n))
        run.call("shell", {"command": "lint"}, "All clean")
        run.call("shell", {"command": "pytest"}, outcome, say="Running the tests again.")
    assert run.strikes == []


def test_a_second_run_of_the_tests_after_a_few_edits():
    run = Run()
    for n in range(4):
        run.call("edit", {"new": f"x = {n}"}, "ok")
        run.call("test", {}, "1 failed")
    assert run.call("test", {}, "1 failed") == []


def test_walking_a_corridor_there_and_back_and_there_again():
    run = Run()
    for way, rooms in [("north", range(1, 16)), ("south", range(14, -1, -1)), ("north", range(1, 20))]:
        for room in rooms:
            run.call("go", {"way": way}, f"You are in a stone corridor, by door {room}.")
    assert run.strikes == []


def test_a_piece_that_moves_down_a_board():
    run = Run()
    for row in range(12):
        run.call("move", {"way": "down"}, "\n".join("#.@.#" if y == row else "#...#" for y in range(12)))
    assert run.findings == []


def test_scrolling_where_only_the_screenshot_changes():
    run = Run()
    for n in range(20):
        run.call("scroll", {}, "Scrolled.", images=(Image(f"data:image/png;base64,{n:04}"),))
    assert run.findings == []


@pytest.mark.parametrize("compaction", ["dropped", "cleared"])
def test_reading_again_what_compaction_removed(compaction):
    run = Run()
    for n in range(30):
        run.call("read", {"path": f"m{n}.py"}, f"source of module {n}")
    cleared = [Message("tool", "[cleared]", m.tool_call_id) if m.role == "tool" else m for m in run.history]
    run.history = cleared if compaction == "cleared" else [Message("user", "A summary.")]
    for n in range(30):
        run.call("read", {"path": f"m{n}.py"}, f"source of module {n}")
    assert run.strikes == []


def test_a_person_may_ask_for_the_same_thing_again_and_again():
    run = Run(Policy(preset="chat"), task=None)
    for _ in range(30):
        run.ask("What is the weather in Oslo?")
        run.call("locate", {"city": "Oslo"}, "59.9, 10.7")
        run.call("weather", {"lat": 59.9}, "4 degrees, rain")
        run.reply("It is 4 degrees and raining in Oslo.")
    assert run.findings == []


def test_reported_progress_counts():
    run = Run()
    for n in range(40):
        run.call("advance", {}, "ok")
        run.observe(Reported(f"stage {n}"))
        assert run.progressed
    assert run.findings == []


@pytest.mark.parametrize(
    ("task", "text"),
    [
        ("Make a table.", "\n".join(f"| server-{n} | eu-west | healthy |" for n in range(300))),
        ("Give me the data.", json.dumps([{"id": n, "active": True} for n in range(300)], indent=2)),
        ("Print an empty board.", "0 0 0 0 0 0 0 0 0 0\n" * 100),
        ("List the paths.", "\n".join(f"- /srv/data/archive/region/north/part-{n}" for n in range(200))),
        (
            "Write a song.",
            "".join(f"Verse {n} goes by\n" + "Row, row, the night is long\n" * 4 for n in range(9)),
        ),
        ("Write 'I will be on time' 200 times.", "I will be on time.\n" * 200),
        ("请把“你好”重复一千遍", "你好" * 1000),
    ],
    ids=lambda value: value[:12],
)
def test_repetitive_answers_that_are_meant(task, text):
    run = Run(task=task)
    run.reply(text)
    assert run.strikes == []


def test_code_shown_again_after_a_small_edit():
    code = "\n".join(f"def step_{n}(x):\n    return x + {n}" for n in range(40))
    run = Run(Policy(preset="chat"))
    run.reply(code)
    run.ask("Make step 7 subtract.")
    assert run.reply(code.replace("x + 7\n", "x - 7\n")) == []


@pytest.mark.parametrize("seed", range(3))
def test_a_productive_run_of_a_thousand_turns(seed):
    rng, run, passing = random.Random(seed), Run(), 0
    versions = dict.fromkeys(range(25), 0)
    while run.turn < 1000:
        module = rng.randrange(25)
        path = f"src/part{module}.py"
        if rng.random() < 0.3:
            run.call("shell", {"command": "ls src"}, "part0.py ... part24.py")
        if rng.random() < 0.3:
            run.call("grep", {"pattern": f"name{rng.randrange(500)}"}, "No matches")
        run.call("read", {"path": path}, f"part {module}, version {versions[module]}", say="Let me look.")
        for left in reversed(range(rng.randint(1, 4))):
            versions[module] += 1
            run.call("edit", {"path": path, "new": f"limit = {versions[module]}"}, "ok", say="Fixing it.")
            fixed = not left or rng.random() < 0.4
            passing += fixed
            result = f"{passing} passed" + ("" if fixed else ", 1 failed") + f" in {rng.random():.2f}s"
            run.call("shell", {"command": "pytest"}, result, say="Running the tests again.")
    assert run.strikes == []
