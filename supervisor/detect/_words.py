"""The word lists of `words.toml`, and how a text is searched for them."""

import string
import tomllib
from collections.abc import Iterable
from importlib.resources import files

from supervisor.detect._text import UNSPACED_CHAR, encode

_PUNCTUATION = (string.punctuation + string.whitespace).encode()
_TO_SPACES = bytes.maketrans(_PUNCTUATION, b" " * len(_PUNCTUATION))
_WIDE_PUNCTUATION = str.maketrans(dict.fromkeys("’‘“”„«»¿¡—–…،؟।。、，：；！？（）「」", " "))


def plain(text: str) -> str:
    """A text in lower case and without punctuation, with one space on each side of each word."""
    if not text.isascii():
        text = text.translate(_WIDE_PUNCTUATION)
    spaced = b" ".join(encode(text.lower()).translate(_TO_SPACES).split())
    return f" {spaced.decode('utf-8', 'surrogatepass')} "


class WordList:
    def __init__(self, entries: Iterable[str]) -> None:
        self._needles = [_needle(entry) for entry in entries]
        self._ascii = [needle for needle in self._needles if needle.isascii()]

    def find(self, text: str) -> list[str]:
        """The entries that a `plain` text has, each with the spaces that bound it."""
        return [needle for needle in (self._ascii if text.isascii() else self._needles) if needle in text]


def _needle(entry: str) -> str:
    return entry if UNSPACED_CHAR.search(entry) else f" {entry} ".replace(" *", "").replace("* ", "")


_LISTS = tomllib.loads(files("supervisor.detect").joinpath("words.toml").read_text(encoding="utf-8"))
FAILURE = WordList(_LISTS["failure"])
NEGATION = WordList(_LISTS["negation"])
ASSENT = WordList(_LISTS["assent"])
WAITING = WordList(_LISTS["waiting"])
