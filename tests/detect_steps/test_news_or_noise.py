"""Results that differ a little: which differences are news."""

import json
import random
import uuid

import pytest

from supervisor.messages import Image, Message
from tests.detect_steps.driver import Run
from tests.detect_steps.worlds import GOODS, LOOKS


def some_id(n):
    return str(uuid.UUID(int=random.Random(n).getrandbits(128)))


@pytest.mark.parametrize(
    "result",
    [
        lambda n: f"The restore is running. Remaining: {900 - 30 * n}s",
        lambda n: f"The replica is {900 - 30 * n} seconds behind the primary",
        lambda n: f'{{"state": "recovering", "replayed": "2031-06-01T{n:02}:00:00Z"}}',
        lambda n: f"Now viewing the commit a1{some_id(n)[:8]} on the branch main",
        lambda n: f"The player is at 00:{n:02}:30",
        lambda n: json.dumps({"status": "created", "currency": "EUR", "code": some_id(n)}),
        lambda n: json.dumps({"id": 1000 + 7 * n, "status": "failed", "queue": "mail"}),
        lambda n: f"Your attack failed to stun, but dealt {3 + n * 7 % 5}. Troll: {200 - 7 * n} health",
        lambda n: f"Error: the link dropped after {10_000 * (n + 1)} bytes",
    ],
)
def test_an_id_a_time_or_a_gauge_may_be_the_news(result):
    run = Run()
    for n in range(20):
        run.call("next", {}, result(n))
    assert run.findings == []


def test_a_success_that_is_new_only_in_an_id_drains_the_budget_slowly():
    run = Run()
    for n in range(100):
        run.call("submit", {}, f"The form was put in the queue as {some_id(n)}")
    assert run.strikes[0] == (97, "no_progress")


def test_pages_of_a_log_that_differ_only_in_ids_and_times():
    run = Run()
    for page in range(40):
        lines = (
            f"2031-06-01T10:{page:02}:{n:02}Z served request {some_id(page * 20 + n)}" for n in range(20)
        )
        run.call("read", {"offset": 20 * page}, "\n".join(lines))
    assert run.findings == []


@pytest.mark.parametrize(
    ("template", "turn"),
    [
        ("read tcp 10.0.0.4:4{n}017->10.0.0.9:5432: reset by peer", 2),
        ("(node:312{n}) x is not a function", 2),
        ("No se pudo guardar. Referencia: 9{n}114", 2),
        ("连接被拒绝，2031年6月1日10时{n}分3秒", 2),
        ("403 at 6/1/2031 10:0{n} AM", 2),
        ("Доступ запрещён, заняло {jitter} мс", 3),
    ],
)
def test_failures_that_differ_only_in_numbers_that_measure_nothing(template, turn):
    run = Run()
    for n, jitter in enumerate([410, 630, 220, 540, 310]):
        run.call("try", {}, template.format(n=n, jitter=jitter), is_error=True)
    assert run.strikes[0] == (turn, "repeated_call")


@pytest.mark.parametrize(
    ("arguments", "echo"),
    [
        (lambda n: {"offset": 5 * n}, lambda n: {}),
        (lambda n: {"page": n}, lambda n: {"page": n, "next": n + 1}),
        (lambda n: {"cursor": some_id(n)}, lambda n: {"next_cursor": some_id(n + 1)}),
    ],
)
def test_paging_that_wraps_around_while_the_position_rises(arguments, echo):
    run = Run()
    for n in range(14):
        run.call("list", arguments(n), json.dumps({"items": GOODS[n % 4 :][:6], **echo(n)}))
    assert run.strikes[0] == (10, "drift")


@pytest.mark.parametrize(
    "reply",
    [
        "The file is shorter than the offset ({at}). It has 812 lines.",
        "Zeilen {first}-{last} von 812",
        '{{"offset": {at}, "next": {last}, "items": []}}',
    ],
)
def test_reads_past_the_end_that_echo_the_offset(reply):
    run = Run()
    for at in range(1000, 2000, 100):
        run.call("read", {"offset": at, "limit": 100}, reply.format(at=at, first=at + 1, last=at + 100))
    assert run.strikes[0] == (6, "drift")


@pytest.mark.parametrize(
    ("key", "stride", "reply"),
    [
        ("page", 1, "Stored page {at}: 20 items"),
        ("offset", 50, "Copied 50 rows from offset {at}"),
        ("offset", 50, "Status 200 for the rows from {at}"),
        ("cursor", 7, '{{"items": [], "next_cursor": "{at}0"}}'),
    ],
)
def test_paging_with_a_terse_reply_goes_on(key, stride, reply):
    run = Run()
    for at in range(0, 60 * stride, stride):
        run.call("copy", {key: at}, reply.format(at=at))
    assert run.findings == []


@pytest.mark.parametrize("scene", ["Turn {n}. You bump into a wall.", "A wall.\nScore: 10 Moves: {n}"])
def test_a_wall_with_a_count_of_moves(scene):
    run = Run()
    for n in range(8):
        run.call("go", {"way": "north"}, scene.format(n=n))
    assert run.stops[0] <= 5


def test_the_same_page_with_fresh_references():
    run = Run()
    for n in range(10, 40, 4):
        run.call(
            "click", {"ref": f"e{n}"}, f'- heading "Log in" [ref=e{n + 1}]\n- button "Go" [ref=e{n + 4}]'
        )
    assert run.stops[0] <= 4


@pytest.mark.parametrize("result", ["", "(no output)"])
def test_one_long_narration_beside_mute_searches_gets_one_hint(result):
    run = Run()
    for word in GOODS + LOOKS:
        say = "I see the problem now. The settings are not loaded. Let me check once more."
        run.call("grep", {"pattern": word}, result, say=say)
    assert run.hints == ["repeated_narration"]
    assert run.strikes == []


def test_a_reply_that_is_only_an_image_is_not_empty():
    run = Run()
    assert run.check(Message("assistant", (Image("data:image/png;base64,AAAA"),))) == []
