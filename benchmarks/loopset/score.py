"""Score any loop detector on the set.

    python -m benchmarks.loopset.score -- supervisor scan --json

The command gets one more argument: a JSON Lines file of {"id", "messages"}, shuffled and without labels. For
each it prints {"id", "findings": [{"turn", "action", "offset"}]}, and it exits 0 or 1.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from random import Random
from typing import Annotated, Any, Literal

import msgspec

from benchmarks.loopset.generate import Case, generate
from supervisor._scan.reader import read
from supervisor._scan.recording import Recording
from supervisor._scan.scoring import Outcome, Truth, judge, tally, truth_of

RECORDINGS = Path(__file__).with_name("recordings.jsonl")

_Index = Annotated[int, msgspec.Meta(ge=0)]


class Finding(msgspec.Struct):
    turn: _Index
    action: Literal["steer", "block", "abort", "escalate", "halt"]
    offset: _Index | None = None


class Answer(msgspec.Struct):
    id: str
    findings: list[Finding]


class DetectorError(Exception):
    """The command did not keep to the contract."""


def load(seed: int) -> list[Case]:
    return [*map(json.loads, RECORDINGS.read_bytes().splitlines()), *generate(seed)]


def _write(path: Path, rows: list[Case]) -> str:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return str(path)


def truths(cases: list[Case]) -> list[Truth]:
    """Read the labels as `supervisor calibrate` does."""
    with tempfile.TemporaryDirectory() as folder:
        items = list(read([_write(Path(folder, "labelled.jsonl"), cases)]))
    found = [truth for item in items if isinstance(item, Recording) and (truth := truth_of(item))]
    if len(found) != len(cases):
        raise ValueError(f"only {len(found)} of {len(cases)} cases are labelled conversations")
    return found


def detect(conversations: list[Any], command: list[str]) -> list[list[Finding]]:
    order = Random(0).sample(range(len(conversations)), len(conversations))
    rows = [{"id": str(name), "messages": conversations[at]} for name, at in enumerate(order)]
    with tempfile.TemporaryDirectory() as folder:
        blind = _write(Path(folder, "conversations.jsonl"), rows)
        try:
            done = subprocess.run([*command, blind], stdout=subprocess.PIPE)
        except OSError as error:
            raise DetectorError(f"{command[0]} could not be run: {error.strerror}") from None
    if done.returncode not in (0, 1):
        raise DetectorError(f"the detector exited {done.returncode}")
    answers = {}
    for number, line in enumerate(done.stdout.splitlines(), 1):
        try:
            if line.strip():
                answer = msgspec.json.decode(line, type=Answer)
                answers[answer.id] = answer.findings
        except (msgspec.DecodeError, UnicodeError) as error:
            raise DetectorError(f"line {number} of the detector's output: {error}") from None
    if missing := [row["id"] for row in rows if row["id"] not in answers]:
        raise DetectorError(f"the detector gave no answer for {len(missing)} of {len(rows)} conversations")
    return [answers[str(name)] for name in sorted(range(len(order)), key=order.__getitem__)]


def _until(messages: list[Any], stop: Finding) -> list[Any]:
    """What a live detector would have seen when it made `stop`: up to that offset, or that turn's results."""
    replies = [at for at, message in enumerate(messages) if message["role"] == "assistant"]
    if len(replies) > 1 or stop.offset is None:
        return messages[: replies[stop.turn + 1]] if stop.turn + 1 < len(replies) else messages
    return [*messages[:-1], {k: v if k == "role" else v[: stop.offset] for k, v in messages[-1].items()}]


def _stops(findings: list[Finding]) -> list[Finding]:
    stops = [finding for finding in findings if finding.action != "steer"]
    return sorted(stops, key=lambda stop: (stop.turn, sys.maxsize if stop.offset is None else stop.offset))


def unconfirmed(cases: list[Case], results: list[list[Finding]], command: list[str]) -> int:
    """Count the first stops that vanish when what follows them is cut off. They were made with hindsight."""
    pairs = zip(cases, map(_stops, results), strict=True)
    cut = [_until(case["messages"], stops[0]) for case, stops in pairs if stops]
    return sum(not _stops(findings) for findings in detect(cut, command)) if cut else 0


def score(cases: list[Case], command: list[str]) -> dict[str, Any]:
    results = detect([case["messages"] for case in cases], command)
    outcomes = list(map(judge, truths(cases), results))
    parts: dict[str, list[Outcome]] = defaultdict(list)
    for case, outcome in zip(cases, outcomes, strict=True):
        parts["recorded" if "model" in case else "streams" if outcome.truth.one_reply else "runs"].append(
            outcome
        )
    wrong = [(case["id"], outcome) for case, outcome in zip(cases, outcomes, strict=True) if outcome.wrong]
    return {name: msgspec.to_builtins(tally(part)) for name, part in parts.items()} | {
        "unconfirmed_stops": unconfirmed(cases, results, command),
        "missed": [name for name, outcome in wrong if not outcome.stopped],
        "falsely_stopped": [name for name, outcome in wrong if outcome.stopped],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seed", type=int, default=0, help="of the generated cases")
    parser.add_argument("command", nargs="+", help="the detector and its options, after --")
    options = parser.parse_args()
    try:
        print(json.dumps(score(load(options.seed), options.command), indent=2))
    except DetectorError as error:
        parser.exit(2, f"error: {error}\n")


if __name__ == "__main__":
    main()
