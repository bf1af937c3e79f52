"""Cheap measures come first, and only nominate."""

import random

import pytest

from supervisor.detect import _whole
from tests.detect_steps.driver import Run

ORDER = [
    "shannon_entropy",
    "compression_ratio",
    "token_jaccard",
    "ngram_jaccard",
    "cosine_similarity",
    "compression_distance",
    "sequence_similarity",
]


def made_up_words(seed):
    rng = random.Random(seed)
    return ["".join(rng.choices("abcdefghijklmnop", k=5)) for _ in range(200)]


WORDS = made_up_words(0)


@pytest.mark.parametrize(
    ("second", "last", "found"),
    [
        ([word.translate({97: "b", 99: "b", 100: "b", 101: "b"}) for word in WORDS], "shannon_entropy", []),
        (WORDS[:40] * 5, "compression_ratio", []),
        (made_up_words(1), "token_jaccard", []),
        (WORDS[::-1], "ngram_jaccard", []),
        (WORDS + WORDS[:1] * 30, "cosine_similarity", []),
        (WORDS[100:] + WORDS[:100], "sequence_similarity", []),
        ([*WORDS[1:], "other"], "sequence_similarity", ["similar_reply"]),
    ],
)
def test_the_cascade_ends_at_the_first_measure_that_says_no(monkeypatch, second, last, found):
    used = {}

    def spy(name, measure):
        return lambda *texts, **options: used.setdefault(name) or measure(*texts, **options)

    monkeypatch.setattr("supervisor.detect._turn.degenerate", lambda text: False)
    for name in ORDER:
        monkeypatch.setattr(_whole, name, spy(name, getattr(_whole, name)))
    run = Run()
    run.reply(" ".join(WORDS))
    assert [finding.kind for finding in run.reply(" ".join(second))] == found
    assert list(used) == ORDER[: ORDER.index(last) + 1]


def test_a_text_that_only_compresses_well_is_not_degenerate():
    text = "".join(f"The reading of the gauge at the end of the hall was, as ever, {n}. " for n in range(200))
    assert _whole.compression_ratio(text) > 12
    assert Run().reply(text) == []
