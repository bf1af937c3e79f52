"""Secrets that are kept in files. Unlike a variable, a file can change while the process runs."""

import os
from pathlib import Path

from supervisor.errors import ConfigError

_MAX_BYTES = 2**14


def read_secret_file(name: str, folder: Path | None, where: str) -> str:
    """Return the one line in a file, which is found from `folder`.

    No error quotes the name, since it may be the secret itself, written there by mistake.
    """
    path = Path(folder or "", os.path.expanduser(name))
    if not path.is_absolute():
        raise ConfigError(f"{where}: the path is relative; give the whole of it")
    if not os.path.isfile(path):
        raise ConfigError(f"{where}: there is no such file; give the path of one that holds the secret")
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{where}: it cannot be read ({error.strerror}); check its permissions") from None
    secret = data.decode("utf-8-sig", errors="replace").strip()
    if len(data) > _MAX_BYTES or not (secret and secret.isascii() and secret.isprintable()):
        raise ConfigError(f"{where}: the file must hold the secret alone, as one line of ASCII text")
    return secret
