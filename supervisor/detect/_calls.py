"""The identity of a tool call, and how two calls differ."""

import json
import re
from collections import Counter
from enum import IntEnum, auto
from functools import lru_cache
from hashlib import sha256

from msgspec import Struct

from supervisor.detect._measures import jaccard, levenshtein
from supervisor.detect._text import clip, encode, words
from supervisor.messages import ToolCall

_FIELDS = 16
_FIELD_CHARS = 1_000
_CACHED_CHARS = 16_000
_ALIKE = 0.5
_TWEAK_WORDS = 8
_NAME_CHARS = 64
POSITION = re.compile(r"offset|page|start|(?<![a-z])end|line|cursor|skip|limit|range|timeout", re.IGNORECASE)
CURSOR = re.compile(r"cursor|(?:page|next|continuation)_?token", re.IGNORECASE)
_SLEEP = re.compile(
    r"(?:^|[;&|\n] ?)(?:\w{1,9}-)?sleep (?:-(?P<flag>\w+) )?(?P<amount>\d{1,9}(?:\.\d+)?)(?P<unit>[a-z]*)",
    re.IGNORECASE,
)
_AMOUNT = re.compile(r"\d{1,9}(?:\.\d+)?")
# Seconds in the unit that an argument's name, a flag or a suffix gives.
_UNITS = (
    (re.compile(r"milli|ms$"), 0.001),
    (re.compile(r"min|^m$"), 60),
    (re.compile(r"hour|^h$"), 3600),
    (re.compile(r"sec|^s?$|_s$|duration|delay|time"), 1),
)
_NUMBER = re.compile(r"\d+")
# A command's flags, ranges of lines such as `10,20p`, and a position in a URL.
_OPTION = re.compile(
    r"\s--?[A-Za-z][A-Za-z-]*|(?<=[ '\"])\d+,\d+(?=[a-z]\b)|[?&/](?:page|offset|start|skip)[=/]\d+"
)
_PAUSE = re.compile(r"(?<![a-z])(?:sleep|wait)(?![a-z])")


class Action(Struct, frozen=True):
    """A call, cut down to a bounded size."""

    name: str
    signature: str
    fields: dict[str, str]


class Change(IntEnum):
    """How a call differs from an earlier one, from least to most."""

    OPTION = auto()
    """Only in its options: where it reads, how much, or a flag."""
    TWEAK = auto()
    """By a few words that were added, dropped or moved."""
    REWORDING = auto()
    """In some of its words, while most stay."""
    DETAIL = auto()
    """By another value here and there in a long text, or another spelling of a name."""
    TARGET = auto()
    """By other values in the same places."""
    WHOLE = auto()


def call_signature(call: ToolCall) -> str:
    """The hex SHA-256 of a call's name and canonical arguments.

    Key order, spacing, escapes and `1.0` for `1` make no difference. Arguments that cannot be parsed
    count as the text that they are.
    """
    return action(call).signature


def action(call: ToolCall) -> Action:
    parse = _parse_cached if len(call.arguments) <= _CACHED_CHARS else _parse
    return parse(call.name, call.arguments)


def pauses(act: Action) -> bool:
    """Whether a call says that it lets time pass, by its name or by a command such as `sleep 30`."""
    return bool(_PAUSE.search(act.name.lower())) or any(map(_SLEEP.search, act.fields.values()))


def sleep_seconds(act: Action) -> float:
    """How long a call says that it sleeps, or 0."""
    if _PAUSE.search(act.name.lower()):
        amounts = [(value, key) for key, value in act.fields.items() if _AMOUNT.fullmatch(value)]
    else:
        found = (match for value in act.fields.values() for match in _SLEEP.finditer(value))
        amounts = [(match["amount"], match["flag"] or match["unit"]) for match in found]
    return sum(
        float(amount) * next((size for pattern, size in _UNITS if pattern.search(unit.lower())), 0)
        for amount, unit in amounts
    )


def change(old: Action, new: Action) -> Change:
    if old.name != new.name:
        return Change.DETAIL if old.fields == new.fields and _respelt(old.name, new.name) else Change.WHOLE
    changes = {
        _field_change(key, old.fields.get(key, ""), new.fields.get(key, ""))
        for key in old.fields.keys() | new.fields.keys()
        if old.fields.get(key) != new.fields.get(key)
    }
    # No change in sight means that it lies in a part that was cut.
    return max(changes, default=Change.WHOLE)


@lru_cache(maxsize=64)
def _field_change(key: str, old: str, new: str) -> Change:
    if CURSOR.search(key) or (POSITION.search(key) and _NUMBER.sub("", old) == _NUMBER.sub("", new)):
        return Change.OPTION
    bare_old, bare_new = _OPTION.sub("", old), _OPTION.sub("", new)
    if bare_old == bare_new != "":
        return Change.OPTION
    before, after = set(words(bare_old)), set(words(bare_new))
    if not before or not after:
        return Change.TWEAK if len(before | after) <= 1 else Change.WHOLE
    if before != after and not (before < after or after < before) and _respelt(old, new):
        return Change.DETAIL
    replaced = bool(before - after and after - before)
    alike = jaccard(before, after) >= _ALIKE
    if replaced and (length := len(old.split())) == len(new.split()):
        return Change.DETAIL if alike and length > _TWEAK_WORDS else Change.TARGET
    if not alike:
        return Change.WHOLE
    return Change.REWORDING if replaced or len(before ^ after) > _TWEAK_WORDS else Change.TWEAK


def _respelt(old: str, new: str) -> bool:
    """Whether a short name is spelt a little longer or shorter, as when a model guesses at it."""
    gap = abs(len(old) - len(new))
    if not 0 < gap <= 2 or not 6 <= len(old) <= _NAME_CHARS or _NUMBER.findall(old) != _NUMBER.findall(new):
        return False
    left, right = old.lower(), new.lower()
    # Each edit brings in one character at most, which is far cheaper to rule out.
    if old[:3].lower() != new[:3].lower() or (Counter(right) - Counter(left)).total() > 2:
        return False
    return levenshtein(left, right) <= 2


def _parse(name: str, arguments: str) -> Action:
    try:
        value = json.loads(arguments.strip() or "{}", parse_float=_number)
        canonical = _dump(value)
        pairs = sorted(value.items())[:_FIELDS] if isinstance(value, dict) else [("", value)]
        fields = {key: item if isinstance(item, str) else _dump(item) for key, item in pairs}
    except (ValueError, RecursionError):
        canonical = arguments.strip()
        fields = {"": canonical}
    signature = sha256(encode(f"{len(name)}:{name}{canonical}")).hexdigest()
    return Action(
        name[:_NAME_CHARS],
        signature,
        {k[:_NAME_CHARS]: clip(text, _FIELD_CHARS) for k, text in fields.items()},
    )


# Three detectors look at each call, before and after it runs.
_parse_cached = lru_cache(maxsize=64)(_parse)
_dump = json.JSONEncoder(sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode


def _number(text: str) -> float:
    value = float(text)
    return int(value) if value.is_integer() and abs(value) < 2**53 else value
