"""What a tool's result says, apart from the noise that differs on every run."""

import re
from collections.abc import Iterable
from enum import Enum, auto
from functools import lru_cache

from msgspec import Struct

from supervisor.detect._failures import Figures, figures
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
_FEWEST_RECORDS = 6
_LONG_CHARS = 1_000
_MASK = "\x1a"

# Many harnesses never set `is_error`. These words only add weight to a result that has already repeated.
_FAILURE = re.compile(
    r"\"(?:ok|success)\": ?false|(?<!\b0 )(?<!no )(?<!without )(?!failed\"[,}])"
    r"(?:error|exception|traceback|fail(?:ed|ure)|fatal|denied|refused|timed out|invalid|unable to|cannot"
    r"|could not|not found|no such|does(?: not|n't) exist|fehler|erreur|ошибка|错误|失败|エラー|失敗|오류)"
    r"(?![a-z_]|[\"']?\s?[:=]\s?(?:0\b|null|none|false|\[\]|\"\"))"
)
_NOTHING = re.compile(
    r"\b(?:no|0) (?:more|results?|match|hits|data|\w+ found)|nothing|end of|\beof\b|empty|\[\]"
)
_SUCCESS = re.compile(r"\b(?:ok|true|success\w*)\b")
_BLANK = frozenset(["", '""', "null", "none"])

# A `stamp` says when or how fast the call itself ran. The rest may be what a successful call was made for.
_NOISE = re.compile(
    r"""(?<![A-Za-z0-9])(?:
      (?P<kept>(?i:cursor|offset|token|after|next|page)\w{0,12}["']?\s?[:=]\s?["']?[\w=+/:.-]{1,200})
    | (?P<stamp>
        (?i:pid|(?:request|req|trace|span|correlation|session|chunk)[ _-]?id)["']?[ :=\#]{1,3}["']?[\w-]{1,64}
      | (?i:timestamp|time|ts|date|now|(?<=_)at|elapsed|duration|took|latency)(?:_[a-z]{1,7})?
        ["']?\ ?[:=\ ]\ ?
        (?:["']?(?:\d{4}[-/]\d\d[-/]\d\d[T\ ])?\d\d?:\d\d:\d\d(?:[.,]\d{1,9})?
          |\d+(?:\.\d+)?(?![\d:/-]))
      | (?=[0-9])(?<![:=]\ )(?<![:=]\ ["'])(?<![:=]["'])(?<!=)(?:
          (?:\d{4}[-/]\d\d[-/]\d\d[T\ ]|^|(?<=^\[)|(?!00)(?=\d\d))\d\d?:\d\d:\d\d(?:[.,]\d{1,9})?Z?
        | (?:\d{1,9}\.\d{1,9}\ ?(?:[nµum]?s|sec(?:ond)?s?)|\d{1,9}\ ?[nµum]s)\b
        | 0x[0-9a-fA-F]{6,16}\b
        )
      )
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
_PADDED = re.compile(" {2,8}" + _MASK)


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
    figures: Figures | None = None
    """Of a failure."""
    gist: bytes = b""
    """Equal for successes that differ only in ids, times and durations, which may or may not be news."""
    is_error: bool = False
    """The tool itself said that it failed, so the tone is no guess."""


def outcome(result: ToolResult, arguments: Iterable[str]) -> Outcome:
    """Digest a result. `arguments` are the call's values, which a complaint may merely echo."""
    text = result.text.strip()
    tone = Tone.FAILURE if result.is_error else Tone.CONTENT if result.images else _tone(text)
    failed = tone is Tone.FAILURE
    if tone in (Tone.FAILURE, Tone.NOTHING) and len(text) <= _BRIEF_CHARS:
        for value in arguments:
            text = _without(text, value)
    half = _MASKED_CHARS // 2
    quiet, gist, elements = _quiet(clip(text, _MASKED_CHARS), failed)
    # The middle of a huge result is compared as it is: a change there must not be missed.
    rest = "\0".join(["", text[half:-half], *(image.url for image in result.images)])
    key = digest(quiet + rest)
    if not failed or result.images:
        return Outcome(key, tone, passing(text), elements, gist=digest(gist + rest), is_error=result.is_error)
    lines = tuple(map(hash, quiet.splitlines()[-_COMPARED_LINES:]))
    return Outcome(key, tone, passing(text), elements, lines, figures(quiet + rest), key, result.is_error)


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
    if _complains(edges):
        return Tone.FAILURE
    if len(text) <= _EDGE_CHARS and _NOTHING.search(edges) and not _SUCCESS.search(edges):
        return Tone.NOTHING
    if len(text) <= _RECEIPT_CHARS and not _DIGIT.search(text):
        return Tone.RECEIPT
    return Tone.BRIEF if len(text) <= _EDGE_CHARS else Tone.CONTENT


@lru_cache(maxsize=32)
def _complains(edges: str) -> bool:
    # Output that ends in a progress bar is still under way, whatever it complained of before.
    last_line = edges.splitlines()[-1]
    return _FAILURE.search(last_line if _is_bar(last_line) else edges) is not None


@lru_cache(maxsize=32)
def _quiet(text: str, failed: bool) -> tuple[str, str, tuple[str, ...]]:
    """The text without what is surely noise, the text without all that may be, and its elements' numbers.

    Counters, percentages and cursors always stay.
    """
    bare, elements = unnumbered(text)
    lines = [line.rstrip() for line in bare.splitlines()]
    if failed:
        quiet = "\n".join(_FAILURE_NOISE.sub(_MASK, _mask(line)) for line in _without_bars(lines))
        return quiet, quiet, elements
    gist = "\n".join(map(_mask, lines))
    # A success that is mostly ids or times, such as a listing or a clock, has them as its content.
    if 3 * len(gist) < len(bare):
        return bare, bare, elements
    plain = "\n".join(lines)
    if gist == plain:
        return plain, gist, elements
    # So has one whose records differ in nothing else, such as a page of a log.
    records = gist.split(_MASK)
    if len(records) >= _FEWEST_RECORDS and 2 * len({record.strip() for record in records}) <= len(records):
        return plain, gist, elements
    if len(plain) > _LONG_CHARS:
        return gist, gist, elements
    return "\n".join(_mask(line, only_stamps=True) for line in lines), gist, elements


def _mask(line: str, only_stamps: bool = False) -> str:
    def mask(match: re.Match[str]) -> str:
        return match[0] if match["kept"] or (only_stamps and not match["stamp"]) else _MASK

    return _PADDED.sub(" " + _MASK, _NOISE.sub(mask, line)) if _DIGIT.search(line) else line


def _without_bars(lines: Iterable[str]) -> Iterable[str]:
    for line in lines:
        if not _is_bar(line):
            yield line
        elif _FAILURE.search(line.lower()):
            yield _BAR_PARTS.sub("", line)


def _is_bar(line: str) -> bool:
    return _BAR.search(line) is not None and _AMOUNT.search(line) is not None


def _without(text: str, value: str) -> str:
    if not value or value not in text:
        return text
    first, *rest = text.split(value)
    for piece in rest:
        inside_word = first[-1:].isalnum() or piece[:1].isalnum()
        first += (value if inside_word else "#") + piece
    return first


def masked(text: str) -> str:
    """The text without ids, timestamps and durations, unless it is mostly those."""
    return _quiet(text, False)[1]
