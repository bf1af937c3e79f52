"""Thresholds for one tool, and clipping."""

import hashlib
import random

import pytest

from supervisor._config.loading import load_policy
from supervisor.detect._bulky import clipped
from supervisor.errors import ConfigError
from supervisor.policy import Policy
from tests.detect_steps.driver import Run

LOCK = "\n".join(
    f'[[package]]\nversion = "1.{n}"\nhash = "{hashlib.sha256(bytes([n])).hexdigest()}"' for n in range(250)
)
PROSE = "".join(random.Random(0).choices("abcdefgh ", k=30_000))
CLIPS = Policy(turn={"clip_bulky": True})


def first_strike(steps, gap=0, **own):
    run = Run(Policy(signature={"tools": {"mine": own}, "poll_tools": ["poll"]}))
    for batch in steps * 60:
        run.batch([(name, {"page": page}, f"text {page}") for name, page in batch])
        run.time += gap
    return next(iter(run.strikes), None)


@pytest.mark.parametrize("repeats", [2, 5, 50])
def test_a_tool_has_its_own_repeats(repeats):
    assert first_strike([[("mine", 1)]], repeats=repeats) == (repeats - 1, "repeated_call")
    assert first_strike([[("other", 1)]], repeats=repeats) == (2, "repeated_call")
    assert first_strike([[("mine", 1), ("other", 1)]], repeats=repeats)[0] == max(repeats - 1, 2)


def test_a_tool_has_its_own_patience_and_budget():
    cycle = [[("mine", 1)], [("mine", 2)]]
    assert first_strike(cycle) == (5, "cycle")
    assert first_strike(cycle, patience=8) == (10, "cycle")
    assert first_strike(cycle, patience=100) == (15, "no_progress")
    assert first_strike(cycle, patience=100, budget=20) == (23, "no_progress")


def test_a_tool_has_its_own_times():
    assert first_strike([[("mine", 1)]], gap=10) == (2, "repeated_call")
    assert first_strike([[("mine", 1)]], gap=10, wait_seconds=5) is None
    assert first_strike([[("mine", 1)]], gap=10, wait_seconds=5, poll_seconds=100) == (12, "poll_timeout")
    assert first_strike([[("poll", 1)]], gap=10, poll_seconds=100) is None


def test_thresholds_for_a_tool_come_from_toml(tmp_path):
    path = tmp_path / "supervisor.toml"
    path.write_text("[policy.signature.tools.roll]\nrepeats = 6\n")
    assert load_policy(path) == Policy(signature={"tools": {"roll": {"repeats": 6}}})
    path.write_text("[policy.signature.tools.roll]\nrepeats = 1\n")
    with pytest.raises(ConfigError, match=r"signature\.tools.*repeats"):
        load_policy(path)


@pytest.mark.parametrize("own", [{"repeats": 1}, {"patience": 0}, {"poll_seconds": "long"}, {"repeat": 4}])
def test_a_bad_threshold_for_a_tool_is_named(own):
    with pytest.raises(ConfigError, match=next(iter(own))):
        Policy(signature={"tools": {"roll": own}})


def test_a_bulky_result_is_clipped_only_on_request():
    short = clipped(LOCK, CLIPS)
    assert short.startswith(LOCK[:2000])
    assert short.endswith(LOCK[-2000:])
    assert f"{len(LOCK) - 4000:,} repetitive characters" in short
    assert len(short) < 4100
    assert clipped(LOCK, Policy()) == LOCK
    assert clipped(LOCK, Policy(observe_only=True, turn={"clip_bulky": True})) == LOCK


@pytest.mark.parametrize("text", [LOCK[:19_000], PROSE, LOCK + PROSE + LOCK], ids=["small", "rich", "mixed"])
def test_other_results_are_never_clipped(text):
    assert clipped(text, CLIPS) == text


@pytest.mark.parametrize(("policy", "offer"), [(Policy(), "turn.clip_bulky"), (CLIPS, "it is clipped")])
def test_the_hint_offers_clipping(policy, offer):
    run = Run(policy)
    run.call("read", {}, LOCK)
    assert [offer in finding.evidence for _, finding in run.findings] == [True]
