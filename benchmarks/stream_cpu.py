"""What does the stream detector cost per 4-character chunk, beside pydantic-ai-harness's detector?

Run from the project's root: python -m benchmarks.stream_cpu [TEXTS.jsonl]

Each line of TEXTS.jsonl is {"text": ...}, with an optional "prompt", and a "label" by which texts are
grouped. Without a file, the texts are generated. The peer is measured if it can be imported: install
pydantic-ai-harness==0.81.0, on Python 3.12 or later.
"""

import argparse
import importlib
import json
import random
import statistics
import string
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import accumulate, count
from pathlib import Path

from supervisor.detect import StreamDetector
from supervisor.policy import Policy, StreamPolicy

CHUNK = 4
SIZES = {"100 kB": 100_000, "10 MB": 10_000_000}
# Bars that are never reached, so that a loop is followed to its end.
BARS = ("repeat_chars", "counter_chars", "recycled_chars", "window_matches", "sentence_matches")
PATIENT = Policy(stream=StreamPolicy(**dict.fromkeys(BARS, 10**9)))

Case = tuple[str, str]
"""A prompt and its reply."""
Reader = Callable[[str, str], int]
"""Streams a case, and returns how many characters it read before stopping."""


def ours(policy: Policy) -> Reader:
    def read(prompt: str, text: str) -> int:
        detector = StreamDetector(policy, prompt=prompt)
        for start in range(0, len(text), CHUNK):
            if (finding := detector.feed(text[start : start + CHUNK])) and finding.severity == "stop":
                return start + CHUNK
        return len(text)

    return read


def peer(*, stops: bool) -> Reader | None:
    """The peer's upkeep of its window on every chunk, and its search at its default stride."""
    try:
        module = importlib.import_module("pydantic_ai_harness.detect_loops")
    except ImportError:
        return None
    detector, stride = module.RepetitionDetector(), module.DetectLoops().stream_check_every

    def read(prompt: str, text: str) -> int:
        window = ""
        for start in range(0, len(text), CHUNK):
            end = start + CHUNK
            window = (window + text[start:end])[-detector.sample_chars :]
            if (end % stride == 0 or end >= len(text)) and detector.find(window) and stops:
                return end
        return len(text)

    return read


def sentences(letters: str, longest: int, space: str, end: str) -> Iterator[str]:
    """Sentences of made-up words, whose frequencies follow Zipf's law as a language's do."""
    rng = random.Random(0)
    words = ["".join(rng.choices(letters, k=rng.randint(1, longest))) for _ in range(20_000)]
    weights = list(accumulate(1 / rank for rank in range(2, len(words) + 2)))
    while True:
        sentence = rng.choices(words, cum_weights=weights, k=rng.randint(6, 24))
        if rng.random() < 0.2:
            sentence[3] = str(rng.randrange(2000))
        yield space.join(sentence) + end + "\n\n" * (rng.random() < 0.2)


def generated() -> Iterator[tuple[str, list[Case]]]:
    rng, latin = random.Random(0), sentences(string.ascii_lowercase, 9, " ", ". ")
    pool = [next(latin) for _ in range(12)]
    kinds = {
        "clean": latin,
        "clean, no spaces": sentences("".join(map(chr, range(0x4E00, 0x5A00))), 3, "", "。"),
        "exact loop": (pool[0] for _ in count()),
        "counter": (f"Perhaps {number} works, but it does not, so I go on. " for number in count()),
        "shuffled loop": (rng.choice(pool) for _ in count()),
    }
    for kind, parts in kinds.items():
        text = ""
        for name, size in SIZES.items():
            while len(text) < size:
                text += "".join(next(parts) for _ in range(1000))
            yield f"{kind}, {name}", [("", text[:size])] * max(1, 500_000 // size)


def recorded(path: Path) -> dict[str, list[Case]]:
    groups = defaultdict(list)
    with path.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            try:
                row = json.loads(line) if line.strip() else {"text": ""}
                if not isinstance(row["text"], str):
                    raise TypeError
            except (ValueError, KeyError, TypeError):
                sys.exit(f'{path}, line {number}: expected a JSON object with a "text" string')
            if row["text"]:
                groups[str(row.get("label", "texts"))].append((str(row.get("prompt") or ""), row["text"]))
    return groups


def measure(readers: list[Reader], cases: list[Case]) -> list[float]:
    """Each reader's microseconds of CPU per chunk. They take turns, so other load falls on them alike."""
    seconds, chars = [0.0] * len(readers), [0] * len(readers)
    for case in cases:
        for index, read in enumerate(readers):
            started = time.process_time()
            chars[index] += read(*case)
            seconds[index] += time.process_time() - started
    return [1e6 * CHUNK * spent / size for spent, size in zip(seconds, chars, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("texts", nargs="?", type=Path)
    parser.add_argument("--repeats", type=int, default=3, help="the median of this many is shown")
    args = parser.parse_args()
    if args.repeats < 1:
        parser.error("--repeats must be at least 1")
    if args.texts and not args.texts.is_file():
        parser.error(f"{args.texts} is not a file")
    other = peer(stops=bool(args.texts))
    readers = [ours(Policy() if args.texts else PATIENT), *([other] if other else [])]
    print(f"{'µs per chunk':28}{'ours':>7}" + (f"{'peer':>7}{'ratio':>7}" if other else "  (no peer found)"))
    for name, cases in recorded(args.texts).items() if args.texts else generated():
        runs = [measure(readers, cases) for _ in range(args.repeats)]
        columns = zip(*([*run, run[0] / run[1]] if other else run for run in runs), strict=True)
        print(f"{name:28}" + "".join(f"{statistics.median(column):7.2f}" for column in columns), flush=True)


if __name__ == "__main__":
    main()
