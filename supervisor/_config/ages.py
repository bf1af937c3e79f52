"""Lengths of time, such as 30d."""

import re

from supervisor.errors import ConfigError

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_AGE = r"([0-9]{1,12}(?:\.[0-9]+)?) ?([smhdw])"


def read_age(age: str, option: str) -> float:
    """Return seconds."""
    if not (found := re.fullmatch(_AGE, age.strip())):
        raise ConfigError(
            f"{option}: {age!r:.40} is not an age; write a number and s, m, h, d or w, as in 30d"
        )
    return float(found[1]) * _UNITS[found[2]]
