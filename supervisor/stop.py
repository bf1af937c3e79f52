"""Stop conditions. `a | b` stops when either is met, and `a & b` when both are.

All of them count from the last message that a person sent.
"""

import inspect
import math
import re
from collections.abc import Callable, Collection, Iterator
from typing import ClassVar

from msgspec import Struct

from supervisor._validation import boolean, positive
from supervisor.errors import ConfigError, HaltReason

__all__ = ["Condition", "Cost", "Mentions", "Spent", "Time", "Tokens", "Turns", "When"]


class Spent(Struct, frozen=True):
    """What a run and its children have used. `seconds` leaves out pauses and waits for a message."""

    turns: int = 0
    tokens: int = 0
    cost: float = 0.0
    seconds: float = 0.0
    loopy_value: float = 0.0
    reply: str = ""
    """The text of the run's own last reply."""


class Condition:
    """The type of every condition, and of their combinations."""

    def __or__(self, other: "Condition | Callable[[Spent], bool]") -> "Condition":
        return _Both(self, "|", _as_condition(other))

    def __ror__(self, other: Callable[[Spent], bool]) -> "Condition":
        return _Both(_as_condition(other), "|", self)

    def __and__(self, other: "Condition | Callable[[Spent], bool]") -> "Condition":
        return _Both(self, "&", _as_condition(other))

    def __rand__(self, other: Callable[[Spent], bool]) -> "Condition":
        return _Both(_as_condition(other), "&", self)

    def __bool__(self) -> bool:
        raise ConfigError("stop: combine conditions with | and &, not with `or` and `and`")

    def _parts(self) -> Iterator["Condition"]:
        yield self

    def _met(self, spent: Spent, matched: Collection[str]) -> list["Condition"]:
        """The parts by which it is met, or none."""
        raise NotImplementedError


class _Both(Condition):
    def __init__(self, left: Condition, operator: str, right: Condition) -> None:
        self._left, self._operator, self._right = left, operator, right

    def __repr__(self) -> str:
        return f"({self._left!r} {self._operator} {self._right!r})"

    def _parts(self) -> Iterator[Condition]:
        yield from self._left._parts()
        yield from self._right._parts()

    def _met(self, spent: Spent, matched: Collection[str]) -> list[Condition]:
        left, right = self._left._met(spent, matched), self._right._met(spent, matched)
        return left + right if self._operator == "|" or (left and right) else []


class _Limit(Condition):
    _measure: ClassVar[str]
    _reason: ClassVar[HaltReason]

    def __init__(self, limit: float, *, soft: bool = False) -> None:
        self._limit = positive(self._measure, limit)
        self._soft = boolean("soft", soft)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._limit}{', soft=True' if self._soft else ''})"

    def _allowed(self, loopy_value: float) -> float:
        """A soft limit doubles at a `loopy_value` of 0, stands at 0.5, and halves at 1."""
        return self._limit * math.pow(2, 1 - 2 * loopy_value) if self._soft else self._limit

    def _met(self, spent: Spent, matched: Collection[str]) -> list[Condition]:
        return [self] if getattr(spent, self._measure) >= self._allowed(spent.loopy_value) else []


class Turns(_Limit):
    """Committed turns. `loopy_value` moves a `soft` limit, between half and double."""

    _measure, _reason = "turns", "max_turns"


class Tokens(_Limit):
    """Input and output tokens, with those of dropped attempts."""

    _measure, _reason = "tokens", "max_tokens"


class Cost(_Limit):
    """Money, in the unit of the providers' `price`. Every provider that may answer must have one."""

    _measure, _reason = "cost", "max_cost"


class Time(_Limit):
    """Seconds of work. Unlike the other limits, it interrupts a reply or a tool."""

    _measure, _reason = "seconds", "max_time"


class Mentions(Condition):
    """A reply has held this text, or matched this compiled pattern. The run then completes."""

    def __init__(self, text: str | re.Pattern[str]) -> None:
        if not isinstance(pattern := getattr(text, "pattern", text), str) or not pattern:
            raise ConfigError(f"text: {text!r} is not valid; use a non-empty string or a compiled pattern")
        self._pattern = re.compile(re.escape(text)) if isinstance(text, str) else text
        self._key = f"Mentions({text!r})"

    def __repr__(self) -> str:
        return self._key

    def _met(self, spent: Spent, matched: Collection[str]) -> list[Condition]:
        return [self] if self._key in matched else []


class When(Condition):
    """Your function of `Spent` returns true. It runs on the event loop before each request, so be quick."""

    def __init__(self, function: Callable[[Spent], bool]) -> None:
        if not callable(function) or inspect.isclass(function) or inspect.iscoroutinefunction(function):
            raise ConfigError(
                f"stop: {function!r} is not a condition; use one such as Turns(50), or a plain function"
            )
        self._function = function

    def __repr__(self) -> str:
        return f"When({getattr(self._function, '__name__', type(self._function).__name__)})"

    def _met(self, spent: Spent, matched: Collection[str]) -> list[Condition]:
        return [self] if self._function(spent) else []


def _as_condition(given: Condition | Callable[[Spent], bool]) -> Condition:
    return given if isinstance(given, Condition) else When(given)
