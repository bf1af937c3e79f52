"""Signs of real work that say more than a new result does."""

import re
from functools import lru_cache

from supervisor.detect._calls import Action
from supervisor.detect._text import clip

_SUMMARY_CHARS = 2_000
# Test runners write their summaries in English, whatever the language of the run.
_PASSED = re.compile(
    r"(?<![\d/])(\d{1,9})(?:/\d{1,9})? (?:tests? )?pass(?:ed|ing)\b(?!:)" r"|\bpass(?:ed)?\"?: +(\d{1,9})"
)
_RAN = re.compile(r"\b(?:ran (?=\d+ test)|tests run: )(\d{1,9})\b")
_NOT_PASSED = re.compile(r"\b(?:failures|errors|skipped)(?:=|: )(\d{1,9})")
_PATH = re.compile(r"[^\n]{0,250}[\w-]\.[A-Za-z]\w{0,7}|\S{0,250}/[\w.-]{1,100}")
_PATCH = re.compile(r"^(?:@@|\+\+\+ |diff --git )", re.MULTILINE)


def passing(text: str) -> int | None:
    """How many tests passed, if the text has a test runner's summary."""
    return _passing(clip(text, _SUMMARY_CHARS).lower())


@lru_cache(maxsize=32)
def _passing(summary: str) -> int | None:
    if "pass" in summary and (counts := _PASSED.findall(summary)):
        return int("".join(counts[-1]))
    if "test" in summary and (totals := list(_RAN.finditer(summary))):
        return int(totals[-1][1]) - sum(map(int, _NOT_PASSED.findall(summary, totals[-1].end())))
    return None


def writes_file(act: Action) -> bool:
    """Whether a call carries a patch, or a file's name and lines to put in it."""
    bodies = [value for value in act.fields.values() if "\n" in value]
    if not bodies:
        return False
    return any(map(_PATCH.search, bodies)) or any(map(_PATH.fullmatch, act.fields.values()))
