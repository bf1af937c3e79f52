"""One agent's checks, run against a final answer."""

import functools
import inspect
import reprlib
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from msgspec import Struct

from supervisor._wire.text import mend
from supervisor.checks._base import TIMEOUT_SECONDS, Claim, Item, Marked
from supervisor.errors import ConfigError, describe
from supervisor.tools._results import fit
from supervisor.tools._running import run_within
from supervisor.tools._tool import Tool, function_name

_TEXT_CHARS = 8000
_FAILED = "failed: "  # Starts a baseline that holds the reason why there is none.


class Unmet(Struct, frozen=True):
    """A check that did not pass, and what is missing."""

    name: str
    text: str


class Checklist:
    """Runs checks. It keeps nothing of a run, so runs may share it. A bad item raises `ConfigError` here."""

    def __init__(self, checks: Sequence[Any]) -> None:
        if isinstance(checks, str | bytes) or not isinstance(checks, Sequence):
            raise ConfigError(f"checklist: {checks!r} is not a list; give a list of checks")
        items = [check if isinstance(check, Item) else _Function(check) for check in checks]
        marks = [item.name for item in items if isinstance(item, Marked)]
        if twice := next((name for name in marks if marks.count(name) > 1), None):
            raise ConfigError(f"checklist: Marked({twice!r}) is there twice; remove or rename one")
        self.marks: frozenset[str] = frozenset(marks)
        self._items: dict[str, Item] = {}
        for item in items:
            name, count = item.name, 1
            # The host knows a mark by its name, so it is the other item that gives way.
            while not isinstance(item, Marked) and (name in self._items or name in self.marks):
                count += 1
                name = f"{item.name} ({count})"
            self._items[name] = item

    def __bool__(self) -> bool:
        return bool(self._items)

    async def baseline(self) -> dict[str, str]:
        """What `review` needs from the start of a run. A failure here leaves that check unmet in `review`."""
        taken = {}
        for name, item in self._items.items():
            try:
                if (state := await item._baseline()) is not None:
                    taken[name] = state
            except Exception as error:
                taken[name] = _FAILED + fit(describe(error), _TEXT_CHARS)
        return taken

    async def review(
        self, output: str, baseline: Mapping[str, str], satisfied: Collection[str]
    ) -> list[Unmet]:
        """Run every check, in order. One that fails to run is unmet; only cancellation is raised."""
        unmet = []
        for name, item in self._items.items():
            if (text := await _missing(item, Claim(output, baseline.get(name), satisfied))) is not None:
                unmet.append(Unmet(name, mend(text)))
        return unmet


async def _missing(item: Item, claim: Claim) -> str | None:
    if claim.baseline is not None and claim.baseline.startswith(_FAILED):
        return f"The check could not be set up when the run began: {claim.baseline.removeprefix(_FAILED)}"
    try:
        return await item._missing(claim)
    except Exception as error:
        return _crashed(error)


def _crashed(error: BaseException) -> str:
    return fit(f"The check could not be made: {describe(error)}", _TEXT_CHARS)


class _Function(Item):
    """A user's function of the answer. A `Tool` around it gives it another name or time limit."""

    def __init__(self, given: Any) -> None:
        if inspect.isclass(given):
            raise ConfigError(f"checklist: {given.__name__} is a class; call it, as in {given.__name__}(...)")
        if not callable(given):
            fix = f"use Command({given!r})" if isinstance(given, str) else "give a function of the answer"
            raise ConfigError(f"checklist: {given!r} is not a check; {fix}, or another of supervisor.checks")
        self._function: Callable[..., Any] = given.function if isinstance(given, Tool) else given
        self._seconds = given.timeout_seconds if isinstance(given, Tool) else TIMEOUT_SECONDS
        name = function_name(given)
        super().__init__(None, "check" if name == "<lambda>" else name)
        try:
            inspect.signature(self._function).bind("")
        except ValueError:  # Some built-in functions have no signature.
            pass
        except TypeError as error:
            raise ConfigError(
                f"checklist: {self.name} cannot be called with the answer ({error}); "
                "give it one parameter, as in f(output)"
            ) from None

    async def _missing(self, claim: Claim) -> str | None:
        outcome = await run_within(self._seconds, functools.partial(self._function, claim.output), self.name)
        if outcome is None:
            return f"The check timed out after {self._seconds:g} s."
        if outcome.error is not None:
            return _crashed(outcome.error)
        match outcome.value:
            case True | None:
                return None
            case str(text) if text.strip():
                return fit(text, _TEXT_CHARS)
            case False | str():
                return "The check did not pass."
        return f"The check returned {reprlib.repr(outcome.value)}, and not True, False, None or a string."
