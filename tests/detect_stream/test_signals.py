"""Each inexact signal, on text that only it can find."""

import json
import random
from itertools import pairwise

import pytest

from supervisor.policy import Policy, StreamPolicy
from tests.detect_stream.texts import LOOPS, findings, hanzi, prose, stop, words

NEVER = 10**9


def policy(**settings):
    return Policy(stream=StreamPolicy(**settings))


def windows_only(**settings):
    return policy(recycled_chars=NEVER, repeat_chars=NEVER, **settings)


def varied(unit, count):
    """Copies of `unit`, each of which ends in a word of its own."""
    return "".join(f"{unit} {word}. " for word in words(count))


def reshuffled(parts, count):
    rng = random.Random(0)
    return "".join(rng.choices(parts, k=count))


def test_regularly_spaced_units_that_differ_a_little_accumulate_to_a_stop():
    text = varied(prose(930), 25)
    four, six = (stop(text, policy=windows_only(window_matches=count)) for count in (4, 6))
    assert four.kind == "near"
    assert 5 * 930 < four.offset < six.offset - 1500


def test_units_below_the_similarity_threshold_do_not_match():
    text = varied(prose(400), 20)
    assert stop(text, policy=windows_only()) is None
    assert stop(text, policy=windows_only(similarity=0.85)).kind == "near"


def test_two_very_strong_matches_stop_early():
    text = varied(prose(600), 12)
    early, late = (stop(text, policy=windows_only(similarity=bar)).offset for bar in (0.6, 0.9))
    assert late - early == pytest.approx(2 * 600, abs=200)


def test_windows_are_compared_by_tokens_or_else_by_characters():
    # One changed letter spoils 3 of about 60 token trigrams, and 6 of about 400 character n-grams.
    text = "".join(f"{prose(200)}{letter}{prose(200, 1)} " for letter in "abcdefghijklmnop")
    assert stop(text, policy=windows_only()) is None
    assert stop(text.replace(" ", "，"), policy=windows_only()).kind == "near"


def test_falling_novelty_warns_and_then_stops():
    found = findings(prose(2000, 9) + LOOPS["shuffled"], policy=policy(sentence_matches=NEVER))
    assert [(f.kind, f.severity) for f in found] == [("low_novelty", "hint"), ("near", "stop")]
    assert all(2000 < f.onset < 3500 for f in found)


def test_recycled_prose_is_stopped_sooner_late_in_a_reply():
    early, late = (stop(prose(size, 9) + LOOPS["shuffled"]).offset - size for size in (384, 38_400))
    assert late < early - 400


def test_working_is_a_loop_only_when_its_figures_recur():
    rng, steps = random.Random(0), [prose(14, seed) for seed in range(6)]
    lines = [f"{a} {rng.randrange(99)} {b} {rng.randrange(99)} " for a, b in pairwise(steps)]
    assert stop(reshuffled([a + b for a in lines[:2] for b in lines[2:]], 70)).kind == "near"
    fresh = "".join(f"{rng.choice(steps[:3])} {rng.randrange(99)} " for _ in range(280))
    assert stop(fresh) is None


def test_numbering_is_stopped_before_counting_and_counting_before_a_search():
    rng = random.Random(0)
    templates = ("{0}. The cable is fine.\n", "Cable {0} is fine as well, ", "Cable {0} gives {1} volts, ")
    found = [stop("".join(t.format(i, rng.randrange(99)) for i in range(300))) for t in templates]
    assert [f.kind for f in found] == ["counter"] * 3
    assert all(f.onset < 100 for f in found)
    assert found[0].offset < 500 < 1400 < found[1].offset < 2000 < 2800 < found[2].offset


def test_a_template_of_unordered_figures_is_data():
    rng = random.Random(0)
    assert stop("".join(f"The next cable gives {rng.randrange(999)} volts, " for _ in range(900))) is None


def test_escapes_do_not_bring_a_counter_nearer():
    text = "".join(f"Кабель {i} тоже исправен, " for i in range(300))
    assert stop(json.dumps(text[:1200])) is None
    assert stop(json.dumps(text)).kind == "counter"


@pytest.mark.parametrize(
    ("vocabulary", "gap", "end"),
    [
        ("perhaps missing value cannot solve equation without knowing", " ", ". "),
        ("也许缺少 这个数值 无法求解 方程结果 没有条件 不能确定 题目给出 需要假设 重新考虑", "", "。"),
        ("ربما القيمة مفقودة يمكن المعادلة بدون معرفة الناتج", " ", "؟ "),
        ("شاید قیمت غائب مساوات بغیر جانے نتیجہ نہیں", " ", "۔ "),
        ("אולי הערך חסר אפשר לפתור המשוואה בלי לדעת", " ", ". "),
    ],
    ids=["English", "Chinese", "Arabic", "Urdu", "Hebrew"],
)
def test_restated_sentences_earn_one_hint_and_no_stop(vocabulary, gap, end):
    rng, terms = random.Random(0), vocabulary.split()
    text = "".join(gap.join(rng.sample(terms, len(terms))) + end for _ in range(25))
    assert [(f.kind, f.severity) for f in findings(text)] == [("circling", "hint")]
    assert findings(text, policy=policy(sentence_matches=30)) == []


def test_sentences_that_share_only_stop_words_are_not_alike():
    rng, glue = (
        random.Random(0),
        ["the", "and", "but", "that", "with", "from", "would", "could", "their", "then", "there", "which"],
    )
    text = "".join(" ".join(rng.sample([*glue, *words(2, seed)], 14)) + ". " for seed in range(40))
    assert findings(text) == []


def drawn(choices, count, joint):
    rng = random.Random(3)
    return joint.join(rng.choice(choices) for _ in range(count))


@pytest.mark.parametrize(
    "text",
    [
        drawn(words(40, seed=5), 3000, " "),
        drawn([f"{hanzi(9, seed)}。" for seed in range(14)], 900, ""),
    ],
    ids=["words", "clauses"],
)
def test_the_same_few_words_in_ever_new_orders_are_stopped(text):
    assert stop(text).offset < 5000
    assert stop(text, policy=Policy(stream={"recycled_chars": 20_000})) is None


def test_a_column_of_labels_gets_longer_and_a_retry_of_it_may_run_on():
    labels = ["positive", "negative", "neutral"]
    assert stop(drawn(labels, 500, "\n")) is None
    assert stop(drawn(labels, 2000, "\n"), prompt="Label each of these 2000 reviews.") is None
    assert stop(drawn(labels, 2000, "\n")).structured


def test_a_calculation_that_keeps_reaching_new_values_is_not_recycled_text():
    value, lines = 97, []
    while value != 1:
        said = "even, so we halve it and get" if value % 2 == 0 else "odd, so we triple it and add one to get"
        old, value = value, value // 2 if value % 2 == 0 else 3 * value + 1
        lines.append(f"Round {len(lines) + 1}: {old} is {said} {value}.")
    assert stop("\n".join(lines)) is None


@pytest.mark.parametrize("prompt", ["Write the 8 times table up to 300.", "La tabla del 8 hasta 300."])
def test_the_end_of_a_range_in_the_prompt_is_a_count(prompt):
    table = "\n".join(f"8 x {n} = {8 * n}" for n in range(1, 301))
    assert (stop(table, prompt=prompt), stop(table).kind) == (None, "counter")


@pytest.mark.parametrize("pieces", ["!?.,;", ["</div>", "</span>", "</p>", "</li>"], "🙂🎉🔥✨"])
def test_a_flood_of_symbols_or_closing_tags_in_any_order_is_stopped(pieces):
    assert stop(drawn(pieces, 12_000, "")).offset < 8000


def test_a_drawing_in_symbols_is_no_flood():
    rng = random.Random(2)
    assert stop("\n".join("".join(rng.choices("#. ", k=80)) for _ in range(150))) is None


@pytest.mark.parametrize(
    ("prompt", "text"),
    [
        ("Give me 100 lines of placeholder text.", "Placeholder text goes here.\n" * 100),
        ("Count to 1000", ", ".join(map(str, range(1, 1001)))),
        ("Napisz sto razy: Nie będę rozmawiać.", "Nie będę rozmawiać.\n" * 100),
        (
            "Do the whole of 99 green bottles.",
            "".join(
                f"{n} green bottles hanging on the wall,\nand if one green bottle should accidentally fall,\n"
                f"there'll be {n - 1} green bottles hanging on the wall.\n\n"
                for n in range(99, 0, -1)
            ),
        ),
    ],
    ids=["lines", "count", "spelled", "verses"],
)
def test_a_quantity_in_the_prompt_is_allowed_for(prompt, text):
    assert stop(text, prompt=prompt) is None
    assert stop(text) is not None


def test_a_repeat_of_the_prompts_own_quotation_may_run_on_in_a_retry():
    text = "En puhu tunnilla.\n" * 100
    assert stop(text, prompt="Kirjoita ”En puhu tunnilla.” sata kertaa, siis “En puhu tunnilla.”").structured
    assert not stop(text, prompt="Kerro tarina.").structured
