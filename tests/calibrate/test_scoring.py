import pytest

from benchmarks.loopset.score import Finding
from supervisor._scan.recording import BadRecord, Recording
from supervisor._scan.scoring import Truth, judge, tally, trials_needed, truth_of, upper_bound
from supervisor.messages import Message


def recording(label, onset=None, replies=1):
    messages = (Message("user", "Go."), *[Message("assistant", "x" * 100)] * replies)
    return Recording("id", "file:1", messages, (0.0,) * len(messages), None, label, onset)


def test_an_onset_counts_characters_in_one_reply_and_turns_in_more():
    assert truth_of(recording(" Stuck", 40)) == Truth(True, True, 100, 40)
    assert truth_of(recording("loop", 2.0, replies=5)) == Truth(True, False, 5, 2)
    assert truth_of(recording("productive", -1)) == Truth(False, True, 100, None)


@pytest.mark.parametrize("label", [None, "", "unlabelled"])
def test_a_recording_may_have_no_label(label):
    assert truth_of(recording(label)) is None


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        *((recording(label), "the label") for label in ("good", 0, True, ["loop"])),
        *((recording("loop", onset), "the onset") for onset in (-1, 100, 1.5, "3", True, float("nan"))),
        (recording("stuck", 5, replies=5), "from 0 to 4"),
        (recording("clean", replies=0), "no assistant message"),
    ],
)
def test_impossible_labels_are_refused(given, cause):
    with pytest.raises(BadRecord, match=cause):
        truth_of(given)


def test_figures_for_replies():
    loop, clean = Truth(True, True, 1000, 200), Truth(False, True, 1000, None)
    figures = tally(
        [
            judge(loop, [Finding(0, "steer", 210), Finding(0, "abort", 400)]),
            judge(loop, [Finding(0, "abort")]),
            judge(loop, [Finding(0, "steer", 300)]),
            judge(clean, [Finding(0, "halt", 5)]),
            judge(clean, [Finding(0, "steer", 5)]),
            judge(clean, []),
            judge(clean, []),
        ]
    )
    assert (figures.caught, figures.loops, figures.false_stop_rate, figures.false_flags) == (2, 3, 0.25, 2)
    assert (figures.median_delay_chars, figures.chars_saved_rate) == (500, 600 / 2400)
    assert figures.median_delay_turns is figures.turns_saved_rate is None


def test_a_stop_long_before_a_runs_onset_is_no_catch():
    stuck = Truth(True, False, 20, 10)
    outcomes = [judge(stuck, [Finding(turn, "block")]) for turn in (6, 7, 14)]
    assert [(outcome.stopped, outcome.delay) for outcome in outcomes] == [(False, None), (True, 0), (True, 4)]
    assert tally(outcomes).turns_saved_rate == (9 + 5) / 30


@pytest.mark.parametrize(
    ("events", "trials", "bound"), [(0, 1, 0.95), (0, 100, 1 - 0.05**0.01), (9, 10, 0.95**0.1), (4, 4, 1)]
)
def test_the_bound_agrees_with_its_closed_forms(events, trials, bound):
    assert upper_bound(events, trials) == pytest.approx(bound)


@pytest.mark.parametrize("rate", [0.5, 0.01, 0.003])
def test_the_sample_size_advised_is_the_least_that_will_do(rate):
    assert upper_bound(0, trials_needed(rate)) <= rate < upper_bound(0, trials_needed(rate) - 1)
