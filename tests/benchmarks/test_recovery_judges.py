"""The judges, prompts and table of `benchmarks.recovery`."""

import itertools

import pytest

from benchmarks.recovery import answers, judges, prompts, report
from benchmarks.recovery.answers import UNSUPERVISED, Answer
from benchmarks.recovery.prompts import Prompt
from supervisor._guard.markers import after_loop

WORDS = ["".join(letters) for letters in itertools.product("bdfgklmnps", "aeiou", "bdfgklmnps")]
SENTENCE = "The ferry went back across the river to fetch the next cart. "


def fresh(start, count):
    """Sentences in which no word comes twice."""
    return "".join(" ".join(WORDS[at : at + 10]) + ". " for at in range(start, start + count, 10))


HEALTHY, LOOPING = fresh(0, 200), fresh(0, 50) + SENTENCE * 20


@pytest.mark.parametrize(
    "text",
    [
        LOOPING,
        fresh(0, 120) * 2,
        "".join(f"{number}. A red kite over the hill\n" for number in range(1, 30)),
        "-" * 1000,
        "ha" * 1200,
        "我们去河边看船。" * 120,
    ],
    ids=["sentence", "long period", "counting", "signs", "no spaces", "chinese"],
)
def test_repetition_to_the_end_is_a_loop(text):
    assert (judges.has_loop(text), judges.ends_in_loop(text)) == (True, True)


@pytest.mark.parametrize(
    "text",
    [
        "",
        HEALTHY,
        "".join(fresh(40 * verse, 40) + fresh(400, 30) for verse in range(4)),
        "".join(f"| {word} | {number} |\n" for number, word in enumerate(WORDS[:60])),
        "The primes are 2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31 and 37.",
    ],
    ids=["empty", "prose", "chorus", "table", "numbers"],
)
def test_healthy_text_is_no_loop(text):
    assert (judges.has_loop(text), judges.ends_in_loop(text)) == (False, False)


@pytest.mark.parametrize("loop", [LOOPING, "".join(f"{number}. Plum\n" for number in range(1, 13))])
def test_a_loop_that_the_answer_got_out_of_is_still_in_it(loop):
    text = loop + fresh(200, 100)
    assert (judges.has_loop(text), judges.ends_in_loop(text)) == (True, False)


def test_a_stub_is_short():
    assert judges.is_stub("See the manual." + " " * 200)
    assert not judges.is_stub(SENTENCE * 2)


@pytest.mark.parametrize(
    ("text", "garbled"),
    [
        (HEALTHY, False),
        (" ".join(WORDS[:70]), True),
        ("It was " + "".join(WORDS[:12]), True),
        ("(Note 0123abcd: try again) " + SENTENCE, True),
        (SENTENCE + "\ufffd", True),
        (f"```\n{''.join(WORDS[:12])}()\n```", False),
        ("```\nprint(rows[0)\n```", True),
        ("```\nprint(rows)\nThat is all.", True),
    ],
)
def test_garbling(text, garbled):
    assert judges.is_garbled(text) is garbled


@pytest.mark.parametrize(
    ("text", "correct"), [("X is 17.", True), ("x is 170", False), ("x is 17.5", False), ("17", False)]
)
def test_a_correct_answer_has_every_expected_word_whole(text, correct):
    assert judges.is_correct(text, ["x", "17"]) is correct


def test_no_prompt_is_in_both_sets_or_begins_another():
    texts = [prompt.text for name in prompts.SETS for prompt in prompts.load(name)]
    assert not any(one.startswith(other) for one, other in itertools.permutations(texts, 2))


def answer(arm, name, text, ending, retries=0):
    return Answer(
        prompt_set="tuning",
        model="135M",
        arm=arm,
        prompt=Prompt("story", name, 0, expected=("bab",)),
        pieces=[text],
        ending=ending,
        tokens=10,
        seconds=1,
        retries=[{}] * retries,
        last_retry_tokens=1 if text.endswith("No.") else 50,
    )


def test_every_loop_has_one_outcome_and_only_the_last_attempt_is_judged(tmp_path):
    restarted = f"{LOOPING}\n\n{after_loop('upstream', is_same=True).text}\n\n"
    cases = {
        "cured": (restarted + HEALTHY, "stop", 1),
        "stub": (restarted + "No.", "stop", 1),
        "loop left in": (LOOPING + fresh(300, 20), "stop", 1),
        "out of tokens": (HEALTHY, "length", 1),
        "missed": (LOOPING, "length", 0),
        "halted": (LOOPING, "halt", 3),
        "failed": ("", "error", 1),
    }
    path = tmp_path / "answers.jsonl"
    for name, case in cases.items():
        answers.append(path, answer(UNSUPERVISED, name, LOOPING, "length"))
        answers.append(path, answer("restart", name, *case))
    answers.append(path, answer(UNSUPERVISED, "long", HEALTHY, "length"))
    answers.append(path, answer("restart", "long", HEALTHY, "stop", 1))

    saved = answers.read(path)
    assert +report.totals(saved, ["135M"], "restart") == {
        "Prompts": 8,
        "Loops": 7,
        "Finished answers": 2,
        "... that are stubs": 1,
        "... that show a marker": 2,
        "... whose retry ended at once": 1,
        "Missed loops": 1,
        "Halts": 1,
        "Errors": 1,
        "Retried, and still unfinished": 2,
        "Loops on tasks that can be checked": 7,
        "... finished and correct": 1,
        "Tokens on loops": 70,
        "Seconds on loops": 7,
        "Replies with no loop": 1,
        "... that were interrupted": 1,
    }
    assert "| Finished answers | 0 | 2 |" in report.report(saved)
