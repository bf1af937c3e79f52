"""Turns raw blocks into the two views that the signals read."""

import re

NUMBER = re.compile(r"\d\d*")  # Scans faster than \d+ does.
_LETTER_LABEL = re.compile(r"\n[^\W\d_](?=[.)])")
_ESCAPE = re.compile(r'\\(?:u[0-9a-fA-F]{4}|[nrt"\\/]|(?:u[0-9a-fA-F]{0,3})?\Z)')
_SHORT = {"\\n": "\n", "\\r": "\r", "\\t": "\t", '\\"': '"', "\\\\": "\\", "\\/": "/"}


def unescape(raw: str) -> tuple[str, str]:
    """Decode JSON's escapes. Returns the text, and the unfinished escape that `raw` ends in, if any."""
    rest = ""

    def decode(match: re.Match[str]) -> str:
        nonlocal rest
        escape = match[0]
        if len(escape) == 6:
            return chr(int(escape[2:], 16))
        if escape in _SHORT:
            return _SHORT[escape]
        rest = escape
        return ""

    return _ESCAPE.sub(decode, raw), rest


class Reader:
    """Gives *plain* text, with escapes decoded, and *masked* text, in which every number or list letter is 0.

    Escapes are decoded on every channel, since replies hold JSON too. Left alone, the digits of `\\uXXXX`
    would make all escaped text look like one template.
    """

    __slots__ = ("_escape", "_in_number", "_least", "_plain")

    def __init__(self, least: int) -> None:
        self._least = least
        self._escape = self._plain = ""
        self._in_number = False

    def read(self, raw: str) -> tuple[str, str] | None:
        """Take a block. Returns the next plain and masked pieces, once there are `least` characters."""
        if self._escape or "\\" in raw:
            raw, self._escape = unescape(self._escape + raw)
        plain = self._plain + raw
        if len(plain) < self._least:
            self._plain = plain
            return None
        # Whether a line starts with a list letter is known only at its second character.
        cut = plain.rfind("\n", -2)
        plain, self._plain = (plain, "") if cut < 0 else (plain[:cut], plain[cut:])
        masked = NUMBER.sub("0", _LETTER_LABEL.sub("\n0", plain) if "\n" in plain else plain)
        if self._in_number and masked[0] == "0":
            masked = masked[1:]
        self._in_number = plain[-1].isdecimal()
        return plain, masked

    def peek(self, raw: str) -> str:
        """The plain text that no piece has held yet, if `raw` came next."""
        return self._plain + (unescape(self._escape + raw)[0] if self._escape or "\\" in raw else raw)
