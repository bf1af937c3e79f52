import json
import random

import pytest

from supervisor.detect.stream import StreamDetector
from supervisor.policy import Policy
from tests.detect_stream.texts import CLEAN, LOOPS, SENTENCE, findings, hanzi, prose, stop


@pytest.mark.parametrize("name", CLEAN)
def test_good_work_is_not_stopped(name):
    assert stop(CLEAN[name]) is None
    assert stop(json.dumps({"content": CLEAN[name]}), channel="arguments") is None


@pytest.mark.parametrize("channel", ["text", "reasoning"])
@pytest.mark.parametrize("name", LOOPS)
def test_loops_are_stopped(name, channel):
    found = stop(prose(500) + "\n" + LOOPS[name], channel=channel)
    assert (found.monitor, found.channel) == ("stream", channel)
    assert 400 <= found.onset < found.offset


@pytest.mark.parametrize("name", LOOPS)
def test_loops_in_valid_json_arguments_are_stopped(name):
    assert stop(json.dumps({"content": LOOPS[name]}), channel="arguments").structured


@pytest.mark.parametrize("period", [1, 2, 7, 63, 64, 65, 500, 3000, 8000])
def test_onset_is_the_start_of_the_second_copy(period):
    found = stop(prose(333) + hanzi(period) * (3 + 900 // period))
    assert found.kind == "verbatim"
    assert abs(found.onset - (333 + period)) <= 2


@pytest.mark.parametrize(
    "prompt",
    [
        "Write that line 100 times.",
        "Write it a hundred times",
        "Напиши это 100 раз",
        "把这句话写100遍",
        f"Kirjoita 100 kertaa: {SENTENCE}",
    ],
)
def test_requested_repetition_raises_the_bar_but_is_not_exempt(prompt):
    assert stop(SENTENCE * 100, prompt=prompt) is None
    assert stop(SENTENCE * 1500, prompt=prompt).kind == "verbatim"


def test_restated_sentences_earn_one_hint_and_no_stop():
    rng = random.Random(0)
    words = ["perhaps", "missing", "value", "cannot", "solve", "equation", "without", "knowing"]
    text = "".join(" ".join(rng.sample(words, 8)) + ". " for _ in range(25))
    assert [(f.kind, f.severity) for f in findings(text)] == [("circling", "hint")]


def test_a_stuck_run_is_stopped_sooner_and_the_code_preset_later():
    stuck, usual, code = (
        stop("Yes. " * 300, **options).offset
        for options in ({"loopy_value": 1.0}, {}, {"policy": Policy(preset="code")})
    )
    assert stuck < usual < code


def test_loopy_value_out_of_range_is_refused():
    with pytest.raises(ValueError, match="loopy_value"):
        StreamDetector(loopy_value=2)
