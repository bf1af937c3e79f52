"""The base of every group of settings."""

from functools import cache
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from supervisor.errors import ConfigError

Count = Annotated[int, Meta(ge=1)]
Size = Annotated[int, Meta(ge=0)]
Seconds = Annotated[float, Meta(ge=0)]
Share = Annotated[float, Meta(gt=0, le=1)]

_fields = cache(msgspec.structs.fields)


class Section(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Frozen settings, checked and converted as strictly in code as when they come from a file."""

    def __post_init__(self) -> None:
        for field in _fields(type(self)):
            try:
                value = msgspec.convert(getattr(self, field.name), field.type)
            except msgspec.ValidationError as error:
                raise ConfigError(f"{field.name}: {error}") from None
            msgspec.structs.force_setattr(self, field.name, value)


def merged(base: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    """Return `base` updated from `over`. Dicts merge at every depth, and any other value is replaced."""
    both = base | over
    for name in base.keys() & over.keys():
        if isinstance(base[name], dict) and isinstance(over[name], dict):
            both[name] = merged(base[name], over[name])
    return both
