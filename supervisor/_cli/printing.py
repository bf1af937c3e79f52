"""Results on standard output, and errors on standard error, for the commands that print and end."""

import functools
import io
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import ParamSpec

from supervisor._cli.text import complain
from supervisor.errors import SupervisorError

P = ParamSpec("P")


def reports_errors(command: Callable[P, int]) -> Callable[P, int]:
    """Make a command that returns an exit code print any `SupervisorError` as one line, and return 2."""

    @functools.wraps(command)
    def reporting(*args: P.args, **kwargs: P.kwargs) -> int:
        try:
            return command(*args, **kwargs)
        except SupervisorError as error:
            complain("error", str(error))
            return 2

    return reporting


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
