"""Keeps the number of series bounded, whatever names arrive."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

from prometheus_client import Counter, Histogram

M = TypeVar("M", Counter, Histogram)

OTHER = "other"
MAX_SERIES = 1000
_CAPS = {"agent": 50, "tool": 100, "monitor": 25, "kind": 100, "reason": 40}
"""The labels whose values come from outside. The rest come from the config, or from a fixed list."""
_LONGEST = 100


class Labels:
    """Admits the `known` values, and then others as they come, up to each label's cap."""

    def __init__(self, known: Mapping[str, Iterable[str]]) -> None:
        self._seen = {name: set(known.get(name, ())) for name in _CAPS}
        self._caps = {name: cap + len(self._seen[name]) for name, cap in _CAPS.items()}

    def bound(self, metric: M, names: Sequence[str]) -> Callable[..., M]:
        """Return a function from label values to a series. Series are capped too, since caps multiply."""
        series: dict[tuple[str, ...], M] = {}

        def find(*values: object) -> M:
            key = tuple(self._fold(name, str(value)) for name, value in zip(names, values, strict=True))
            if key not in series and len(series) >= MAX_SERIES:
                key = tuple(OTHER if name in _CAPS else value for name, value in zip(names, key, strict=True))
            if key not in series:
                series[key] = metric.labels(*key)
            return series[key]

        return find

    def _fold(self, name: str, value: str) -> str:
        if (seen := self._seen.get(name)) is None or value in seen:
            return value
        if len(seen) >= self._caps[name] or len(value) > _LONGEST or not value.isprintable():
            return OTHER
        seen.add(value)
        return value
