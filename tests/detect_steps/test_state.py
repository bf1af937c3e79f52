"""`loopy_value`, and what all three detectors promise about their state."""

import pickle
import random

import pytest
from msgspec.structs import astuple

from supervisor.detect import (
    Committed,
    Draft,
    ProgressDetector,
    Prompt,
    Reported,
    Results,
    SignatureDetector,
    TurnDetector,
)
from supervisor.messages import Message, ToolCall, ToolResult
from supervisor.policy import Policy, ProgressPolicy, SignaturePolicy
from tests.detect_steps.driver import Run

DETECTORS = [TurnDetector, SignatureDetector, ProgressDetector]


def test_loopy_value_rises_in_a_loop_and_falls_with_progress():
    run = Run(Policy(observe_only=True))
    for lap in range(2):
        values = []
        for _ in range(12):
            run.call("look", {"lap": lap}, f"view {lap}")
            values.append(run.loopy.value)
        assert values[1:] == sorted(values[1:])
        assert values[-1] > 0.9
        assert run.hints == ["stalling"] * (lap + 1)
        for n in range(10):
            run.call("read", {"n": n}, f"new {lap} {n}")
        assert run.loopy.value < 0.1


def test_new_words_beside_stale_calls_are_not_progress():
    run = Run()
    run.call("look", {}, "same")
    run.call("look", {}, "same", say="Here is a wholly original thought.")
    assert not run.progressed


def test_a_productive_run_earns_a_larger_budget():
    def stale_turns_allowed(productive):
        run = Run(Policy(observe_only=True, progress=ProgressPolicy(budget=5)))
        for n in range(productive):
            run.call("read", {"n": n}, f"new {n}")
        for _ in range(30):
            run.call("look", {}, "same")
        return next(turn for turn, kind in run.strikes if kind == "no_progress") - productive - 1

    assert [stale_turns_allowed(n) for n in (0, 40, 400)] == [5, 9, 17]


def test_a_high_loopy_value_tightens_the_signature_detector():
    detector = SignatureDetector(Policy(signature=SignaturePolicy(patience=2.75)))
    calls = [ToolCall("c", name) for name in "ababab"]
    for call in calls[:-1]:
        detector.observe(Results((ToolResult(call, call.name),)))
    message = Message("assistant", (calls[-1],))
    assert detector.check(Draft(message, loopy_value=0.0)) is None
    assert detector.check(Draft(message, loopy_value=1.0)).kind == "cycle"


def observations(rng, count):
    texts = ["", "ok", "Error: 1", "\ud800", "好", "[" * 50, "-", "\x1c", "a b c"]
    for _ in range(count):
        text, time = rng.choice(texts), rng.choice([0.0, 500.0])
        calls = tuple(ToolCall("c", rng.choice("ab"), rng.choice(texts)) for _ in range(rng.randrange(3)))
        results = tuple(ToolResult(call, rng.choice(texts), blocked=rng.random() < 0.2) for call in calls)
        yield rng.choice(
            [
                Prompt(text, rng.random() < 0.5, time),
                Committed(Message("assistant", calls or text), time),
                Results(results, time),
                Results(results, time),
                Reported(text, time),
            ]
        )


@pytest.mark.parametrize("kind", DETECTORS)
@pytest.mark.parametrize("seed", range(10))
def test_any_order_of_evidence_is_taken_and_checks_leave_no_trace(kind, seed):
    checked, unchecked = kind(), kind()
    for seen in observations(random.Random(seed), 200):
        if isinstance(seen, Committed):
            assert checked.check(Draft(seen.message)) == checked.check(Draft(seen.message))
        reading = checked.observe(seen)
        assert reading == unchecked.observe(seen)
        assert (reading.replies is not None) is (kind is TurnDetector)
        if kind is ProgressDetector:
            assert all(0 <= part <= 1 for part in astuple(reading.loopy))
    assert len(pickle.dumps(checked)) == pytest.approx(len(pickle.dumps(unchecked)), rel=0.05)


@pytest.mark.parametrize("kind", DETECTORS)
def test_memory_is_bounded(kind):
    detector, sizes = kind(), []
    for n in range(5000):
        call = ToolCall(f"c{n:05}", "read", f'{{"n": "{n:05}"}}')
        detector.observe(Committed(Message("assistant", f"reply {n:05}")))
        detector.observe(Results((ToolResult(call, f"text {n:05}"),)))
        if n in (2499, 4999):
            sizes.append(len(pickle.dumps(detector)))
    assert sizes[1] < 1.02 * sizes[0]


@pytest.mark.parametrize("kind", DETECTORS)
def test_huge_input_is_not_kept(kind):
    detector, huge = kind(), "word 12 " * 200_000
    call = ToolCall("c", "write", f'{{"text": "{huge}"}}')
    for seen in [Prompt(huge), Committed(Message("assistant", huge)), Results((ToolResult(call, huge),))]:
        detector.observe(seen)
    assert len(pickle.dumps(detector)) < 20_000
