"""What a provider charges."""

import math
from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from supervisor.errors import ConfigError
from supervisor.messages import Usage

_CACHE_WRITE_PREMIUM = 1.25
"""What Anthropic charges for a write to its five-minute cache, as a multiple of the input price."""


class Price(Struct, frozen=True):
    """What a million tokens cost, in a currency of your choice."""

    input: float
    """The price of input that no cache touched."""
    output: float
    """The price of output."""
    cached: float | None = None
    """The price of input that is read from a prompt cache. The default is `input`."""
    cache_write: float | None = None
    """The price of input that is written to a prompt cache. The default is 1.25 times `input`."""

    def __post_init__(self) -> None:
        for name in self.__struct_fields__:
            value = getattr(self, name)
            if not is_amount(value) and not (value is None and name in ("cached", "cache_write")):
                raise ConfigError(f"price.{name}: {value!r} is not valid; use a number from 0")


def is_amount(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < math.inf


def as_price(given: Price | Mapping[str, float] | None) -> Price | None:
    if given is None or isinstance(given, Price):
        return given
    try:
        return Price(**given)
    except TypeError:
        raise ConfigError(
            f"price: {given!r} is not valid; give input and output, and perhaps cached and cache_write, "
            "per million tokens"
        ) from None


def cost_of(usage: Usage, price: Price | None) -> float:
    if price is None:
        return 0.0
    read = min(usage.cached_tokens, usage.input_tokens)
    written = min(usage.cache_write_tokens, usage.input_tokens - read)
    read_price = price.input if price.cached is None else price.cached
    write_price = price.input * _CACHE_WRITE_PREMIUM if price.cache_write is None else price.cache_write
    uncached = (usage.input_tokens - read - written) * price.input + usage.output_tokens * price.output
    return (uncached + read * read_price + written * write_price) / 1e6
