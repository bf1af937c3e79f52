"""Access to the regular files in one folder, and to nothing outside it."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from supervisor.tools._workspace_text import Refused, require_text

PATH_CHARS = 4096


def locate(root: Path, path: str) -> Path:
    """Where `path` leads once its links are followed, relative to `root`."""
    require_text("path", path, PATH_CHARS)
    real = Path(os.path.realpath(root / path))
    if not real.is_relative_to(root):
        raise Refused(f"{path} leads outside the workspace. Give a path inside it, such as src/main.py.")
    return real.relative_to(root)


@contextmanager
def entered(root: Path, folder: Path, *, create: bool = False) -> Iterator[int]:
    """A descriptor of a folder that `locate` gave.

    Each step refuses a link, so one that appears after `locate` has looked cannot lead outside.
    """
    descriptor = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for part in folder.parts:
            if create:
                with suppress(FileExistsError):
                    os.mkdir(part, dir_fd=descriptor)
            outer = descriptor
            descriptor = os.open(part, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=outer)
            os.close(outer)
        yield descriptor
    finally:
        os.close(descriptor)


def regular(folder: int, name: str) -> os.stat_result:
    """The status of a regular file. Anything else is refused unopened, since opening it may block."""
    status = os.stat(name or ".", dir_fd=folder, follow_symlinks=False)
    if stat.S_ISDIR(status.st_mode):
        raise Refused("That is a folder. Give a file's path; search lists the files in a folder.")
    if not stat.S_ISREG(status.st_mode):
        raise Refused("That is not a regular file, but a pipe, a device, a socket or a loop of links.")
    return status


def load(folder: int, name: str, limit: int) -> bytes:
    if (size := regular(folder, name).st_size) > limit:
        raise Refused(f"The file has {size:,} bytes, and the limit is {limit:,}.")
    with open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb") as file:
        return file.read()


def store(folder: int, name: str, data: bytes) -> None:
    """Replace a file in one step, keeping its mode and, where that is allowed, its owner."""
    try:
        old = regular(folder, name)
    except FileNotFoundError:
        old = None
    if old and not (old.st_mode & 0o222 and os.access(name, os.W_OK, dir_fd=folder)):
        raise Refused("The file is read-only.")
    spare = f".{os.urandom(8).hex()}.tmp"
    descriptor = os.open(spare, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if old else 0o666, dir_fd=folder)
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            if old:
                with suppress(OSError):
                    os.fchown(descriptor, old.st_uid, old.st_gid)
                os.fchmod(descriptor, stat.S_IMODE(old.st_mode))
            os.fsync(descriptor)
        os.replace(spare, name, src_dir_fd=folder, dst_dir_fd=folder)
    except BaseException:
        with suppress(OSError):
            os.unlink(spare, dir_fd=folder)
        raise
