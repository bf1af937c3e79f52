"""Secrets that are kept in files. Unlike a variable, a file can change while the process runs."""

import errno
import json
import os
import stat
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
    try:
        data = _read(path)
    except PermissionError:
        raise ConfigError(f"{where}: it cannot be read; check its permissions, and its folders'") from None
    except (FileNotFoundError, NotADirectoryError, ValueError):
        fix = "give the path of one that holds the secret, whole or from the config's folder"
        raise ConfigError(f"{where}: there is no such file; {fix}") from None
    except OSError as error:
        raise ConfigError(f"{where}: it cannot be read ({error.strerror}); check the path") from None
    if not (secret := data.decode(json.detect_encoding(data), errors="replace").strip()):
        raise ConfigError(f"{where}: the file is empty; put the secret in it")
    if len(data) > _MAX_BYTES or not (secret.isascii() and secret.isprintable()):
        raise ConfigError(f"{where}: the file must hold the secret alone, as one line of ASCII text")
    return secret


def _read(path: Path) -> bytes:
    if not stat.S_ISREG(path.stat().st_mode):  # A pipe could keep a reload waiting for ever.
        raise OSError(errno.EINVAL, "it is a folder, a pipe or a device")
    with path.open("rb") as file:
        return file.read(_MAX_BYTES + 1)
