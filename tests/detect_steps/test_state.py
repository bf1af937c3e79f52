"""`loopy_value`, and what all three detectors promise about their state."""

import json
import os
import pickle
import random
import subprocess
import sys
from pathlib import Path

import msgspec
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
from supervisor.messages import Message, Text, ToolCall, ToolResult
from supervisor.policy import Policy, ProgressPolicy, SignaturePolicy
from tests.detect_steps.driver import Run
from tests.detect_steps.worlds import GOODS, lap

ROOT = Path(__file__).parents[2]
DETECTORS = [TurnDetector, SignatureDetector, ProgressDetector]


def test_loopy_value_rises_in_a_loop_and_falls_with_progress():
    run = Run(Policy(observe_only=True))
    for visit in range(2):
        values = []
        for _ in range(12):
            run.call("look", {"visit": visit}, f"view {GOODS[visit]}")
            values.append(run.loopy.value)
        assert values[1:] == sorted(values[1:])
        assert values[-1] > 0.9
        assert run.hints == ["stalling"] * (visit + 1)
        for n in range(10):
            run.call("read", {"n": n}, f"new {100 + 10 * visit + n}")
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
    detector = SignatureDetector(Policy(signature=SignaturePolicy(patience=3.25)))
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
    for n in range(4000):
        call = ToolCall(f"c{n:05}", "read", f'{{"name": "item{n:05}"}}')
        detector.observe(Committed(Message("assistant", f"reply {n:05}")))
        detector.observe(Results((ToolResult(call, " ".join(f"w{n}x" + "abcdef"[k] for k in range(6))),)))
        if n % 100 == 99:
            sizes.append(len(pickle.dumps(detector)))
    # The tables are halved when they fill, so the size goes up and down below a bound.
    assert max(sizes[20:]) < 1.15 * max(sizes[:20]) < 300_000


STATE = """
import hashlib, msgspec
from supervisor.detect import ProgressDetector
from tests.detect_steps.test_state import long_run
detector = ProgressDetector()
for seen in long_run():
    detector.observe(seen)
print(hashlib.sha256(msgspec.msgpack.encode(detector._ledger.memory)).hexdigest())
"""


def long_run():
    rng = random.Random(0)
    for n in range(200):
        call = ToolCall("c", rng.choice(["read", "保存"]), json.dumps({"path": "a.md", "offset": n % 90}))
        text = rng.choice([lap(n), f"Error: took {rng.random():.2f}s", f"第{n}页 of {n % 7}", "ok"])
        yield Committed(Message("assistant", (Text(f"Now for the {rng.choice(GOODS)}."), call)), 3.0 * n)
        yield Results((ToolResult(call, text),), 3.0 * n + 1)
        if n % 40 == 0:
            yield Committed(Message("assistant", "Is that all?"), 3.0 * n + 1)
            yield Prompt("Run it 3 times.", True, 3.0 * n + 2)


def test_the_ledger_is_the_same_in_every_process():
    def digest(seed):
        env = os.environ | {"PYTHONHASHSEED": seed}
        done = subprocess.run(
            [sys.executable, "-c", STATE], env=env, capture_output=True, check=True, cwd=ROOT
        )
        return done.stdout

    assert digest("1") == digest("2")


def test_a_detector_whose_state_went_through_bytes_goes_on_as_before():
    kept, moved = [ProgressDetector(), TurnDetector()], [ProgressDetector(), TurnDetector()]
    progress, turn = moved
    places = [(progress._ledger, "memory"), (progress, "_account"), (progress._replies, "state")]
    places += [(turn, "_memory"), (turn._replies, "state")]
    found = 0
    for at, seen in enumerate(long_run()):
        for owner, name in places if at % 25 == 0 else ():
            state = getattr(owner, name)
            setattr(owner, name, msgspec.msgpack.decode(msgspec.msgpack.encode(state), type=type(state)))
        for one, other in zip(kept, moved, strict=True):
            if isinstance(seen, Committed):
                assert one.check(Draft(seen.message)) == other.check(Draft(seen.message))
            reading = one.observe(seen)
            assert reading == other.observe(seen)
            found += reading.finding is not None
    assert found
    assert progress._ledger.memory == kept[0]._ledger.memory


@pytest.mark.parametrize("kind", DETECTORS)
def test_huge_input_is_not_kept(kind):
    detector, huge = kind(), "word 12 " * 200_000
    call = ToolCall("c", "write", f'{{"text": "{huge}"}}')
    for seen in [Prompt(huge), Committed(Message("assistant", huge)), Results((ToolResult(call, huge),))]:
        detector.observe(seen)
        assert len(pickle.dumps(detector)) < 20_000
