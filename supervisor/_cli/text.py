"""Text from models, tools and files, made harmless for a terminal, and printed."""

import io
import os
import re
import sys
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager, suppress

import msgspec

from supervisor._wire.text import dumps, mend
from supervisor.errors import SupervisorError

# Controls other than tab and newline, line separators, and the marks that reorder what follows them.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)
"""Python calls these printable, but they leave no mark."""


def safe(text: str) -> str:
    """Spell out each control character, as in `\\x1b`. Lines and tabs stay."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], mend(text).replace("\r\n", "\n"))


def visible(text: str) -> str:
    """One line, in which each character that could not be seen is spelled out as JSON would have it."""

    def spelled(found: re.Match[str]) -> str:
        if found[0].isprintable() and not _BLANK.match(found[0]):
            return found[0]
        units = found[0].encode("utf-16-be", "surrogatepass").hex(" ", 2).split()
        return "".join(f"\\u{unit}" for unit in units)

    return re.sub("[^ -~]", spelled, text)


def one_line(text: str) -> str:
    return safe(text).replace("\n", " ").replace("\t", " ")


def excerpt(text: str, chars: int) -> str:
    """The start of `text`, on one line and with its spaces squeezed."""
    squeezed = " ".join(text.split(maxsplit=chars)[:chars])
    return safe(squeezed if len(squeezed) <= chars else squeezed[:chars] + "...")


def columns(rows: Sequence[Sequence[str]], words: Container[str]) -> str:
    """Align rows under the first, which has the headings. All but the columns of `words` are numbers."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    aligners = [str.ljust if heading in words else str.rjust for heading in rows[0]]
    return "".join(
        "  ".join(align(cell, width) for cell, align, width in zip(row, aligners, widths, strict=True)) + "\n"
        for row in rows
    )


def safe_json(text: str) -> str:
    """The same JSON value, with nothing in it that a terminal obeys or a reader takes for a line's end."""
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def json_line(value: object) -> str:
    return safe_json(dumps(msgspec.to_builtins(value)).decode()) + "\n"


def complain(level: str, message: str) -> None:
    with suppress(OSError):
        print(f"{level}: {one_line(message)}", file=sys.stderr, flush=True)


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
