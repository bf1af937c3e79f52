"""The similarity measures, and call signatures."""

import hashlib

import pytest

from supervisor import detect
from supervisor.messages import ToolCall

PROSE = "A heron stood in the shallows while the tide went out, and the boats settled on the mud. "
OTHER = "Quarterly revenue grew by six percent, driven mostly by exports of frozen vegetables to Peru."
PAIRWISE = [detect.token_jaccard, detect.ngram_jaccard, detect.cosine_similarity, detect.sequence_similarity]


def signature(arguments, name="f"):
    return detect.call_signature(ToolCall("id", name, arguments))


def test_known_values():
    assert [detect.shannon_entropy(text) for text in ("", "aaaa", "abab", "abcd")] == [0, 0, 1, 2]
    assert detect.token_jaccard("a b c", "B, c; d!") == 0.5
    assert detect.ngram_jaccard("a b c d", "b c d e", 2) == 0.5
    assert detect.cosine_similarity("a a b", "a b b") == pytest.approx(0.8)
    assert detect.sequence_similarity("a b c d", "a b d c") == 0.75
    assert detect.sequence_similarity("a b c d", "a b d c", floor=0.8) == 0
    assert [detect.levenshtein(*pair) for pair in [("kitten", "sitting"), ("", "ab"), ("a", "a")]] == [
        3,
        2,
        0,
    ]


def test_words_of_other_scripts():
    assert detect.token_jaccard("今天下雨", "今天下雪") == 0.6
    assert detect.token_jaccard("किताब मेरी", "किताब तेरी") == pytest.approx(1 / 3)


def test_compression():
    assert detect.compression_ratio(PROSE) < 2 < 20 < detect.compression_ratio(PROSE * 100)
    assert detect.compression_distance(PROSE, PROSE) == 0
    assert detect.compression_distance(PROSE, PROSE + "Yes.") < 0.2
    assert detect.compression_distance(PROSE, OTHER) > 0.6


@pytest.mark.parametrize("measure", PAIRWISE)
def test_the_ends_of_the_scale(measure):
    assert measure(PROSE, PROSE) == measure("", "") == 1
    assert measure(PROSE, "") == measure("one", "two") == measure("!", "?") == 0


@pytest.mark.parametrize("measure", PAIRWISE)
def test_only_the_ends_of_a_huge_text_are_read(measure):
    padding = PROSE * 20_000
    assert measure(padding + OTHER + padding, padding + padding) == 1


def test_bad_arguments_are_refused():
    with pytest.raises(ValueError, match="up to 256 characters, not 300"):
        detect.levenshtein("a" * 300, "b")
    with pytest.raises(ValueError, match="at least 1"):
        detect.ngram_jaccard("a", "b", 0)


def test_a_signature_is_a_sha256_of_the_name_and_canonical_arguments():
    assert (
        signature('{ "b": 1.0, "a": "\\u00e9" }') == hashlib.sha256('1:f{"a":"é","b":1}'.encode()).hexdigest()
    )
    assert signature("") == signature("{}") != signature("{}", name="g")
    assert signature('{"a": 1}') != signature('{"a": "1"}')


@pytest.mark.parametrize(
    "arguments",
    ['{"a": ', "[" * 100_000, '"\\ud800"', "9" * 10_000, "1e999", "NaN"],
    ids=lambda text: text[:8],
)
def test_any_arguments_have_a_signature(arguments):
    assert signature(arguments) == signature(f" {arguments} ") != signature("{}")
