"""Fit the score's weights to labelled runs, and score each source by a fit that left it out.

Run from the project's root: python -m benchmarks.fit RUNS.jsonl [MORE.jsonl ...] [--write]

Each line is a run with a `label`, as `supervisor calibrate` reads it, and a `source`. The project's written
cases are part of every fit, and of no figure.
"""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

from benchmarks.fit.model import Example, fit
from benchmarks.fit.runs import Run, Weights, load, scan, trace
from supervisor._scan.replay import Found
from supervisor._scan.scoring import judge, tally

ROOT = Path(__file__).parents[2]
CASES = ROOT / "benchmarks/cases/fitted.jsonl.xz"
WEIGHTS_FILE = ROOT / "supervisor/detect/weights.json"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", nargs="+")
    parser.add_argument("--cases", default=str(CASES), help="other written cases than the project's")
    parser.add_argument("--write", action="store_true", help="replace the package's weights")
    parser.add_argument("--wrong", action="store_true", help="list the misses and false stops")
    args = parser.parse_args()

    runs = [run for path in args.corpus for run in load(path)]
    cases = [Example(run.truth, trace(run), True) for run in load(args.cases)]
    examples = [Example(run.truth, trace(run), False) for run in runs]
    weights = as_json(fit(cases + examples))
    print(weights)
    if args.write:
        WEIGHTS_FILE.write_text(weights)

    scanned: list[tuple[Run, list[Found]]] = []
    for source in dict.fromkeys(run.source for run in runs):
        others = [example for run, example in zip(runs, examples, strict=True) if run.source != source]
        without = fit(cases + others)
        own = [(run, scan(run, without)) for run in runs if run.source == source]
        report(source, own, args.wrong)
        scanned += own
    print()
    for path in args.corpus if len(args.corpus) > 1 else ():
        report(Path(path).name, [(run, findings) for run, findings in scanned if run.corpus == path])
    report("all", scanned)


def as_json(weights: Weights) -> str:
    rows = ",\n".join(f"  {json.dumps(name)}: {json.dumps(pair)}" for name, pair in weights.items())
    return f"{{\n{rows}\n}}\n"


def report(name: str, scanned: Sequence[tuple[Run, list[Found]]], list_wrong: bool = False) -> None:
    outcomes = [judge(run.truth, findings) for run, findings in scanned]
    figures = tally(outcomes)
    halts = sum(
        any(f.action == "halt" for f in findings) for run, findings in scanned if not run.truth.looped
    )
    parts = [
        f"caught {share(figures.caught, figures.loops)}",
        f"false stops {share(figures.false_stops, figures.clean)}",
        f"false halts {share(halts, figures.clean)}",
        f"false flags {share(figures.false_flags, figures.clean)}",
    ]
    if figures.median_delay_turns is not None:
        parts.append(f"median delay {figures.median_delay_turns:g}, saved {figures.turns_saved_rate:.1%}")
    print(f"{name}: {', '.join(parts)}")
    for (run, findings), outcome in zip(scanned, outcomes, strict=True):
        if list_wrong and outcome.wrong:
            why = next((f"turn {f.turn}, {f.evidence}" for f in findings if f.action != "steer"), "")
            print(
                f"  missed {run.recording.id}" if run.truth.looped else f"  stopped {run.recording.id}: {why}"
            )


def share(part: int, whole: int) -> str:
    return f"{part}/{whole} ({part / whole:.2%})" if whole else "0/0"


if __name__ == "__main__":
    main()
