"""What a tool's result says, apart from the noise that differs on every run."""

import re
from collections.abc import Iterable
from enum import Enum, auto
from functools import lru_cache

from msgspec import Struct

from supervisor.detect._measures import jaccard
from supervisor.detect._milestones import passing
from supervisor.detect._scenery import unnumbered
from supervisor.detect._text import clip, digest, words
from supervisor.messages import ToolResult

_MASKED_CHARS = 64_000
_COMPARED_LINES = 100
_SAME_LINES = 0.8
_BRIEF_CHARS = 400
_EDGE_CHARS = 160
_RECEIPT_CHARS = 40

# Many harnesses never set `is_error`. These words only add weight to a result that has already repeated.
_FAILURE = re.compile(
    r"(?<!\b0 )(?<!no )(?<!without )"
    r"(?:error|exception|traceback|fail(?:ed|ure)|fatal|denied|refused|timed out|invalid|unable to|cannot"
    r"|could not|not found|no such|does(?: not|n't) exist|fehler|erreur|ошибка|错误|失败|エラー|失敗|오류)"
    r"(?![a-z_]|[\"']?\s?[:=]\s?(?:0\b|null|none|false|\[\]|\"\"))"
)
_NOTHING = re.compile(
    r"\b(?:no|0) (?:more|results?|match|hits|data|\w+ found)|nothing|end of|\beof\b|empty|\[\]"
)
_SUCCESS = re.compile(r"\b(?:ok|true|success\w*)\b")
_BLANK = frozenset(["", '""', "null", "none"])

_NOISE = re.compile(
    r"""(?<![A-Za-z0-9])(?:
      (?P<kept>(?i:cursor|offset|token|after|next|page)\w{0,12}["']?\s?[:=]\s?["']?[\w=+/:.-]{1,200})
    | (?i:pid|(?:request|req|trace|span|correlation|session)[ _-]?id)["']?[ :=\#]{1,3}["']?[\w-]{1,64}
    | (?i:timestamp|time|ts|(?<=_)at|elapsed|duration|took|latency)(?:_[a-z]{1,7})?
      ["']?\ ?[:=]\ ?\d+(?:\.\d+)?(?![\d:/-])
    | (?=[0-9])(?:
        (?:\d{4}[-/]\d\d[-/]\d\d[T\ ])?\d\d?:\d\d:\d\d(?:[.,]\d{1,9})?Z?
      | \d\d:\d\d<[\d:?]{1,8}
      | \d{1,9}(?:\.\d{1,9})?\ ?
        (?:[nµum]?s|sec(?:ond)?s?|milliseconds|[kKMG]i?B/s|[a-z]{1,12}/s|s/[a-z]{1,12})\b
      | 0x[0-9a-fA-F]{6,16}\b
      )
    | [0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}
    | (?=[a-f]{0,63}\d)(?=\d{0,63}[a-f])[0-9a-f]{7,64}\b
    )""",
    re.VERBOSE,
)
# In a failure, more can be noise: how far a download got, a temporary name, any number called an id.
_FAILURE_NOISE = re.compile(
    r"(?<![A-Za-z0-9])(?:(?=[A-Za-z]{0,31}\d)(?=\d{0,31}[A-Za-z])[A-Za-z0-9]{8,64}"
    r"|(?i:id|request|attempt|retry)[\"']?[ :=#]{1,3}[\"']?\d[\w-]{0,64}|1[5-9]\d{8}[\d.]*)|/tmp/[\w.-]{1,80}"
)
_BAR = re.compile(r"[█▉▊▋▌▍▎▏░▒▓━╸╺]|%\||\[[#=>. -]{5,200}\]")
_AMOUNT = re.compile(r"\d\s?%|\d/\d")
_BAR_PARTS = re.compile(r"[\d.]{1,8}\s?%|[|\[][^\w\n]{3,200}[|\]]|[█▉▊▋▌▍▎▏░▒▓━╸╺]+|\d{1,12}/\d{1,12}")
_DIGIT = re.compile(r"\d")
_PADDED = re.compile(r" {2,8}#")


class Tone(Enum):
    """What sort of answer a result is."""

    CONTENT = auto()
    BRIEF = auto()
    """A line or two, which may be an answer or an acknowledgement."""
    RECEIPT = auto()
    """A few words such as "saved", which say nothing of what was done."""
    BLANK = auto()
    NOTHING = auto()
    """It says that there was nothing to return."""
    FAILURE = auto()


class Outcome(Struct, frozen=True):
    """Two results are the same if their `key`s are."""

    key: bytes
    tone: Tone
    passing: int | None = None
    """How many tests passed."""
    elements: tuple[str, ...] = ()
    """The numbers of a page's elements."""
    lines: tuple[int, ...] = ()
    """Hashes of a failure's last lines."""


def outcome(result: ToolResult, arguments: Iterable[str]) -> Outcome:
    """Digest a result. `arguments` are the call's values, which a complaint may merely echo."""
    text = result.text.strip()
    tone = Tone.FAILURE if result.is_error else Tone.CONTENT if result.images else _tone(text)
    failed = tone is Tone.FAILURE
    if tone in (Tone.FAILURE, Tone.NOTHING) and len(text) <= _BRIEF_CHARS:
        for value in arguments:
            text = _without(text, value)
    half = _MASKED_CHARS // 2
    quiet, elements = _quiet(clip(text, _MASKED_CHARS), failed)
    # The middle of a huge result is compared as it is: a change there must not be missed.
    parts = [quiet, text[half:-half], *(image.url for image in result.images)]
    lines = tuple(map(hash, quiet.splitlines()[-_COMPARED_LINES:])) if failed and not result.images else ()
    return Outcome(digest("\0".join(parts)), tone, passing(text), elements, lines)


def same_failure(old: Outcome, new: Outcome) -> bool:
    """Whether two long failures end alike, and differ only in a few lines of what led up to that."""
    if not new.lines or old.lines[-3:] != new.lines[-3:] or old.passing != new.passing:
        return False
    return jaccard(set(old.lines), set(new.lines)) >= _SAME_LINES


def only_echoes(old: str, new: str, arguments: str) -> bool:
    """Whether two results differ only by words of their calls' `arguments`, as in "no match for X"."""
    if abs(len(old) - len(new)) > 2 * len(arguments) or len(arguments) > len(new):
        return False
    asked = set(words(arguments))
    before, after = (words(_quiet(text.strip(), False)[0]) for text in (old, new))
    return before != after and [w for w in before if w not in asked] == [w for w in after if w not in asked]


def _tone(text: str) -> Tone:
    edges = clip(text, 2 * _EDGE_CHARS).lower()
    if edges in _BLANK:
        return Tone.BLANK
    # Output that ends in a progress bar is still under way, whatever it complained of before.
    last_line = edges.splitlines()[-1]
    if _FAILURE.search(last_line if _is_bar(last_line) else edges):
        return Tone.FAILURE
    if len(text) <= _EDGE_CHARS and _NOTHING.search(edges) and not _SUCCESS.search(edges):
        return Tone.NOTHING
    if len(text) <= _RECEIPT_CHARS and not _DIGIT.search(text):
        return Tone.RECEIPT
    return Tone.BRIEF if len(text) <= _EDGE_CHARS else Tone.CONTENT


@lru_cache(maxsize=32)
def _quiet(text: str, failed: bool) -> tuple[str, tuple[str, ...]]:
    bare, elements = unnumbered(text)
    return masked(bare, failed), elements


def masked(text: str, failed: bool = False) -> str:
    """The text without ids, timestamps and durations. Counters, percentages and cursors stay."""
    lines = [line.rstrip() for line in text.splitlines()]
    if failed:
        lines = list(_without_bars(lines))
    quiet = "\n".join(_mask_line(line, failed) if _DIGIT.search(line) else line for line in lines)
    # A success that is mostly ids or times, such as a listing or a clock, has them as its content.
    return quiet if failed or 3 * len(quiet) >= len(text) else text


def _without_bars(lines: Iterable[str]) -> Iterable[str]:
    for line in lines:
        if not _is_bar(line):
            yield line
        elif _FAILURE.search(line.lower()):
            yield _BAR_PARTS.sub("", line)


def _is_bar(line: str) -> bool:
    return _BAR.search(line) is not None and _AMOUNT.search(line) is not None


def _mask_line(line: str, failed: bool) -> str:
    line = _PADDED.sub(" #", _NOISE.sub(lambda match: match["kept"] or "#", line))
    return _FAILURE_NOISE.sub("#", line) if failed else line


def _without(text: str, value: str) -> str:
    if not value or value not in text:
        return text
    first, *rest = text.split(value)
    for piece in rest:
        inside_word = first[-1:].isalnum() or piece[:1].isalnum()
        first += (value if inside_word else "#") + piece
    return first
