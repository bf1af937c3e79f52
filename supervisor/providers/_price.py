"""What a provider charges."""

import math
from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from supervisor.errors import ConfigError
from supervisor.messages import Usage


class Price(Struct, frozen=True):
    """Money for a million tokens. `cached` input costs as much as any other unless it is given."""

    input: float
    output: float
    cached: float | None = None

    def __post_init__(self) -> None:
        for name in self.__struct_fields__:
            value = getattr(self, name)
            if not is_amount(value) and (name, value) != ("cached", None):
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
            f"price: {given!r} is not valid; give input and output, and perhaps cached, per million tokens"
        ) from None


def cost_of(usage: Usage, price: Price | None) -> float:
    if price is None:
        return 0.0
    cached = min(usage.cached_tokens, usage.input_tokens) if price.cached is not None else 0
    fresh = (usage.input_tokens - cached) * price.input + usage.output_tokens * price.output
    return (fresh + cached * (price.cached or 0)) / 1e6
