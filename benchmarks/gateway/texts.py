"""What the client and the upstream say. Both ends make the same text from a number."""

import random
import string
from functools import cache
from itertools import accumulate

CHUNK_CHARS = 4
CHUNKS = 200
CHUNK_SECONDS = 0.025
STORIES = 100
NOTES_HEADER = "x-notes"
"""In it the upstream says how many of the supervisor's notes a request held."""


@cache
def _vocabulary() -> tuple[list[str], list[float]]:
    """Made-up words, whose frequencies follow Zipf's law as a language's do."""
    rng = random.Random(0)
    words = ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(1, 9))) for _ in range(20_000)]
    return words, list(accumulate(1 / rank for rank in range(2, len(words) + 2)))


def prose(seed: str, chars: int) -> str:
    rng, (words, weights), text = random.Random(seed), _vocabulary(), ""
    while len(text) < chars:
        text += " ".join(rng.choices(words, cum_weights=weights, k=rng.randint(6, 24))).capitalize() + ". "
    return text[: chars - 1] + "."


def story(number: int) -> str:
    return prose(f"story {number}", CHUNKS * CHUNK_CHARS)


def answer(number: int) -> str:
    return prose(f"answer {number}", 80)
