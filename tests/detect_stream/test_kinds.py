"""Loops that are short in characters or loose in wording, and the good work that is nearest to them."""

import json
import random

import pytest

from tests.detect_stream.texts import hanzi, prose, stop, words


def circling(phrases, gap, end, size):
    """Sentences of five slots, each of which takes one of five phrases."""
    rng, text = random.Random(0), ""
    while len(text) < size:
        text += gap.join(rng.choice(phrases[at : at + 5]) for at in range(0, 25, 5)) + end
    return text


@pytest.mark.parametrize(
    ("phrases", "gap", "end"),
    [
        ([" ".join(words(3, seed)) for seed in range(25)], " ", ". "),
        ([hanzi(5, seed) for seed in range(25)], "", "。"),
        ([hanzi(3, seed) for seed in range(25)], "", "。"),
        (words(25, 0, "あいうえおかきくけこさしすせそたちつてとなにぬねの"), "", "。"),
        (words(25, 0, "กขคงจฉชซญดตถทนบปผพฟมยรลวสหอ"), "", " "),
    ],
    ids=["Latin", "Han", "short Han", "kana", "Thai"],
)
def test_circling_is_stopped_in_any_script(phrases, gap, end):
    assert stop(circling(phrases, gap, end, 9000), channel="reasoning") is not None


@pytest.mark.parametrize(
    "lines",
    [
        ["On it.", "Starting now.", "I will edit it.", "Right.", "Here we go.", "Saving.", "One moment."],
        [f"{hanzi(5, seed)}。" for seed in range(9)],
    ],
    ids=["Latin", "Han"],
)
def test_short_announcements_in_any_order_are_stopped(lines):
    assert stop("\n\n".join(random.Random(0).choices(lines, k=700))).offset < 4000


@pytest.mark.parametrize("item", ["2031-01-{:02} ", "v1.0.{}, ", "\\frac{{1}}{{{}}} + ", "{}年、"])
def test_a_counter_that_is_dense_in_tokens_is_stopped_in_fewer_characters(item):
    assert stop("".join(map(item.format, range(10, 300)))[:1000]).kind == "counter"
    assert stop("".join(map("and then number {} came, ".format, range(10, 300)))[:1300]) is None


def test_a_counter_may_have_a_field_that_goes_round():
    text = "".join(f"Then seat {n} goes to group {n % 3} as before. " for n in range(45))
    assert stop(text).kind == "counter"


def test_formulas_are_not_taken_for_code():
    pair = (
        "So we have\n\\begin{align*}\n"
        "u_t &= \\alpha u_{xx} + \\beta u_x \\\\\nv_t &= \\alpha v_{xx} - \\beta v_x\n"
        "\\end{align*}\nwhich gives\n\\begin{align*}\nE &= \\frac{1}{2} \\sum_{k=1}^{n} u_k^2 + v_k^2 \\\\\n"
        "F &= \\int_0^1 u_x v_x \\, dx + \\gamma_0\n\\end{align*}\n"
    )
    found = stop(pair * 4)
    assert found.kind == "verbatim"
    assert found.offset < 2.5 * len(pair)


def test_a_paragraph_that_comes_round_with_other_numbers_is_stopped():
    rng = random.Random(0)
    copies = [f"{prose(150)} {rng.randrange(99)} {prose(100, 1)} {rng.randrange(99)}.\n\n" for _ in range(9)]
    assert stop("".join(copies)) is not None
    assert stop("".join(copies[:4])) is None


def test_indented_source_is_code_without_a_fence():
    fields = "".join(
        f'    {name}: str\n    """{prose(90, seed)}"""\n\n' for seed, name in enumerate(words(6))
    )
    source = "".join(f"class {name}:\n{fields}" for name in words(5, 1))
    assert stop(source) is None
    assert stop(source.replace("    ", "")) is not None


def test_stuttered_words_are_stopped():
    assert stop("".join(f"{word} " * 6 for word in words(250))).kind == "churn"


@pytest.mark.parametrize("size", [300, 1500, 6000])
@pytest.mark.parametrize("change", ["word", "number", "place"])
def test_four_fenced_versions_of_a_file_pass_and_endless_ones_do_not(size, change):
    def version(n):
        lines = [prose(60, seed) for seed in range(size // 60)]
        edit = f"limit {7 * n}" if change == "number" else words(1, n)[0]
        lines[n * len(lines) // 4 % len(lines) if change == "place" else 2] += f" {edit}"
        return f"Version {n + 1}:\n\n```text\n" + "\n".join(lines) + "\n```\n\n"

    assert stop("".join(map(version, range(4)))) is None
    assert stop(version(0) * 6) is not None


def test_numbered_rounds_of_a_procedure_need_no_new_words():
    rng, cards = random.Random(0), words(8)
    rounds = (f"Round {n}. The hand is now {' '.join(rng.choices(cards, k=30))}.\n" for n in range(40))
    assert stop("".join(rounds)) is None


def test_an_edit_may_give_a_long_passage_and_then_its_revision():
    stock = "".join(f"        {word} = self.{word}.check(args, results)\n" for word in words(9))
    passage = "".join(f"    def test_{word}(self):\n{stock}" for word in words(9, 1))
    edit = {"path": "test_shop.py", "find": passage, "replace": passage.replace("args", "options")}
    assert stop(json.dumps(edit), channel="arguments") is None
    assert stop(json.dumps({"content": passage * 5}), channel="arguments") is not None
