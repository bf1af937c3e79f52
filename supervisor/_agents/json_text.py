"""Finds the JSON in what a model wrote."""

import json
import re
from collections.abc import Iterator

import msgspec

_END_OF_THOUGHT = re.compile(r"</(?:think|thinking|thought)>")
_OPEN_THOUGHT = re.compile(r"<(?:think|thinking|thought)>")
_FENCE = re.compile(r"```[\w-]*[ \t\r]*\n(.*?)\n[ \t]*```", re.S)
_OPENING = re.compile(r"\{|^[ \t]*\[|(?<=[:`])[ \t]*\[|(?<=`json)[ \t]*\[", re.M)
"""A bracket within a sentence is more likely a citation than a list."""


def readings(reply: str, *, is_cut: bool) -> Iterator[str]:
    """Yield what may be the answer, from the likeliest. Only the first may be malformed.

    A part of a larger value is never yielded. Of a reply that `is_cut`, only a whole object or list is.
    """
    text = reply.strip()
    if not _is_json(text):  # Otherwise the tags and fences are inside its strings.
        text = _after_thinking(text)
    if not text or _OPEN_THOUGHT.match(text):
        return
    found = text if _is_json(text) else _embedded(text)
    if is_cut:
        if found == text and text[0] in "{[":
            yield found
        return
    is_prose = text[0] not in "{[`"
    if found != text or not is_prose or _is_json(text):
        yield found
    if is_prose:
        yield json.dumps(text, ensure_ascii=False)  # A choice among words comes without its quotes.


def _after_thinking(text: str) -> str:
    """Some templates write the opening tag themselves, so the closing one is enough."""
    closing = _END_OF_THOUGHT.search(text)
    return text[closing.end() :].strip() if closing and not text.startswith("```") else text


def _embedded(text: str) -> str:
    """Return the last fenced JSON, or else all from the first bracket to the last, or else the text."""
    fenced: list[str] = [block.strip() for block in _FENCE.findall(text)]
    if whole := next(filter(_is_json, reversed(fenced)), None):
        return whole
    if (opening := _OPENING.search(text)) is None:
        return text
    start = opening.end() - 1
    end = text.rfind("}" if text[start] == "{" else "]")
    return text[start : end + 1] if end > start else text[start:]


def _is_json(text: str) -> bool:
    try:
        msgspec.json.decode(text)
    except (msgspec.DecodeError, ValueError, RecursionError):
        return False
    return True
