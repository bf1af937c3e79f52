"""Results on standard output, for the commands that print and end."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from supervisor.errors import SupervisorError


@contextmanager
def printing(*, utf8: bool) -> Iterator[None]:
    """End the block quietly if the reader has left. Any other failure to print raises `SupervisorError`."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8" if utf8 else None, errors="backslashreplace")
    try:
        yield
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails again
        if not isinstance(error, BrokenPipeError):
            raise SupervisorError(f"the output could not be written: {error.strerror}") from None


def print_result(text: str, *, utf8: bool) -> None:
    with printing(utf8=utf8):
        print(text, end="", flush=True)
