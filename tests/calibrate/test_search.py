"""The search, on a stand-in detector whose verdicts are known at every setting."""

import tomllib
from contextlib import nullcontext

import msgspec
import pytest

from benchmarks.loopset.score import Finding
from supervisor import Policy
from supervisor._cli.calibrate import policy_toml
from supervisor._scan import calibration
from supervisor._scan import calibration_space as space
from supervisor._scan.recording import Recording
from supervisor._scan.replay import Replayed
from supervisor._scan.scoring import Truth, tally

FIRST, SECOND = (".".join(names) for names in space.TUNABLE[:2])


def factor(policy, name):
    old, new = space.changes(Policy(), policy).get(name, (1, 1))
    return new / old


def under(limit, *names):
    """A recording that is stopped while any of these thresholds is under `limit` times its default."""
    return lambda policy: any(factor(policy, name) < limit for name in names or [FIRST])


@pytest.fixture
def search(monkeypatch):
    def search(loops, clean, rate):
        rules, replays = [*loops, *clean], []

        def replay(recording, policy):
            replays.append(recording)
            return Replayed([Finding(0, "abort")] * rules[recording.id](policy), [], [])

        monkeypatch.setattr(calibration, "replay", replay)
        sample = [
            (Recording(at, "", (), ()), Truth(at < len(loops), True, 9, None)) for at in range(len(rules))
        ]
        result = calibration.calibrate(sample, Policy(), rate, lambda *_: nullcontext(lambda _: None))
        assert [outcome.stopped for outcome in result.after] == [rule(result.policy) for rule in rules]
        moved = {
            name: round(factor(result.policy, name), 1) for name in space.changes(Policy(), result.policy)
        }
        figures = tally(result.after)
        return (moved, figures.caught, figures.false_stops, result.reached), len(replays) / len(rules)

    return search


@pytest.mark.parametrize(("section", "name"), space.TUNABLE)
def test_each_tunable_threshold_exists_and_moves_both_ways(section, name):
    policies = [space.policy_at(Policy(), point) for point in (space.TIGHTEST, space.START, space.LOOSEST)]
    low, default, high = (getattr(getattr(policy, section), name) for policy in policies)
    assert low < default < high


def test_thresholds_stay_valid_however_far_they_go():
    policy = Policy()
    for point in [space.TIGHTEST] * 8 + [space.LOOSEST] * 12:
        policy = space.policy_at(policy, point)
        assert msgspec.convert(msgspec.to_builtins(policy), Policy) == policy


def test_nothing_moves_without_a_gain(search):
    outcome, _ = search([under(5), under(0)], [under(0)] * 10, 0.5)
    assert outcome == ({}, 1, 0, True)


def test_a_threshold_loosens_no_further_than_it_must(search):
    outcome, _ = search([under(99)], [under(1.7), under(0)], 0)
    assert outcome == ({FIRST: 2}, 1, 0, True)


@pytest.mark.parametrize(
    ("rate", "expected"), [(0.28, ({}, 0, 0, True)), (0.29, ({FIRST: 0.5}, 1, 29, True))]
)
def test_false_stops_are_spent_on_catches_only_up_to_the_rate(search, rate, expected):
    outcome, _ = search([under(0.6)], [under(0.6)] * 29 + [under(0)] * 71, rate)
    assert outcome == expected


def test_a_false_stop_that_two_thresholds_make_moves_those_two(search):
    outcome, _ = search([under(99)], [under(1.7, FIRST, SECOND)], 0)
    assert outcome == ({FIRST: 2, SECOND: 2}, 1, 0, True)


def test_an_unreachable_rate_gives_the_closest_policy(search):
    outcome, _ = search([under(99)], [under(99), under(1.2)], 0)
    assert outcome == ({FIRST: 1.5}, 1, 1, False)


def test_a_gain_that_the_last_replay_refutes_is_not_proposed(search):
    def only_midway(policy):
        return 0.6 < factor(policy, FIRST) < 0.9

    outcome, _ = search([under(0.9)], [only_midway], 0)
    assert outcome == ({}, 0, 0, True)


def test_a_search_costs_a_few_replays_of_each_recording(search):
    outcome, passes = search([under(0.9)] * 5 + [under(99)] * 20, [under(0.6)] + [under(0)] * 200, 0)
    assert outcome[1:] == (25, 0, True)
    assert passes < 4


def test_any_policy_survives_being_written():
    policy = Policy(
        preset="code",
        hold_seconds=float("inf"),
        buffered=True,
        notes={"steer": ('"a"\n\\ \x7f\x1b 🙂', "b"), "block": "c"},
        signature={"poll_tools": ["x"], "tools": {"my.tool": {"repeats": 9}, "bare": {}}},
        models={"qwen3*": {"stream": {"similarity": 0.5}}, "": {}},
    )
    assert msgspec.convert(tomllib.loads(policy_toml(policy))["policy"], Policy) == policy
