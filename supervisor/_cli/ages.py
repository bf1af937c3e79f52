"""Options that name a time in the past."""

import time
from contextlib import suppress
from datetime import datetime

from supervisor._config.ages import read_age
from supervisor.errors import ConfigError


def read_moment(given: str, option: str) -> float:
    """Return the Unix time of an age, or of a date in ISO 8601."""
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(given.strip()).timestamp()
    try:
        return time.time() - read_age(given, option)
    except ConfigError as error:
        raise ConfigError(f"{error}, or a date, as in 2026-12-01") from None
