"""Results that differ a little: which differences are news."""

import json
import random
import uuid

import pytest

from supervisor.detect import call_signature
from supervisor.messages import Image, Message, ToolCall
from tests.detect_steps.driver import Run
from tests.detect_steps.worlds import GOODS, LOOKS


def some_id(n):
    return str(uuid.UUID(int=random.Random(n).getrandbits(128)))


@pytest.mark.parametrize(
    "result",
    [
        lambda n: f"The restore is running. Remaining: {900 - 30 * n}s",
        lambda n: f"The replica is {900 - 30 * n} seconds behind the primary",
        lambda n: json.dumps({"id": 1000 + 7 * n, "status": "failed", "queue": "mail"}),
        lambda n: f"Your attack failed to stun, but dealt {3 + n * 7 % 5}. Troll: {200 - 7 * n} health",
        lambda n: f"Error: the link dropped after {10_000 * (n + 1)} bytes",
    ],
)
def test_a_gauge_is_news(result):
    run = Run()
    for n in range(20):
        run.call("next", {}, result(n))
    assert run.findings == []


@pytest.mark.parametrize(
    "result",
    [
        lambda n: f'{{"state": "recovering", "replayed": "2031-06-01T{n:02}:00:00Z"}}',
        lambda n: f"The player is at 00:{n:02}:30",
        lambda n: json.dumps({"status": "created", "currency": "EUR", "code": some_id(n)}),
    ],
)
def test_a_move_that_gets_only_a_new_id_or_time_is_blocked_as_late_as_one_that_gets_a_receipt(result):
    run = Run()
    for n in range(18):
        run.call("next", {}, result(n))
    assert run.strikes == [(17, "repeated_call")]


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
    for n in range(20):
        run.call("list", arguments(n), json.dumps({"items": GOODS[n % 4 :][:6], **echo(n)}))
    assert run.stops[0] <= 16


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("shares", [(1, 1, 1), (4, 1, 1)])
def test_numbered_items_that_each_have_one_of_a_few_long_answers(seed, shares):
    run, rng = Run(), random.Random(seed)
    roles = [
        f"May {verb}: " + ", ".join(f"every {good}" for good in GOODS * 2) for verb in ("see", "buy", "sell")
    ]
    for user in range(100, 160):
        run.call("permissions", {"user": user}, rng.choices(roles, shares)[0])
    assert run.strikes == []


@pytest.mark.parametrize(
    "reply",
    [
        "The file is shorter than the offset ({at}). It has 812 lines.",
        "Zeilen {first}-{last} von 812",
        '{{"offset": {at}, "items": []}}',
    ],
)
def test_reads_past_the_end_that_echo_the_offset(reply):
    run = Run()
    run.call("read", {"path": "goods.txt", "offset": 0, "limit": 100}, "\n".join(GOODS + LOOKS))
    for at in range(1000, 2500, 100):
        arguments = {"path": "goods.txt", "offset": at, "limit": 100}
        run.call("read", arguments, reply.format(at=at, first=at + 1, last=at + 100))
    assert run.strikes[0][1] == "drift"
    assert run.stops[0] <= 12


def test_empty_pages_that_name_the_next_one_may_be_followed():
    """A scan with a filter, as in DynamoDB, gives these until it reaches the next match."""
    run = Run()
    run.call("scan", {"offset": 0}, "\n".join(GOODS + LOOKS))
    for at in range(1000, 2000, 100):
        run.call("scan", {"offset": at}, json.dumps({"items": [], "next": at + 100}))
    assert run.stops == []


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


@pytest.mark.parametrize(
    "footer",
    [
        lambda n, rng: f"Turn {n}",
        lambda n, rng: f"还剩{500 - n}步",
        lambda n, rng: f"(answered in {rng.randrange(20, 900)} ms)",
    ],
)
@pytest.mark.parametrize("learned", [True, False])
def test_a_number_that_changes_whatever_the_call_is_learned_as_noise(footer, learned):
    run, rng = Run(), random.Random(0)
    for n, thing in enumerate(GOODS[:5] if learned else ()):
        run.call("act", {"do": f"take {thing}"}, f"It is {LOOKS[n]}.\n{footer(n, rng)}")
    for n in range(5, 10):
        run.call(
            "act", {"do": "go north"}, f"{'A wall of bare stone rises before you. ' * 6}\n{footer(n, rng)}"
        )
    # Under one move alone, a number that keeps changing may be what the move achieves.
    assert run.stops[:1] == [7] if learned else all(turn > 2 for turn in run.stops)


def test_a_distance_that_every_move_changes_is_not_noise():
    run = Run()
    for n, way in enumerate(["climb", "swim", "crawl", "jump", *["walk"] * 25]):
        run.call("act", {"do": way}, f"{LOOKS[min(n, 4)]} ground.\nDistance left: {900 - 17 * n - n % 3}")
    assert run.findings == []


def tokens(n):
    return 9_100 + 412 * n + n * n % 60


FOOTERS = {
    "one number": lambda text, n: f"{text}\nTokens used: {tokens(n)}",
    "three": lambda text, n: f"{text}\n<usage>Used: {tokens(n)}/200000; {200_000 - tokens(n)} left</usage>",
    "header": lambda text, n: f"[ctx {tokens(n):,}/128,000 · {tokens(n) / 1280:.1f}%]\n{text}",
    "json": lambda text, n: json.dumps({"data": text, "in": tokens(n), "out": 80, "all": tokens(n) + 80}),
}
CODING = [("view", {"path": f"{thing}.txt"}) for thing in GOODS[:5]]
SUPPORT = [(f"get_{thing}", {"customer": "ada"}) for thing in GOODS[:5]]


def after_other_calls(calls, footer):
    run = Run()
    for n, (name, arguments) in enumerate(calls):
        run.call(name, arguments, footer(f"It is {LOOKS[n]}.", n))
    return run


@pytest.mark.parametrize("footer", FOOTERS.values(), ids=FOOTERS)
@pytest.mark.parametrize("calls", [CODING, SUPPORT], ids=["coding", "support"])
@pytest.mark.parametrize("arguments", [{"path": "tickets/8812.txt"}, {"ticket": "newest"}])
def test_a_token_count_that_other_calls_changed_hides_no_repeat(footer, calls, arguments):
    run = after_other_calls(calls, footer)
    ticket = "The lid of order 5521 arrived cracked on 3 May, and 2 of the 6 mugs were chipped at the rim."
    for n in range(5, 10):
        run.call("fetch", arguments, footer(ticket, n))
    assert run.stops[0] == 7


@pytest.mark.parametrize("footer", FOOTERS.values(), ids=FOOTERS)
@pytest.mark.parametrize("calls", [CODING, SUPPORT], ids=["coding", "support"])
def test_a_gauge_beside_a_token_count_is_still_news(footer, calls):
    run = after_other_calls(calls, footer)
    for n in range(5, 45):
        run.call("export", {}, footer(f"Exported {173 * n + n % 7} of 9000 rows", n))
    assert run.findings == []


def test_a_score_that_every_tool_of_a_game_changes_is_not_noise():
    run = Run()
    for n, tool in enumerate(["climb", "swim", "crawl", "jump", *["dig"] * 25]):
        run.call(tool, {}, f"{LOOKS[min(n, 4)]} ground.\nScore: {7 * n + n % 3}")
    assert run.findings == []


def test_reshuffled_hits_with_new_scores_are_no_news():
    run, rng = Run(), random.Random(0)
    hits = [f"All about the {LOOKS[n]} {GOODS[n]}{', and more' * n}" for n in range(5)] + ["Tram 28 guide"]
    for _ in range(15):
        listed = (f"{hit} (score {rng.uniform(0.5, 0.8):.3f})" for hit in rng.sample(hits, len(hits)))
        run.call("search", {"query": "tram 901 build year"}, "\n".join(listed))
    assert run.stops


def test_a_count_that_keeps_time_with_the_clock_does_not_hide_a_long_wait():
    run = Run()
    for n in range(9):
        run.call("job", {}, f'{{"state": "running", "done": "12%", "minutes": {20 * n}}}', seconds=1200)
    assert run.strikes[0][1] == "poll_timeout"


def test_the_same_page_with_fresh_references():
    run = Run()
    for n in range(10, 400, 30):
        page = "\n".join(f'- link "All of our {name}s" [ref=e{n + at}]' for at, name in enumerate(GOODS * 4))
        run.call(
            "click",
            {"ref": "e3"},
            f"{page}\n" + "\n".join(LOOKS * 3 + [f"{a} {b}" for a in LOOKS for b in GOODS]),
        )
    assert run.stops[0] == 2


def test_one_long_narration_beside_searches_that_find_nothing_gets_one_hint():
    run = Run()
    for word in GOODS:
        say = "I see the problem now. The settings are not loaded. Let me check once more."
        run.call("grep", {"pattern": word}, "No matches", say=say)
    assert run.hints.count("repeated_narration") == 1
    assert run.strikes == []


def test_a_reply_that_is_only_an_image_is_not_empty():
    run = Run()
    assert run.check(Message("assistant", (Image("data:image/png;base64,AAAA"),))) == []


def test_a_rising_count_is_news_after_a_result_with_fewer_numbers():
    run = Run()
    for count in ["12:30:01", "10", "25", "47", "80", "130"]:
        run.call("status", {"path": "build/job.log"}, f"Job 7 has copied these rows: {count}")
    assert run.findings == []


@pytest.mark.parametrize("receipt", ["Wrote {size} bytes", '{{"saved": true, "revision": {n}}}'])
def test_the_number_in_a_receipt_does_not_hide_edits_that_leave_one_failure(receipt):
    run = Run()
    for n in range(12):
        query = "SELECT sum(amount) FROM moves" + " WHERE true" * (n % 3) + " " * n + ";"
        run.call("write", {"path": "stock.sql", "text": query}, receipt.format(size=len(query), n=40 + n))
        run.call("check", {}, "Error: the report has 140, and the count has 128")
    assert run.strikes[0][1] == "no_progress"


@pytest.mark.parametrize(("is_passage", "stopped"), [(True, True), (False, False)])
def test_a_fraction_is_noise_beside_one_passage_and_news_alone(is_passage, stopped):
    run, rng = Run(), random.Random(0)
    passage = (
        "Leave a gap on all sides, and fire the empty kiln once before it is first used for glazed ware."
    )
    for n in range(20):
        query = " ".join(rng.sample(["kiln", "fault", "code", "meaning", "display", "alarm", "cause"], 5))
        run.call("ask", {"text": query}, f"{passage * is_passage} score: {0.31 + n / 100:.2f}")
    assert bool(run.stops) == stopped


def test_a_failure_under_a_new_idempotency_key_each_time():
    run = Run()
    for n in range(12):
        run.call("invoice", {"booking": 55821, "key": some_id(n)}, "The tax number is missing", is_error=True)
    assert run.strikes[0][1] == "drift"


def test_a_search_that_finds_nothing_under_a_rising_meter():
    run = Run()
    for n in range(25):
        run.call("glob", {"pattern": "**/*.proto"}, f"[{21_000 + 900 * n} of 200000]\nNo files matched.")
    assert run.stops


def test_a_receipt_in_another_form_of_the_calls_word():
    run = Run()
    for _ in range(8):
        run.call("scrollen", {"richtung": "unten"}, "gescrollt")
    assert run.findings == []


def test_a_count_in_a_word_problem_excuses_no_call():
    run = Run(task="Un robinet remplit un seau 30 fois par heure. Combien de litres en 7 heures ?")
    for _ in range(3):
        run.call("calculatrice", {"expression": "12*30"}, "360")
    assert run.stops == [2]


def test_numbers_too_large_for_a_float_are_told_apart():
    first, second = (call_signature(ToolCall("", "f", f'{{"x": {x}}}')) for x in ("1e400", "2e500"))
    assert first != second


@pytest.mark.parametrize("first", [7, 2206, 31206])
@pytest.mark.parametrize(
    ("output", "blocked"),
    [
        ("cat: dog.txt: No such file or directory\nExit Code: 1", 2),
        ("Under the porch.", 4),  # A few words with an id pass for a receipt.
    ],
)
def test_a_commands_process_group_is_no_news(first, output, blocked):
    run = Run()
    for n in range(blocked + 1):
        result = f"Output: {output}\nProcess Group PGID: {first + 3 * n}"
        run.call("run_shell_command", {"command": "cat dog.txt"}, result)
    assert run.strikes == [(blocked, "repeated_call")]


def from_codex(rng, output="", state="exited with code 0"):
    """The id may be all digits, all letters, or like a number with a unit."""
    chunk = "".join(rng.choices(rng.choice(["0123456789", "abcdef", "0123456789abcdef"]), k=6))
    return f"Chunk ID: {chunk}\nWall time: {rng.random():.4f} seconds\nProcess {state}\nOutput:\n{output}"


@pytest.mark.parametrize(
    ("output", "code", "blocked"),
    [("cat: dog.txt: No such file or directory", 1, 2), ("Under the porch.", 0, 4)],
)
def test_the_id_and_the_time_that_codex_gives_a_command_are_no_news(output, code, blocked):
    for seed in range(20):
        run, rng = Run(), random.Random(seed)
        for _ in range(blocked + 1):
            run.call(
                "exec_command", {"cmd": "cat dog.txt"}, from_codex(rng, output, f"exited with code {code}")
            )
        assert run.strikes == [(blocked, "repeated_call")], seed


def test_codex_may_run_silent_commands_and_wait_for_one():
    run, rng = Run(), random.Random(0)
    for thing in GOODS:
        for command in (f"mkdir -p shop/{thing}", f"git mv {thing}.md shop/{thing}"):
            run.call("exec_command", {"cmd": command}, from_codex(rng))
    for _ in range(40):
        run.call(
            "write_stdin", {"session_id": 7}, from_codex(rng, state="running with session ID 7"), seconds=7
        )
    assert run.strikes == []


def test_another_tools_chunk_id_is_still_news():
    run = Run()
    for number in range(100, 400, 7):
        run.call("index_next", {}, f"Indexed up to Chunk ID: {number}")
    assert run.strikes == []
