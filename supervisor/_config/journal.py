"""The `journal` key."""

import os
from pathlib import Path

from supervisor._journal.location import Location, check_location, is_url
from supervisor.errors import ConfigError

DEFAULT_JOURNAL = "runs.db"
NO_JOURNAL = "journal: it is false, so no run is kept; remove that line to keep them"


def read_journal(value: str | bool, folder: Path) -> Location | None:
    if value is False:
        return None
    given = DEFAULT_JOURNAL if value is True else check_location(value)
    return given if is_url(given) else folder / os.path.expanduser(given)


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
