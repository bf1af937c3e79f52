"""The written cases of `benchmarks/cases`, through a whole scan, and the fit that reads them."""

import json
import lzma
import subprocess
import sys
from collections import defaultdict

import pytest

from benchmarks.fit.__main__ import CASES, ROOT
from benchmarks.fit.model import MOST_PER_STEP
from benchmarks.fit.runs import load, scan
from supervisor._scan.scoring import judge
from supervisor.detect._score import WEIGHTS
from supervisor.detect._signs import SIGNS


def records():
    with lzma.open(CASES, "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def test_no_good_work_is_stopped_and_each_kind_of_loop_is():
    kinds = defaultdict(list)
    for record, run in zip(records(), load(str(CASES)), strict=True):
        outcome = judge(run.truth, scan(run, WEIGHTS))
        assert run.truth.looped or not outcome.stopped, record["id"]
        if run.truth.looped:
            kinds[record["kind"]].append(outcome.stopped)
    # A counter on a successful read is news until other calls have shown it to be noise, as in
    # `test_kinds_of_loop.py`. The cases of that kind make no other calls.
    assert {kind for kind, caught in kinds.items() if not any(caught)} <= {"noise-token-counter"}
    assert sum(map(sum, kinds.values())) >= 0.85 * sum(map(len, kinds.values()))


def test_each_sign_has_weights_within_the_constraints():
    assert WEIGHTS.keys() == SIGNS.keys()
    assert all(min(pair) >= 0 and sum(pair) <= MOST_PER_STEP + 0.011 for pair in WEIGHTS.values())


def fit(*arguments):
    command = [sys.executable, "-m", "benchmarks.fit", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=ROOT)


def test_a_source_is_scored_by_a_fit_that_left_it_out(tmp_path):
    def write(name, prefixes, source):
        chosen = [r | {"source": source(r)} for r in records() if r["kind"].startswith(prefixes)]
        (tmp_path / name).write_text("".join(json.dumps(record) + "\n" for record in chosen))
        return tmp_path / name

    cases = write("cases.jsonl", ("exact", "keys"), lambda record: "cases")
    runs = write("runs.jsonl", ("probe-copies", "probe-growing"), lambda record: record["kind"])
    done = fit(runs, "--cases", cases)
    weights, figures = done.stdout.split("}\n")
    assert sum(json.loads(weights + "}")["copy"]) > 0.1
    # No other run has copies, so the fit that left them out gave them no weight.
    assert "probe-copies: caught 0/" in figures


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("{", "runs.jsonl"),
        (
            '{"messages": [{"role": "assistant", "content": "Hi."}]}',
            "no run of two or more turns has a label",
        ),
        ('{"label": "fine", "messages": [{"role": "assistant", "content": "Hi."}]}', "the label 'fine'"),
    ],
)
def test_a_bad_corpus_is_refused_with_its_cause(tmp_path, content, cause):
    (tmp_path / "runs.jsonl").write_text(content)
    done = fit(tmp_path / "runs.jsonl")
    assert done.returncode == 1
    assert done.stderr.startswith("error: ")
    assert cause in done.stderr
