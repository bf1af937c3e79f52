"""Propose labels for recordings, by hindsight and with no detector. Read them before you trust them.

python -m benchmarks.loopset.label < unlabelled.jsonl > proposed.jsonl
"""

import json
import re
import sys
from typing import Any

WINDOW = 24
LEAST_WASTE = 300


def _recycled(text: str) -> list[bool]:
    """Whether each character is in a window that came earlier too. All digits count as the same."""
    text = re.sub(r"\d", "0", text)
    marks, seen = [False] * len(text), set()
    for at in range(len(text) - WINDOW + 1):
        if (window := text[at : at + WINDOW]) in seen:
            marks[at : at + WINDOW] = [True] * WINDOW
        seen.add(window)
    return marks


def propose(text: str, finished: bool) -> dict[str, Any]:
    """A loop was cut off in a long tail that is 95% recycled. A clean reply is under 30% recycled."""
    marks = _recycled(text)
    if not finished:
        for at in range(len(text) - LEAST_WASTE + 1):
            if all(marks[at : at + WINDOW]) and sum(marks[at:]) >= 0.95 * (len(text) - at):
                return {"label": "loop", "onset": at}
    return {"label": "clean" if sum(marks) < 0.3 * len(text) else None}


def main() -> None:
    for row in map(json.loads, sys.stdin.buffer):
        print(json.dumps(row | propose(row["messages"][-1]["content"], row["finish_reason"] != "length")))


if __name__ == "__main__":
    main()
