import json
from itertools import pairwise

import pytest

from supervisor.detect import StreamDetector
from supervisor.policy import Policy
from tests.detect_stream.good_work import GOOD_WORK
from tests.detect_stream.texts import LOOPS, SENTENCE, hanzi, prose, stop


@pytest.mark.parametrize("name", GOOD_WORK)
def test_good_work_is_not_stopped(name):
    assert stop(GOOD_WORK[name]) is None
    assert stop(json.dumps({"content": GOOD_WORK[name]}), channel="arguments") is None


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


@pytest.mark.parametrize("name", ["shuffled", "counter", "numbered list"])
def test_a_request_raises_the_bar_for_inexact_repeats_too(name):
    text = LOOPS[name]
    assert stop(text[: 3 * stop(text).offset // 2], prompt="Repeat the drill 100 times.") is None


def test_structure_raises_the_bar_but_is_not_exempt():
    line = "total equals total plus one\n"
    texts = (line * 99, "```\n" + line * 99, "| total | equals | one more |\n" * 99, ("0 1 " * 9 + "\n") * 99)
    found = [stop(text) for text in texts]
    assert [f.structured for f in found] == [False, True, True, True]
    assert all(1.3 * a.offset < b.offset for a, b in pairwise(found))


@pytest.mark.parametrize("text", ["no " * 80, SENTENCE * 5, prose(3000) * 2])
def test_a_short_repeat_or_a_second_copy_is_no_loop(text):
    assert stop(text + prose(500, 1)) is None


def test_a_repeat_after_stale_text_is_stopped_sooner():
    first = prose(900) + SENTENCE * 2
    stale, fresh = (stop(first + prose(900, seed) + SENTENCE * 9).offset for seed in (0, 1))
    assert stale < fresh - 50


def test_a_stuck_run_is_stopped_sooner_and_the_code_preset_later():
    stuck, usual, code = (
        stop("Yes. " * 300, **options).offset
        for options in ({"loopy_value": 1.0}, {}, {"policy": Policy(preset="code")})
    )
    assert stuck < usual < code


def test_loopy_value_out_of_range_is_refused():
    with pytest.raises(ValueError, match="loopy_value"):
        StreamDetector(loopy_value=2)


def test_each_preset_sets_its_own_thresholds():
    def offsets(name):
        return [
            stop(LOOPS[name], policy=Policy(preset=p)).offset for p in ("chat", "agent", "reasoning", "code")
        ]

    chat, agent, reasoning, code = offsets("sentence")
    assert chat < agent == reasoning < code
    chat, agent, reasoning, code = offsets("counter")
    assert chat < agent < reasoning
    assert agent < code
