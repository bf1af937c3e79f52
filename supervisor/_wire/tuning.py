"""The options that adjust how a model answers, and not what it is asked. A request is valid without them."""

from collections.abc import Mapping
from typing import Any

TUNING = (
    *("verbosity", "reasoning_effort", "prediction"),
    *("frequency_penalty", "presence_penalty", "repetition_penalty", "repeat_penalty"),
    *("min_p", "top_k", "top_p", "temperature"),
)
"""By their names in Chat Completions, from the first to give up to the last."""


def effort_for(budget: float) -> str:
    """Return the `reasoning_effort` that stands for a budget of thinking tokens."""
    return "low" if budget < 4096 else "medium" if budget < 16_384 else "high"


def unchanged_keys(asked: Mapping[str, Any], sent: Mapping[str, Any]) -> frozenset[str]:
    """Name the options that go as they were asked for. A retry's own sampling has its own way to give in."""
    return frozenset(key for key, value in asked.items() if sent.get(key) is value)
