"""From a path to text, whatever the compression and the encoding.

The content decides both, so plain text that begins with the letters `BZh` is taken for bzip2.
"""

import io
import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, TextIO, cast

from xopen import xopen

STDIN = "-"


@contextmanager
def open_text(path: str, on_read: Callable[[int], object]) -> Iterator[TextIO]:
    """Stream a file or a pipe as text, decompressed and with lines that end in `\\n`.

    `on_read` is given the size of each piece that is read. Damaged data raises the decompressor's own error.
    """
    with (
        nullcontext(sys.stdin.buffer) if path == STDIN else open(path, "rb") as file,
        xopen(io.BufferedReader(_Metered(file, on_read)), "rb", threads=0) as plain,
    ):
        data = io.BufferedReader(cast(io.RawIOBase, plain))
        encoding = json.detect_encoding(data.peek())
        # Invalid UTF-8 stays distinct. If it all became U+FFFD, a legacy encoding would look like a loop.
        yield io.TextIOWrapper(data, encoding, "surrogateescape" if "utf-8" in encoding else "ignore")


class _Metered(io.RawIOBase):
    """Reports how much of a file is read. It has no name, so `xopen` goes by the content alone."""

    def __init__(self, file: Any, on_read: Callable[[int], object]) -> None:
        self._file = file
        self._on_read = on_read

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size: int = self._file.readinto(buffer)
        self._on_read(size)
        return size
