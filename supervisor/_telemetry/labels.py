"""Keeps the number of series bounded, whatever names arrive."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Generic, TypeVar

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

    def fold(self, name: str, value: str) -> str:
        if (seen := self._seen.get(name)) is None or value in seen:
            return value
        if len(seen) >= self._caps[name] or len(value) > _LONGEST or not value.isprintable():
            return OTHER
        seen.add(value)
        return value


class Bounded(Generic[M]):
    """A metric with a cap on its series too, since the labels' caps multiply."""

    def __init__(self, metric: M, names: Sequence[str], labels: Labels) -> None:
        self._metric: M = metric
        self._names, self._labels = names, labels
        self._series: dict[tuple[str, ...], M] = {}

    def __call__(self, *values: object) -> M:
        key = tuple(self._labels.fold(n, str(v)) for n, v in zip(self._names, values, strict=True))
        if key not in self._series and len(self._series) >= MAX_SERIES:
            key = tuple(OTHER if n in _CAPS else v for n, v in zip(self._names, key, strict=True))
        if key not in self._series:
            self._series[key] = self._metric.labels(*key)
        return self._series[key]
