"""How many times a prompt asks for something to be done."""

import re

from supervisor.detect._stream._request import Request

COUNTS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_SPELLED = re.compile(rf"\b({'|'.join(COUNTS)}) times\b")
_MOST = 100
_PROMPT_CHARS = 4_000


def times_asked(prompt: str) -> int:
    """The number, or 0. A larger one than any run of calls is cut down."""
    spelled = [COUNTS.index(word) for word in _SPELLED.findall(prompt[:_PROMPT_CHARS].lower())]
    return min(max(spelled, default=0) or Request(prompt).times, _MOST)
