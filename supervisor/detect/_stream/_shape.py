"""Tells prose from the kinds of text in which repetition is normal."""

import re
from enum import StrEnum
from itertools import accumulate, pairwise
from typing import Literal

from supervisor.detect._stream._reader import NUMBER

SAMPLE = 320


class Shape(StrEnum):
    PROSE = "prose"
    LIST = "list"
    """Prose in bulleted or numbered items."""
    FORMULA = "formula"
    CODE = "code"
    FENCED = "fenced"
    """Words in a code fence or in a call's arguments, with no marks of code."""
    SERIES = "series"
    """Numbers or symbols in one unbroken row."""
    RECORDS = "records"
    """Rows of a table, JSON, YAML, markup, CSV, paths or a log."""
    GRID = "grid"
    """Rows of numbers or symbols."""


WORDS = (Shape.PROSE, Shape.LIST)


# Every branch of these patterns starts with a plain character, which lets the search skip ahead.
_RECORD = re.compile(
    r"""
      \n(?:
          [ \t]*\|[^\n]*\|                                      # a table row
        | [ \t-]*[^\W\d][\w.-]*+(?::[ ]|[ ]?=[ ]?)\S++(?=\n)    # a bare key
        | [ \t]*<\w[^\n]*(?:</|/>)                              # an element
        | [^\n,;\t]{1,40}+(?:[,;\t][^\s,;][^\n,;\t]{0,40}+){2}  # delimited fields
        | [ \t]*[(\[{"][^\n]*[)\]}"],(?=\n)                     # a tuple or a literal
      )
    | "[ ]?:[ ]?["'\[{\dtfnTFN-] | '[ ]?:[ ]?["'\[{\dtfnTFN-]   # a quoted key
    | ,[^\n,]{1,40}\);(?=\n)                                    # a row of arguments
    | /[a-z][\w.-]*/[\w.-]                                      # a path
    | :(?<=[^\W\d]{3}.)[ ]?\d[^\n]{1,24}[^\W\d]{3}:[ ]?\d       # named figures
    | =(?<=[^\W\d]{3}.)\d[^\n]{1,24}[^\W\d]{3}=\d
    | :\d\d:\d\d | -\d\d-\d\d                                   # a time or a date
    """,
    re.VERBOSE,
)
_CHARS_PER_RECORD = 160
_WORD = re.compile(r"[^\W\d_]{2,}")
_FORMULA = re.compile(r"\w ?[=^] ?[\w(-]|\\[a-z]{2}|\d [+*] [\d(]|\n= ")
_CODE = re.compile(r'_(?<=[a-z]{2}.)[a-z]{2}|\.(?<=[a-z]{2}.)[a-z]{2}|\((?<=[a-z]{3}.)|;\n|\{\n|::|="')
_CHARS_PER_CODE_MARK = 64
_ITEM = re.compile(r"\n *(?:[-*•] |\d+[.)、])")
_SOLID_ROW = re.compile(r"\n(\S{5,})(?=\n)")
_PIECES = 6
_ENCODED = re.compile(r"(?=.*[a-z])(?=.*[A-Z])(?=.*\d)[\w+/\n]{64}", re.ASCII | re.DOTALL)
_ROW_END = re.compile(r"\S[ \r]*\n|[\])}], ?[\[({]")
_CELL = re.compile(r"\w+|[^\w\s]")
_LABEL = re.compile(r"(?:\n[^\d\n]{0,16}?|[.!?。] ?(?:[^\W\d]+ )?)\d+(?=\**[.):：、）](?!\d))")


def _wordy(sample: str) -> bool:
    """Whether at least a fifth of `sample` is words."""
    letters = accumulate(word.end() - word.start() for word in _WORD.finditer(sample))
    return any(count * 5 >= len(sample) for count in letters)


def shape_of(sample: str, fenced: bool) -> Shape:
    """Classify about `SAMPLE` characters."""
    if sample.isspace():
        return Shape.PROSE
    if not _wordy(sample):
        if len(_FORMULA.findall(sample)) * _CHARS_PER_RECORD >= len(sample):
            return Shape.CODE if fenced else Shape.FORMULA
        rows = len(_ROW_END.findall(sample))
        if rows and (len(sample) >= 24 * rows or len(_CELL.findall(sample)) >= 5 * rows):
            return Shape.GRID
        return Shape.RECORDS if fenced and "," in sample else Shape.SERIES
    if len(_RECORD.findall(sample)) * _CHARS_PER_RECORD >= len(sample):
        return Shape.RECORDS
    solid = _SOLID_ROW.findall(sample)
    cells = "".join(solid)
    if 2 * len(cells) > len(sample) and len(set(cells)) <= _PIECES and len(set(solid)) > 1:
        return Shape.GRID
    if len(_CODE.findall(sample)) * _CHARS_PER_CODE_MARK >= len(sample):
        return Shape.CODE
    if fenced:
        return Shape.FENCED
    return Shape.LIST if _ITEM.search(sample) else Shape.PROSE


def encoded(text: str) -> bool:
    """Whether `text` ends in base64, where a stretch of equal bytes is a flood of letters."""
    return _ENCODED.fullmatch(text[-64:]) is not None


def variation(sample: str, fields: int) -> Literal["labels", "counter", "search", "data"]:
    """How the numbers change in copies of a template that has `fields` of them.

    `labels`: only the numbering of the items changes. `counter`: every field is fixed or moves by a
    fixed step, so a copy tells nothing new. `search`: some field moves one way, and others may hold results.
    """
    # The first and last numbers may be cut short.
    content = NUMBER.findall(_LABEL.sub("\n", sample))[1:-1]
    numbers = NUMBER.findall(sample)[1:-1]
    unlabelled = round(fields * len(content) / len(numbers)) if numbers else 0
    if not unlabelled or (len(content) > unlabelled and content[unlabelled:] == content[:-unlabelled]):
        return "labels"
    ends = [int(number[-18:]) for number in numbers]
    steps = [after - before for before, after in zip(ends, ends[fields:], strict=False)]
    if len(steps) >= 2 * fields and steps[fields:] == steps[:-fields]:
        return "counter"
    for field in range(fields):
        values = [(len(number), number) for number in numbers[field::fields]]
        if len(values) >= 3 and (
            all(a < b for a, b in pairwise(values)) or all(a > b for a, b in pairwise(values))
        ):
            return "search"
    return "data"
