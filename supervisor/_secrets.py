"""The values that must not leave the process, and how they are hidden in text and in JSON."""

import functools
import json
import re
from collections.abc import Iterable, Sequence

HIDDEN = "[hidden]"
SHORTEST_PASSWORD = 12
"""A shorter password, such as "postgres", may be an ordinary word in a history."""

_PLACEHOLDERS = ("lm-studio", "not-needed")
_CLIPPED = re.compile(r"(\s\[\.\.\. [^\[\]\n]{1,120}\]\n?)")
"""The notice that tools and checks put in place of what they clip."""
_SHORTEST_PIECE = 4
_SHORTEST_ENDING = 8
_LONG_TEXT = 200
"""Text of this length may have been cut short without a notice, as error messages are."""


def looks_like_a_key(word: str) -> bool:
    """A placeholder such as "ollama" may turn up in honest text, and must not be hidden there."""
    return len(word) >= 16 or (len(word) >= 8 and word not in _PLACEHOLDERS and not word.isalpha())


class Secrets:
    """One supervisor's secrets. `own` are those that only one run knows, such as a client's key."""

    def __init__(self) -> None:
        self._values: set[str] = set()
        self._in_text: tuple[str, ...] = ()
        self._in_json: tuple[bytes, ...] = ()

    def add(self, values: Iterable[str]) -> None:
        """Hide these from now on, whoever quotes them."""
        if new := set(filter(None, values)) - self._values:
            self._values |= new
            self._in_text, self._in_json = _spellings(tuple(self._values))

    def hide(self, text: str, own: Sequence[str] = ()) -> str:
        """Return `text` without the secrets, or what clipping has left of them."""
        secrets = _spellings((*self._values, *own))[0] if own else self._in_text
        for secret in secrets:
            text = text.replace(secret, HIDDEN)
        if len(text) >= _LONG_TEXT:
            text = _hide_ending(text, secrets, _SHORTEST_ENDING)
        return _hide_pieces(text, secrets)

    def hide_pieces(self, text: str) -> str:
        """Hide only the secrets that clipping has cut, which could not be recognised later."""
        return _hide_pieces(text, self._in_text)

    def hide_unfinished(self, text: str) -> str:
        """As `hide`, for text that is still arriving, and so may end in the start of a secret."""
        return _hide_ending(self.hide(text), self._in_text, _SHORTEST_PIECE)

    def hide_in_json(self, body: bytes, own: Sequence[str] = ()) -> bytes:
        for secret in _spellings((*self._values, *own))[1] if own else self._in_json:
            body = body.replace(secret, HIDDEN.encode())
        return body


@functools.lru_cache(maxsize=4096)
def _spellings(secrets: tuple[str, ...]) -> tuple[tuple[str, ...], tuple[bytes, ...]]:
    """How secrets appear in text, which may itself be JSON, and in that text as a JSON string.

    The longest come first, since one secret may hold another.
    """
    in_text = {form for secret in filter(None, secrets) for form in (secret, *_escaped(secret))}
    in_json = {form.encode(errors="surrogatepass") for text in in_text for form in _escaped(text)}
    return tuple(sorted(in_text, key=len, reverse=True)), tuple(sorted(in_json, key=len, reverse=True))


def _escaped(text: str) -> tuple[str, str]:
    return json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1]


def _hide_pieces(text: str, secrets: Sequence[str]) -> str:
    if not secrets or "[... " not in text:
        return text
    parts = _CLIPPED.split(text)
    for notice in range(1, len(parts), 2):
        parts[notice - 1] = _hide_ending(parts[notice - 1], secrets, _SHORTEST_PIECE)
        parts[notice + 1] = _hide_beginning(parts[notice + 1], secrets)
    return "".join(parts)


def _hide_ending(text: str, secrets: Sequence[str], shortest: int) -> str:
    """Hide the start of a secret at the end of `text`."""
    size = max((_overlap(text, secret, shortest) for secret in secrets), default=0)
    return text[:-size] + HIDDEN if size else text


def _hide_beginning(text: str, secrets: Sequence[str]) -> str:
    """Hide the end of a secret at the start of `text`."""
    size = max(_overlap(secret, text[: len(secret)], _SHORTEST_PIECE) for secret in secrets)
    return HIDDEN + text[size:] if size else text


def _overlap(first: str, second: str, shortest: int) -> int:
    """The length of the longest end of `first` that starts `second`, or 0 if that is under `shortest`."""
    if len(second) < shortest:
        return 0
    at = first.find(second[:shortest], max(0, len(first) - len(second)))
    while at >= 0 and not second.startswith(first[at:]):
        at = first.find(second[:shortest], at + 1)
    return len(first) - at if at >= 0 else 0
