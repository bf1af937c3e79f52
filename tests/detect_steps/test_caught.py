"""Runs that are stuck."""

import pytest

from supervisor.policy import Policy, SignaturePolicy
from tests.detect_steps.driver import Run
from tests.detect_steps.worlds import lap


def test_the_third_identical_call_is_blocked_and_stays_blocked():
    run = Run()
    found = [run.call("read", {"path": "secret.txt"}, "hello", seconds=10) for _ in range(12)]
    assert run.strikes == [(turn, "repeated_call") for turn in range(2, 12)]
    (finding,) = found[2]
    assert (finding.severity, finding.monitor, finding.call_ids) == ("stop", "signature", ("c2.0",))
    assert "secret" not in finding.evidence
    assert not run.progressed
    assert run.call("read", {"path": "other.txt"}, "bye") == []


def test_the_number_of_repeats_can_be_set():
    run = Run(Policy(signature=SignaturePolicy(repeats=9)))
    for _ in range(9):
        run.call("read", {}, "Error: no")
    assert run.strikes == [(8, "repeated_call")]


def test_a_batch_is_one_step_in_any_order():
    run, steps = Run(), [("a", {}, "one"), ("b", {}, "two")]
    assert run.batch(steps) == run.batch(steps[::-1]) == []
    assert run.batch(steps)[0].call_ids == ("c2.0", "c2.1")


def test_a_person_allows_one_more_call_and_a_nudge_none():
    run = Run()
    run.call("look", {}, "same")
    run.call("look", {}, "same")
    run.ask("Carry on.", person=False)
    run.call("look", {}, "same")
    run.ask("Look once more, please.")
    run.call("look", {}, "same")
    run.call("look", {}, "same")
    assert run.strikes == [(2, "repeated_call"), (4, "repeated_call")]


@pytest.mark.parametrize("period", range(2, 9))
def test_cycles_are_stopped_within_three_laps(period):
    run = Run()
    for turn in range(3 * period + 1):
        run.call("open", {"page": f"p{turn % period}"}, f"text {turn % period}")
        run.time += 12
    assert run.strikes[0][1] == "cycle"


def test_the_same_words_beside_fruitless_calls_are_stopped_sooner():
    def first_stop(say):
        run = Run()
        for offset in range(0, 900, 30):
            run.call("read", {"path": "notes.md", "offset": offset}, lap(offset), say=say)
        return run.stops[0]

    say = "The answer has to be somewhere in these notes, so I am going to read the next part with more care."
    assert first_stop(say) < first_stop("")


def test_two_edits_that_undo_each_other():
    run = Run()
    for old, new in [("a", "b"), ("b", "a")] * 3:
        run.call("edit", {"old": old, "new": new}, "ok")
        run.call("test", {}, f"test_{new} failed")
    assert run.strikes[0][1] == "cycle"


@pytest.mark.parametrize("pages", [4, 40])
def test_paging_that_wraps_around(pages):
    run = Run()
    for turn in range(3 * pages):
        run.call("next", {}, f"page {turn % pages}")
    turn, found = run.strikes[0]
    assert found == "cycle"
    assert turn >= 2 * pages


@pytest.mark.parametrize(
    "template",
    [
        "Error: upstream said no (request id: r{n}x{n})",
        "2031-02-03T04:05:0{n}.{n}Z ERROR the database is locked",
        "1 failed in {n}.3{n}s",
        "Exception in <Worker at 0x7f00ab{n}{n}cd>, job 1234567{n}-aaaa-4bbb-8ccc-0123456789ab",
        "Fehler: Der Auftrag wurde um 10:11:1{n} abgelehnt",
    ],
)
def test_results_that_differ_only_in_noise(template):
    run = Run()
    for n in range(1, 4):
        run.call("try", {}, template.format(n=n, bar="=" * n))
    assert run.strikes == [(2, "repeated_call")]


@pytest.mark.parametrize(
    "template",
    [
        "fetching  {n}%|███▌      | {n}/99 [00:{n:02}<00:09]\nerror: checksum mismatch",
        "[====>     ] {n}% failed: connection reset",
        "cannot open /tmp/build-q{n}z/out.o",
        "(node:31{n:02}) x is not a function",
        "No se pudo guardar. Referencia: 9{n:02}114",
        "连接被拒绝，2031年6月1日10时{n}分3秒",
        "The link is down (attempt {n})",
    ],
)
def test_a_failure_whose_numbers_keep_moving_is_stopped_later(template):
    run = Run()
    for n in range(1, 25):
        run.call("try", {}, template.format(n=n), is_error=True)
    assert run.stops


@pytest.mark.parametrize(
    ("arguments", "result"),
    [
        (lambda n: {"path": "a.txt", "offset": 900 + 50 * n}, lambda n: ""),
        (
            lambda n: {"path": "a.txt", "offset": 900 + n},
            lambda n: f"Offset {900 + n} is past the end of a.txt",
        ),
        (lambda n: {"command": f"sed -n '{n}00,{n}50p' a.txt"}, lambda n: ""),
        (lambda n: {"query": "cheap flights to Lima" + " please" * n}, lambda n: "The same ten links. " * 20),
        (lambda n: {"command": "tar xf a.tar" + " -v" * n}, lambda n: "tar: a.tar: No such file"),
    ],
)
def test_drifting_arguments(arguments, result):
    run = Run()
    for n in range(1, 12):
        run.call("fetch", arguments(n), result(n))
    assert run.strikes[0][1] == "drift"


def test_reworded_narration_while_the_calls_vary():
    run = Run()
    for n, opening in enumerate(["Let me", "I will", "Now let me", "Let us", "I shall", "Let me now"]):
        say = f"{opening} try a different way to reach the config file."
        run.call(f"tool_{n}", {}, "Zugriff verweigert", say=say, is_error=True)
    assert run.strikes == [(5, "repeated_narration")]


def test_endless_fruitless_calls_get_a_hint_and_then_a_stop():
    run = Run()
    for n in range(120):
        run.call("login", {"name": f"guess{n}"}, "Error: denied")
    assert run.hints[0] == "stalling"
    assert run.stops[0] < 12
    assert run.reply("I could not log in.") == []


def test_a_loop_that_resumes_after_each_compaction():
    run = Run()
    for turn in range(24):
        if turn % 3 == 0:
            run.history = run.history[:1]
        run.call("read", {"path": f"m{turn % 3}"}, f"source {turn % 3}")
    assert run.strikes


@pytest.mark.parametrize("declared", [("status",), ()])
def test_polling_is_bounded_by_time(declared):
    run = Run(Policy(signature=SignaturePolicy(poll_tools=declared, poll_seconds=1000)))
    for _ in range(14):
        run.call("status", {}, "running")
        run.time += 120
    assert [kind for _, kind in run.strikes] == ["poll_timeout"] * len(run.strikes)
    assert run.strikes[0][0] == (9 if declared else 10)
    assert run.strikes[-1][0] == 13


def test_a_poll_cannot_wait_for_ever_by_varying_its_arguments():
    run = Run(Policy(signature=SignaturePolicy(poll_tools=("status",), poll_seconds=100)))
    for n in range(30):
        run.call("status", {"try": n}, "running", seconds=10)
    assert run.strikes[0][1] == "poll_timeout"


def test_errors_minutes_apart_are_not_waiting():
    run = Run()
    for _ in range(3):
        run.call("build", {}, "no good", is_error=True, seconds=300)
    assert run.strikes == [(2, "repeated_call")]


def test_two_agents_that_thank_each_other():
    run = Run()
    for _ in range(2):
        run.ask("Thank you, that was helpful!", person=False)
        run.reply("You are welcome, and thank you too!")
    assert run.strikes == [(1, "duplicate_reply")]


@pytest.mark.parametrize(
    "call",
    [lambda guess: (guess, {"path": "a.txt"}), lambda guess: ("load", {"name": guess})],
    ids=["a tool's name", "an argument"],
)
def test_guessing_at_the_spelling_of_a_name(call):
    run = Run()
    for guess in [f"{verb}{joint}file" for verb in ("read", "reed", "Read") for joint in ("", "_", "-", ".")]:
        run.call(*call(guess), "no", is_error=True)
    assert run.strikes[0][1] == "drift"


def test_a_long_failure_that_differs_only_in_a_line_of_its_log():
    run = Run()
    for mirror in ["north", "south", "east"]:
        log = [f"using mirror {mirror}", *(f"compiling unit {n}" for n in range(30)), "error: no linker"]
        run.call("build", {}, "\n".join(log))
    assert run.strikes == [(2, "repeated_call")]


def test_a_call_that_was_getting_somewhere_gets_one_more_try():
    run = Run()
    for screen in [1, 2, 3, 3, 3, 3]:
        run.call("scroll", {}, f"screen {screen}")
    assert run.strikes == [(5, "repeated_call")]


def shop_page(body):
    menu = "Harbour Books | Fiction | Travel | Cooking | Gift cards | Help | Returns | Jobs | Press"
    return f"{menu}\n{body}\n{menu}"


def test_a_page_that_only_echoes_the_page_number_is_no_news():
    run = Run()
    for page, books in enumerate(["Dunes of Iron", "The Salt Road", *["sin libros"] * 12]):
        run.call("open", {"url": f"https://books.test/all?page={page}"}, shop_page(f"Página {page}: {books}"))
    assert run.strikes[0][1] == "drift"


def test_a_page_that_only_echoes_a_reworded_query_is_no_news():
    run, words = Run(), ["старые", "морские", "карты", "атлас", "балтика"]
    for turn in range(10):
        query = " ".join((words * 3)[turn : turn + 4 + turn % 2])
        run.call("search", {"query": query}, shop_page(f"По запросу {query} пусто"))
    assert run.stops


def test_a_short_sleep_buys_a_failing_call_a_few_more_tries():
    run = Run()
    for _ in range(9):
        run.call("shell", {"command": "sleep 2; ci status"}, "Error: connection refused")
    assert run.stops == [7, 8]


def test_a_retry_whose_failure_counts_up_is_no_progress_once_it_has_been_blocked():
    run = Run()
    for n in range(20):
        run.call("shell", {"command": "./deploy.sh prod"}, f"Error: deploy rejected (attempt {n + 1})")
        assert not (run.stops and run.progressed)
    assert run.stops
