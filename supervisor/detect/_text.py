"""Bounded, script-neutral views of a text."""

import re
import unicodedata
from collections.abc import Sequence
from hashlib import blake2b
from typing import TypeVar

_Clippable = TypeVar("_Clippable", str, list[str])

# Thai, Lao, Myanmar, Khmer, kana and Han put no spaces between words, so each character is a token.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff"
# `\w` leaves out combining marks, which are the vowels of Hebrew, Arabic and the Indic scripts.
_MARKS = "\u0300-\u036f\u0591-\u05bd\u064b-\u065f\u0900-\u0963\u0966-\u0dff"
_WORD = re.compile(rf"[{UNSPACED}]|(?:[^\W{UNSPACED}]+|[{_MARKS}]+)+")
TOKEN = re.compile(rf"{_WORD.pattern}|[+=<>^%×÷]|(?<!\*)[*/-](?= ?\d)")
UNSPACED_CHAR = re.compile(f"[{UNSPACED}]")


def clip(text: _Clippable, limit: int) -> _Clippable:
    """The text, or its head and tail if it is longer than `limit`."""
    if len(text) <= limit:
        return text
    return text[: limit - limit // 2] + text[len(text) - limit // 2 :]


def encode(text: str) -> bytes:
    """UTF-8 that tolerates the lone surrogates which JSON can carry."""
    return text.encode("utf-8", "surrogatepass")


def digest(text: str) -> bytes:
    return blake2b(encode(text), digest_size=12).digest()


def fold(text: str) -> str:
    """The text without differences of case and width."""
    return unicodedata.normalize("NFKC", text).casefold()


def words(text: str) -> list[str]:
    """The folded words of a text, without punctuation."""
    return _WORD.findall(fold(text))


def tokens(text: str) -> list[str]:
    """The words, and the signs that change a sum or an expression."""
    return TOKEN.findall(fold(text))


def word_count(text: str) -> float:
    """The length in words, taking two characters of an unspaced script for one."""
    if text.isascii():
        return len(text.split())
    spaced, characters = UNSPACED_CHAR.subn(" ", text)
    return sum(any(map(str.isalnum, word)) for word in spaced.split()) + characters / 2


def term(previous: str, token: str) -> str:
    """A token as a unit of meaning. In an unspaced script, one character is too common to be one."""
    return previous + token if UNSPACED_CHAR.match(token) and UNSPACED_CHAR.match(previous) else token


def terms(sequence: Sequence[str]) -> frozenset[str]:
    return frozenset(map(term, ["", *sequence], sequence))
