"""Loops in which no call repeats, each beside the good work that looks most like it."""

import base64
import json
import random
import struct
import zlib

import pytest

from supervisor.messages import Image, Message
from supervisor.policy import Policy
from tests.detect_steps.driver import Run
from tests.detect_steps.worlds import GOODS, LOOKS, lap

THINGS = [f"{look}_{thing}" for look in LOOKS[:3] for thing in GOODS]
NOTICES = {
    "en": (
        ["The lift is fixed", "The lift works again", "Our lift is running"],
        ["now.", "today.", "at last."],
    ),
    "ru": (
        ["Лифт уже починили", "Лифт снова работает", "Наш лифт исправен"],
        ["сегодня.", "наконец.", "утром."],
    ),
    "zh": (
        ["电梯已经修好了", "电梯恢复运行了", "我们的电梯正常了"],
        ["，请放心。", "，谢谢。", "，可以用。"],
    ),
}


def rewordings(language, count=24):
    rng, (heads, tails) = random.Random(0), NOTICES[language]
    return [" ".join((*rng.sample(heads, 2), rng.choice(tails))) for _ in range(count)]


def screenshot(scene, stray):
    """A grey PNG of 64 by 48 pixels, in which one pixel is wrong."""
    pixels = bytearray(random.Random(scene).randbytes(64 * 48))
    pixels[stray * 131 % len(pixels)] ^= 1
    rows = b"".join(b"\0" + pixels[at : at + 64] for at in range(0, len(pixels), 64))
    chunks = [(b"IHDR", struct.pack(">IIBBBBB", 64, 48, 8, 0, 0, 0, 0)), (b"IDAT", zlib.compress(rows))]
    png = b"\x89PNG\r\n\x1a\n"
    for name, data in [*chunks, (b"IEND", b"")]:
        png += struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))
    return (Image(f"data:image/png;base64,{base64.b64encode(png).decode()}"),)


def first_stop(run):
    return next(finding for _, finding in run.findings if finding.severity == "stop")


@pytest.mark.parametrize("failures", [["FAILED test_sum"], ["错误：日期不对", "错误：金额不对"]])
@pytest.mark.parametrize("say", ["", "That did not help. I have another idea."])
def test_thrashing(failures, say):
    run = Run()
    for n in range(12):
        run.call("edit", {"path": "sum.py", "new": f"return round(total, {n})"}, "ok", say=say)
        run.call("shell", {"command": "make check"}, failures[n % len(failures)])
    assert 10 <= run.stops[0] <= 20
    assert first_stop(run).kind == "no_progress"


def test_a_finding_gives_counts_that_can_be_checked_and_quotes_nothing():
    run = Run()
    while not run.stops:
        run.call("edit", {"path": "secret.py", "new": f"return round(total, {run.turn})"}, "ok")
        run.call("shell", {"command": "make check"}, "FAILED test_secret")
    checks_again = run.stops[0] // 2 - 1
    said = f"{checks_again} changes in the last {2 * checks_again - 1} turns left a check failing as before"
    assert first_stop(run).evidence == said


def test_after_a_block_the_next_try_runs_and_a_fix_ends_the_matter():
    run = Run()
    while not run.stops:
        run.call("shell", {"command": "make check"}, "FAILED test_sum")
        run.call("edit", {"path": "sum.py", "new": f"return round(total, {run.turn})"}, "ok")
    assert run.call("edit", {"path": "sum.py", "new": "return round(total, 99)"}, "ok") == []
    assert run.call("shell", {"command": "make check"}, "All 9 tests pass") == []
    assert run.progressed


def test_a_check_with_one_old_error_after_each_edit_of_another_file():
    run = Run()
    for name in THINGS:
        run.call("read", {"path": f"{name}.ts"}, f"export const {name} = load()")
        run.call("edit", {"path": f"{name}.ts", "old": "load()", "new": "await load()"}, "ok")
        run.call("shell", {"command": "tsc"}, "legacy.ts(3,20): error TS7016")
    assert run.strikes == []


@pytest.mark.parametrize("language", NOTICES)
@pytest.mark.parametrize("to_one", [True, False])
def test_a_message_in_other_words_to_one_person_and_to_many(language, to_one):
    run = Run()
    for n, text in enumerate(rewordings(language)):
        to = "caretaker" if to_one else THINGS[n]
        run.call("send", {"to": to, "text": text}, json.dumps({"ok": True, "id": 900 + n}))
    assert bool(run.strikes) is to_one


@pytest.mark.parametrize("language", NOTICES)
@pytest.mark.parametrize(
    ("tool", "result"),
    [
        ("search", "No results"),
        ("plan", "The plan was saved"),
        ("hand_off", '{"result": null}'),
        ("sub_task", "Blocked: I could not reach the building"),
    ],
)
def test_a_query_a_plan_a_hand_off_or_a_sub_task_in_other_words(language, tool, result):
    run = Run()
    for text in rewordings(language):
        run.call(tool, {"text": text}, result)
    assert run.stops


@pytest.mark.parametrize("language", NOTICES)
def test_one_call_under_a_new_description(language):
    run = Run()
    for text in rewordings(language, 9):
        run.call("shell", {"command": "cat lift.cfg", "description": text}, "no", is_error=True)
    assert run.stops


def test_different_sentences_for_one_file_are_not_descriptions():
    run = Run()
    for look, thing in zip(LOOKS * 2, GOODS + GOODS[::-1], strict=True):
        run.call("append", {"file": "stock.md", "text": f"We have a {look} {thing} for sale."}, "ok")
    assert run.strikes == []


@pytest.mark.parametrize("result", ["404 Not Found", "[]", "没有找到"])
@pytest.mark.parametrize("listed", [True, False])
def test_a_template_with_one_moving_slot_is_probing_unless_its_values_were_given(result, listed):
    names = [name.replace("_", "") for name in THINGS]
    run = Run(task=f"Look into each of {', '.join(names)}." if listed else "Find the price list.")
    for name in names:
        run.call("open", {"shelf": name}, result)
    assert bool(run.stops) is not listed


def test_a_command_that_only_grows():
    run = Run()
    for n in range(1, 12):
        filters = "".join(f" | grep -v {thing}" for thing in GOODS[:n])
        run.call("shell", {"command": f"journalctl -u shop{filters}"}, "")
    assert first_stop(run).kind == "drift"


@pytest.mark.parametrize("moves", [True, False])
def test_clicks_a_few_pixels_apart(moves):
    run, rng = Run(), random.Random(0)
    for n in range(20):
        at = [640 + rng.randrange(9), 510 + rng.randrange(9)]
        run.call("click", {"at": at}, "", images=screenshot(n * moves, stray=n))
    assert bool(run.strikes) is not moves


@pytest.mark.parametrize("moves", [True, False])
def test_a_screenshot_that_differs_by_a_pixel(moves):
    run = Run()
    for n in range(6):
        run.call("screenshot", {}, "", images=screenshot(n * moves, stray=n))
    assert run.stops[:1] == ([] if moves else [2])


@pytest.mark.parametrize("url", ["data:image/png;base64,iVBORw0KGgo", "data:image/png;base64,iVBORw0KGgoAé"])
def test_a_damaged_picture_is_compared_as_it_is(url):
    run = Run()
    for _ in range(3):
        run.call("screenshot", {}, "", images=(Image(url),))
    assert run.stops == [2]


@pytest.mark.parametrize("copies", [True, False])
def test_one_file_under_new_names(copies):
    run = Run()
    for n in range(25):
        text = lap(0) if copies else "\n".join(f"{THINGS[n]} goes with {other}" for other in GOODS)
        run.call("write", {"path": f"report_v{n}.md", "content": text}, "ok")
    assert bool(run.strikes) is copies


def test_one_message_hidden_by_its_id():
    run = Run()
    for n in range(8):
        run.call("send", {"to": "ops", "text": "The deploy has finished."}, f'{{"message": {17 + n}}}')
    assert run.stops


def test_a_read_hidden_by_a_harness_footer():
    run, left = Run(), 900_000
    for n, name in enumerate([*GOODS[:4], *["lamp"] * 8]):
        left -= 2000 + 700 * (n % 3)
        run.call("read", {"path": f"{name}.txt"}, f"It is {LOOKS[GOODS.index(name)]}.\n<left>{left}</left>")
    assert run.stops


@pytest.mark.parametrize("same_hits", [True, False])
def test_reshuffled_hits(same_hits):
    run, rng = Run(), random.Random(0)
    for n, query in enumerate(rewordings("en", 14)):
        hits = rng.sample(THINGS[:6] if same_hits else THINGS[2 * n :][:6], 6)
        lines = (
            f"{rank}. All about the {hit}, and how to care for {hit}" for rank, hit in enumerate(hits, 1)
        )
        run.call("search", {"query": query}, "\n".join(lines))
    assert bool(run.strikes) is same_hits


def test_laps_at_shifted_offsets():
    run = Run()
    for offset in range(0, 800, 37):
        run.call("read", {"path": "stock.txt", "offset": offset}, lap(offset))
    assert run.stops[0] > 3
    assert "already been seen" in first_stop(run).evidence


@pytest.mark.parametrize(("compactions", "stopped"), [(1, False), (5, True)])
def test_laps_after_each_compaction(compactions, stopped):
    run = Run()
    for n in range(compactions + 1):
        for name in GOODS[:6]:
            run.call("read", {"path": f"{name}.py"}, f"the source of {name[::-1]}")
        run.history = [Message("user", "A summary.")]
        run.ask(f"This is summary {n} of the work so far. Carry on.")
    assert bool(run.stops) is stopped


@pytest.mark.parametrize("language", NOTICES)
@pytest.mark.parametrize("prompt", ["Use a tool, please.", "Round {n} of 99. Keep working.", None])
def test_talk_without_work(language, prompt):
    run = Run()
    for n, text in enumerate(rewordings(language)):
        run.exchange(text, prompt.format(n=n)) if prompt else run.reply(text)
    assert run.stops


def test_agents_that_acknowledge_each_other_in_ever_other_words():
    run, rng = Run(), random.Random(0)
    parts = ["Got it, thank you.", "Noted on my side.", "Nothing more from me.", "All good here.", "Agreed."]
    for _ in range(25):
        run.exchange(" ".join(rng.sample(parts, 3)), " ".join(rng.sample(parts, 3)))
    assert run.stops


def test_the_call_that_was_promised_always_passes():
    run = Run()
    for text in rewordings("en"):
        run.exchange(text, "Use a tool, please.")
    assert run.stops
    assert run.call("repair", {"what": "lift"}, "ok") == []


@pytest.mark.parametrize("receipt", ["", "ok", "Pressed Tab", "已按下", '{"success": true}'])
def test_a_short_run_of_one_key(receipt):
    run = Run()
    for _ in range(18):
        run.call("press", {"key": "Tab"}, receipt)
    assert run.strikes == [(17, "repeated_call")]


def test_patience_moves_the_point_at_which_the_score_stops_a_run():
    def first(patience):
        run = Run(Policy(signature={"patience": patience}, progress={"budget": 99}))
        for name in THINGS:
            run.call("login", {"name": name}, "Error: denied")
        return run.stops[:1]

    assert first(1.5) < first(2.5) < first(4)
    assert first(100) == []
