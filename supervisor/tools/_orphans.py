"""Ending a process group if this process dies with no chance to do so, as by `kill -9`."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

# Nothing is ever written to its input, which the system closes however this process ends.
_WATCH = 'read _; sleep "$1"; kill -TERM "-$0" && sleep 2 && kill -KILL "-$0"'


@contextmanager
def killed_if_orphaned(group: int, grace_seconds: int = 0) -> Iterator[None]:
    """If this process dies inside the block, the group gets TERM after the grace, and then KILL."""
    with ExitStack() as stack:
        with suppress(OSError):  # Where there is no shell, the command still runs.
            watcher = subprocess.Popen(
                ["/bin/sh", "-c", _WATCH, str(group), str(grace_seconds)],
                cwd="/",
                env={"PATH": os.environ.get("PATH", os.defpath)},
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            stack.enter_context(watcher)
            stack.callback(watcher.kill)
        yield
