"""Standard output, for the commands that print a result and end."""

import io
import os
import sys
from typing import Literal

from supervisor._cli.text import complain


def print_result(text: str, encoding: str | None = None) -> bool:
    """Return false, having said why, if it was lost. A reader that has left is no fault."""
    return write_result(text, encoding) != "lost"


def write_result(text: str, encoding: str | None) -> Literal["written", "unread", "lost"]:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")
    try:
        print(text, end="", flush=True)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails again
        if isinstance(error, BrokenPipeError):
            return "unread"
        complain("error", f"the output could not be written: {error.strerror}")
        return "lost"
    return "written"
