"""A text file's bytes, and changes to them that leave its encoding and line endings alone."""

import codecs
import json
import re
from typing import NamedTuple

_NEWLINE = re.compile(r"\r\n?|\n")
_SURROGATE = re.compile("[\ud800-\udfff]")
_LINE_NUMBER = re.compile(r"^\d+\t", re.MULTILINE)
_PLACES = 5


class Refused(Exception):
    """A request that was not carried out. The text tells the model why, and what to do."""


class Document(NamedTuple):
    """Decoded text. Bytes that are not UTF-8 are held as surrogates, so they are written back unchanged."""

    raw: str = ""
    encoding: str = "utf-8"
    big_endian: bool = False

    @property
    def foreign(self) -> bool:
        """Whether it is in an encoding that has no mark and is not UTF-8."""
        return _SURROGATE.search(self.raw) is not None

    def lines(self) -> list[str]:
        text = _SURROGATE.sub("\ufffd", _unix(self.raw))
        return text.removesuffix("\n").split("\n") if text else []

    def encoded(self) -> bytes:
        if self.big_endian:  # The codecs that add a byte order mark write only the machine's own order.
            return f"\ufeff{self.raw}".encode(f"{self.encoding}-be")
        return self.raw.encode(self.encoding, "surrogateescape")

    def rewritten(self, content: str) -> "Document":
        """All new text. It takes the file's line endings, unless it brings carriage returns of its own."""
        if self.encoding != "utf-8":  # The byte order mark is added on saving.
            content = content.removeprefix("\ufeff")
        if content == _unix(self.raw):
            return self
        return self._replace(raw=content if "\r" in content else content.replace("\n", self._newline(0)))

    def edited(self, old: str, new: str) -> "Document":
        """With the one occurrence of `old` replaced. Any line ending matches any other."""
        text, old, new = _unix(self.raw), _unix(old), _unix(new)
        if not old:
            raise Refused("old_text is empty. Give the text to replace, or use write_file.")
        if old == new:
            raise Refused("old_text and new_text are the same, so nothing would change.")
        if not (old + new).isascii() and self.foreign:
            raise Refused("The file is not UTF-8, so old_text and new_text must be ASCII.")
        places: list[int] = []
        while len(places) <= _PLACES and (at := text.find(old, places[-1] + 1 if places else 0)) >= 0:
            places.append(at)
        if not places:
            raise Refused(f"old_text is not in the file. {_hint(text, old, new)}")
        if len(places) > 1:
            lines = ", ".join(str(_line_at(text, at)) for at in places[:_PLACES])
            raise Refused(
                f"old_text occurs more than once, at lines {lines}{' and more' * (len(places) > _PLACES)}. "
                "Include enough of the text around it to make it unique."
            )
        start, end = self._raw_index(places[0]), self._raw_index(places[0] + len(old))
        return self._replace(raw=self.raw[:start] + new.replace("\n", self._newline(start)) + self.raw[end:])

    def _newline(self, at: int) -> str:
        found = _NEWLINE.search(self.raw, at) or _NEWLINE.search(self.raw)
        return found[0] if found else "\n"

    def _raw_index(self, at: int) -> int:
        for pair in re.finditer("\r\n", self.raw):
            if pair.start() >= at:
                break
            at += 1
        return at


def decode(data: bytes) -> Document | None:
    """The text, or None if the data is binary."""
    encoding = json.detect_encoding(data)
    # A byte order in the name is only a guess from NUL bytes, which binary data has too.
    if encoding.endswith(("-le", "-be")) or (encoding == "utf-8" and b"\0" in data):
        return None
    try:
        raw = data.decode(encoding, "surrogateescape" if encoding.startswith("utf-8") else "strict")
    except UnicodeDecodeError:
        return None
    big_endian = data.startswith((codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE))
    return None if "\0" in raw else Document(raw, encoding, big_endian)


def require_text(name: str, value: str, limit: int) -> None:
    if len(value) > limit:
        raise Refused(f"{name} has {len(value):,} characters, and the limit is {limit:,}.")
    if "\0" in value or _SURROGATE.search(value):
        raise Refused(f"{name} holds a NUL character or half a surrogate pair. Give plain text.")


def _unix(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _line_at(text: str, at: int) -> int:
    return text.count("\n", 0, at) + 1


def _hint(text: str, old: str, new: str) -> str:
    if (bare := _LINE_NUMBER.sub("", old)).strip() and bare in text:
        return "Leave out the line numbers that read_file adds."
    if old.strip() and "".join(old.split()) in "".join(text.split()):
        return "It is there with other spacing or indentation. Read the file, and copy the text exactly."
    if new.strip() and text.count(new) == 1:
        return f"new_text is at line {_line_at(text, text.find(new))}, so the edit may already be made."
    first = old.strip().partition("\n")[0]
    if first and (at := text.find(first)) >= 0:
        return f"Its first line is at line {_line_at(text, at)}, but what follows differs. Read from there."
    return "Read the file, and copy the text exactly."
