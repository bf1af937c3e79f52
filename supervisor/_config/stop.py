"""The `stop` tables."""

import operator
import re
from collections.abc import Callable, Iterator
from functools import reduce
from pathlib import Path
from typing import TypedDict

from supervisor._config.imports import import_callable
from supervisor._config.providers import ProviderEntry
from supervisor._config.tables import Table, check_keys, key, read_value, under
from supervisor.errors import ConfigError
from supervisor.stop import Condition, Cost, Mentions, Time, Tokens, Turns, When

_LIMITS = {"turns": Turns, "tokens": Tokens, "cost": Cost, "seconds": Time}
_COMBINATORS: dict[str, Callable[[Condition, Condition], Condition]] = {
    "all": operator.and_,
    "any": operator.or_,
}


class StopTable(TypedDict, total=False):
    """A run stops when any key of this table is met. Counts start at the last message from a person."""

    turns: float
    """The most turns. The default is 2,000, and `inf` lifts it."""
    tokens: float
    """The most input and output tokens. The default is 500 million, and `inf` lifts it."""
    cost: float
    """The most money. The agent's provider and all its fallbacks must have a `price`."""
    seconds: float
    """The most time at work, without pauses and waits. The default is 7 days, and `inf` lifts it."""
    text: str
    """Is met by a reply that contains this text."""
    pattern: str
    """Is met by a reply that matches this regular expression."""
    when: str
    """A function of `Spent`, as `"module:function"`. It is met when the function returns true."""
    soft: Table
    """Limits on `turns`, `tokens`, `cost` or `seconds` that move with `loopy_value`, from double for good
    work to half for a stuck run.
    """
    all: Table | list[Table]
    """A table like this one, which is met when all its keys are. An array holds several such groups."""
    any: Table | list[Table]
    """A table like this one, which is met when any of its keys is. An array holds several such groups."""


_KEYS = tuple(StopTable.__annotations__)


def read_stop(table: Table | None, folder: Path, where: str) -> Condition | None:
    """Build a condition that is met when any one of the table's conditions is met."""
    return None if table is None else reduce(operator.or_, _conditions(table, folder, where))


def check_prices(
    stop: Condition | None, provider: str | None, providers: dict[str, ProviderEntry], where: str
) -> None:
    """A cost limit needs the price of each provider that might answer."""
    if stop is None or provider is None or not any(isinstance(part, Cost) for part in stop._parts()):
        return
    chain = [provider]
    for name in chain:
        if providers[name].provider.price is None:
            raise ConfigError(
                f"{where}: a cost limit needs the price of provider {name!r}; add price = "
                f"{{ input = 3, output = 15 }} to [{key('providers', name)}], for a million tokens"
            )
        chain += (other for other in providers[name].fallbacks if other not in chain)


def _conditions(given: object, folder: Path, where: str) -> list[Condition]:
    table = _table(given, _KEYS, where)
    return [part for name, value in table.items() for part in _parts(name, value, folder, where)]


def _table(given: object, keys: tuple[str, ...], where: str) -> Table:
    table: Table = read_value(given, Table, where)
    check_keys(table, keys, where)
    if not table:
        raise ConfigError(f"{where}: it is empty; add a limit such as turns = 100, or remove it")
    return table


def _parts(name: str, value: object, folder: Path, table: str) -> Iterator[Condition]:
    where = key(table, name)
    if name in _LIMITS:
        yield _limit(name, value, table, soft=False)
    elif name == "soft":
        for measure, limit in _table(value, tuple(_LIMITS), where).items():
            yield _limit(measure, limit, where, soft=True)
    elif name in _COMBINATORS and isinstance(value, list) and value:
        for number, group in enumerate(value):
            # `all = [{a}, {b}]` reads as "a and b", and would mean "a or b".
            if len(parts := _conditions(group, folder, f"{where}[{number}]")) < 2:
                raise ConfigError(
                    f"{where}[{number}]: each table of this array is a group of its own, and this has only "
                    f'one condition; join them in one table, as in {name} = {{ turns = 3, text = "DONE" }}'
                )
            yield reduce(_COMBINATORS[name], parts)
    elif name in _COMBINATORS:
        yield reduce(_COMBINATORS[name], _conditions(value, folder, where))
    elif not (text := read_value(value, str, where)):
        raise ConfigError(f"{where}: it is empty; fill it in, or remove it")
    elif name == "when":
        yield _when(text, folder, where)
    else:
        yield Mentions(text if name == "text" else _compiled(text, where))


def _limit(measure: str, value: object, table: str, *, soft: bool) -> Condition:
    read_value(value, float, key(table, measure))
    assert isinstance(value, int | float)
    with under(table):
        return _LIMITS[measure](value, soft=soft)


def _when(reference: str, folder: Path, where: str) -> Condition:
    function = import_callable(reference, folder, where)
    try:
        return When(function)
    except ConfigError:
        raise ConfigError(
            f"{where}: {reference!r} is a class or is async; name a plain function that takes a Spent"
        ) from None


def _compiled(pattern: str, where: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except (re.error, RecursionError, OverflowError) as error:
        raise ConfigError(
            f"{where}: not a valid regex ({error}); mend it, or use text for plain words"
        ) from None
