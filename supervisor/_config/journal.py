"""The `journal` and `retain` keys."""

import os
from pathlib import Path

from supervisor._config.ages import read_age
from supervisor._journal.location import Location, check_location, is_url
from supervisor.errors import ConfigError

DEFAULT_JOURNAL = "runs.db"
NO_JOURNAL = "journal: it is false, so no run is kept; remove that line to keep them"


def read_journal(value: str | bool, folder: Path) -> Location | None:
    if value is False:
        return None
    given = DEFAULT_JOURNAL if value is True else check_location(value)
    return given if is_url(given) else folder / os.path.expanduser(given)


def read_retain(value: object) -> float | None:
    """Return seconds, or None to keep runs for ever."""
    if value is None:
        return None
    if (seconds := read_age(value if isinstance(value, str) else str(value).lower(), "retain")) < 1:
        raise ConfigError("retain: it is under a second; give a longer age, or remove it to keep every run")
    return seconds


def check_writable(journal: Location) -> None:
    """SQLite makes files beside the journal, so its folder must be writable even if the file is."""
    if is_url(journal):
        return
    folder = next(each for each in Path(os.path.realpath(journal)).parents if os.path.exists(each))
    if not (os.path.isdir(folder) and os.access(folder, os.W_OK | os.X_OK)):
        raise ConfigError(
            f"journal: no file can be made in {folder}; "
            'set journal = "a path in a writable folder", or journal = false'
        )
