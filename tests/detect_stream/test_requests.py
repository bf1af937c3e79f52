"""What a prompt excuses, and what it does not."""

import json
import random

import pytest

from supervisor.detect._stream._request import Request, standing_orders
from tests.detect_stream.texts import SENTENCE, hanzi, prose, stop, words

NAMES = [f"{a.title()} {b.title()}" for a, b in zip(words(40, 1), words(40, 2), strict=True)]


@pytest.mark.parametrize(
    "prompt",
    [
        "It often times out.",
        "The job has failed 50 times this week. Find out why.",
        "I have run it 50 times already.",
        "Write a fix. The old code was 80 times slower.",
        "What is 50 times 3?",
        "Make the page load; it asks the database 50 times.",
        "Make the import less than 50 times slower.",
        "我已经运行了50次。",
        "Le service a redémarré 60 fois cette nuit.",
        "Скрипт падал 70 раз.",
        "服务器重启了50次。",
        "Be brief, and don't repeat the question.",
        "请不要重复我的话。",
        "Refrain from guessing.",
    ],
)
def test_a_mention_is_no_request(prompt):
    request = Request(prompt)
    assert (request.times, request.invites) == (0, False)
    assert stop(SENTENCE * 12, prompt=prompt).kind == "verbatim"


@pytest.mark.parametrize(
    "prompt",
    [
        "Say it 40 times.",
        "Could you print that 40 times?",
        'Write "I was late. I am sorry." 40 times.',
        "I want that line again, 40 times.",
        "40 times, please",
        "Roll the die 40 times.",
        "Write it 40 times as one line.",
        "Schreib das 40-mal.",
        "Escribe la frase 40 veces.",
        "この文を40回書いて",
        "把测试运行40次",
    ],
)
def test_an_order_is_a_request(prompt):
    assert Request(prompt).times == 40


@pytest.mark.parametrize(
    "prompt", ["spam 300 times", "Could I get 'spam' 300 times?", "300 kertaa: spam", "Digite 300 vezes spam"]
)
def test_a_count_beside_the_repeated_words_needs_no_verb(prompt):
    assert stop("spam " * 300, prompt=prompt) is None
    assert stop("eggs " * 300, prompt=prompt) is not None


def test_only_orders_are_kept_from_a_system_prompt():
    assert (
        standing_orders("Be kind. Always say goodbye 20 times. Never lie.") == "always say goodbye 20 times"
    )
    assert standing_orders("The build has broken 20 times.") == ""


@pytest.mark.parametrize(
    ("prompt", "line"),
    [
        (
            "A shop has 120 pens and 300 pencils. It sells 45 pens. How many are left?",
            "A shop has 120 pens and 300 pencils.\n",
        ),
        (
            "A tank holds 500 litres. It loses 20 litres in 3 hours and gains 90. Find the level.",
            "It holds 500 litres.\n",
        ),
        ("仓库有200箱货物，运走了80箱。还剩多少箱？", "仓库有200箱货物。\n"),
    ],
)
def test_the_numbers_of_a_word_problem_excuse_nothing(prompt, line):
    counter = "".join(f"Perhaps {n} is left, but that cannot be so. " for n in range(60))
    for text in (line * 40, counter):
        assert stop(text, prompt=prompt) == stop(text) is not None


def test_the_length_of_an_essay_is_no_count_of_items():
    text = "".join(f"On day {n} the sun rose over the hills again. " for n in range(80))
    assert stop(text, prompt="Write a story of 3000 words.").kind == "counter"
    assert stop(text, prompt="Write a line for each of 80 days.") is None


@pytest.mark.parametrize(
    ("prompt", "row"),
    [
        ("Give me a 100x100 grid of zeros.", "0 " * 99 + "0\n"),
        ("Make an empty level, 200 by 100.", "-1, " * 199 + "-1\n"),
        ("生成100行的空棋盘。", "." * 80 + "\n"),
        ("Crea un mapa de 30×100 con agua.", json.dumps(["agua"] * 30) + ",\n"),
        ("Make 100x45 seats.", json.dumps([None] * 45) + ", "),
    ],
    ids=["square", "wide", "rows", "words", "one line"],
)
def test_a_grid_may_be_as_large_as_was_asked_and_no_larger(prompt, row):
    assert stop(row * 100, prompt=prompt) is None
    assert stop(json.dumps({"content": row * 100}), prompt=prompt, channel="arguments") is None
    assert stop(row * 400, prompt=prompt).kind == "verbatim"


@pytest.mark.parametrize(
    ("prompt", "text"),
    [
        ("Give me an array of 600 zeros.", "0, " * 600),
        ("Count to five hundred.", ", ".join(map(str, range(1, 501)))),
        ("What are the first 400 odd numbers?", ", ".join(map(str, range(1, 800, 2)))),
        ("We have 300 lockers. Can you list their codes?", " ".join(f"L-{n:04}" for n in range(300))),
        (
            "Write out FizzBuzz from 1 to 500.",
            "\n".join("Fizz" * (n % 3 == 0) + "Buzz" * (n % 5 == 0) or str(n) for n in range(1, 501)),
        ),
    ],
    ids=["zeros", "spelled", "question", "sentence before", "with words"],
)
def test_a_sequence_may_be_as_long_as_was_asked(prompt, text):
    assert stop(text, prompt=prompt) is None
    assert stop(text) is not None


def test_a_reply_may_repeat_as_far_as_the_sequence_that_it_transforms():
    rng = random.Random(0)
    flank = "".join(rng.choices("ACGT", k=100))
    prompt = f"Complement this: {flank}{'GAA' * 800}{flank}"
    assert stop(flank + "CTT" * 800 + flank, prompt=prompt) is None
    assert stop(flank + "CTT" * 1600, prompt=prompt).kind == "verbatim"
    assert stop(flank + "CTT" * 800) is not None


@pytest.mark.parametrize("size", [150, 400, 900, 2500])
@pytest.mark.parametrize("listed", [True, False])
def test_a_mail_merge_passes_until_its_names_come_round(size, listed):
    prompt = "Write to each of these people.\n" + "\n".join(NAMES) * listed

    def letters(names):
        return "".join(f"Dear {name},\n\n{prose(size)}\n\nYours, Kim\n\n" for name in names)

    assert stop(letters(NAMES), prompt=prompt) is None
    assert stop(json.dumps({"content": letters(NAMES)}), prompt=prompt, channel="arguments") is None
    assert stop(letters(random.Random(0).choices(NAMES[:3], k=40)), prompt=prompt) is not None


@pytest.mark.parametrize("listed", [True, False])
def test_a_mail_merge_passes_in_a_script_without_capitals(listed):
    names = [hanzi(3, seed) for seed in range(1, 31)]
    text = "".join(f"致{name}：\n{hanzi(150)}\n\n" for name in names)
    assert stop(text, prompt="给每人写一封信：" + "、".join(names) * listed) is None


def test_a_mail_merge_may_differ_only_in_the_prompts_numbers():
    rng = random.Random(0)
    sums = [(rng.randrange(10_000, 99_999), rng.randrange(100, 999)) for _ in range(20)]
    text = "".join(f"Invoice {number} for ${due} is late. {prose(300)}\n\n" for number, due in sums)
    assert stop(text, prompt="One reminder each:\n" + "\n".join(f"{a}, ${b}" for a, b in sums)) is None
    assert stop(text, prompt="What is owed?") is not None
