"""The terminal at standard input, for questions and their answers.

Its modes are never changed. It echoes and edits a line by itself, and is sane however the process ends.
"""

import locale
import os
from contextlib import suppress
from typing import Self

from supervisor._cli.output import Writer


class Terminal:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._typed = b""
        self.screen = Writer(descriptor, locale.getpreferredencoding(do_setlocale=False))

    @classmethod
    def find(cls) -> Self | None:
        """It is opened anew, since standard input is shared with the shell, and must not stop blocking."""
        if os.name != "posix" or not os.isatty(0):
            return None
        flags = os.O_RDWR | os.O_NOCTTY | os.O_NONBLOCK
        with suppress(OSError):
            return cls(os.open(os.ttyname(0), flags))
        with suppress(OSError):  # After `su`, it may be opened by this name only.
            return cls(os.open(os.ctermid(), flags))
        return None

    @property
    def is_ours(self) -> bool:
        """A job in the background would be stopped, with all its runs, if it touched the input."""
        try:
            return os.tcgetpgrp(self._descriptor) == os.getpgrp()
        except OSError:  # It has no job control over this process, or has hung up.
            return True

    def discard_input(self) -> None:
        import termios

        self._typed = b""
        if self.is_ours:
            with suppress(termios.error):
                termios.tcflush(self._descriptor, termios.TCIFLUSH)

    def read_line(self) -> str | None:
        """Return a whole line if one has been typed. Raises `EOFError` for Ctrl-D and for a hang-up."""
        try:
            data = os.read(self._descriptor, 65536)
        except BlockingIOError:
            return None
        except OSError:
            data = b""
        if not data:
            raise EOFError
        self._typed += data.replace(b"\r", b"\n")
        line, ended, _ = self._typed.partition(b"\n")
        if ended:
            self._typed = b""
        return line.decode(self.screen.encoding, "replace") if ended else None
