"""Tells prose from the kinds of text in which repetition is normal."""

import re
from enum import Enum
from itertools import pairwise
from typing import Literal

from supervisor.detect.stream._reader import NUMBER


class Shape(Enum):
    PROSE = "prose"
    CODE = "code"
    SERIES = "series"
    """Numbers or symbols in one unbroken row."""
    RECORDS = "records"
    """Rows of a table, JSON, YAML, markup, CSV, paths or a log."""
    GRID = "grid"
    """Rows of numbers or symbols."""


_RECORD = re.compile(
    r"""
      \n[ \t]*\|[^\n]*\|                                  # a table row
    | ["'][ ]?:[ ]?["'\[{\dtfnTFN-]                       # a quoted key
    | \n[ \t-]*[a-z_][\w.-]*(?::[ ]|[ ]?=[ ]?)\S+(?=\n)   # a bare key
    | \n[ \t]*<\w[^\n]*(?:</|/>)                          # an element
    | \n[^\n,;\t]{1,40}(?:[,;\t][^\s,;][^\n,;\t]{0,40}){2}  # delimited fields
    | \n[ \t]*[(\[{"][^\n]*[)\]}"],(?=\n) | \);(?=\n)     # a tuple or a literal
    | /[a-z][\w.-]*/[\w.-]                                # a path
    | :\d\d:\d\d | -\d\d-\d\d                             # a time or a date
    """,
    re.VERBOSE,
)
_CHARS_PER_RECORD = 160
_WORD = re.compile(r"[^\W\d_]{2,}")
_FORMULA = re.compile(r"\w ?[=^] ?[\w(-]|\\[a-z]{2}|\d [+*] [\d(]")
_ROW_END = re.compile(r"\S[ \r]*\n|[\])}], ?[\[({]")
_CELL = re.compile(r"\w+|[^\w\s]")
_LABEL = re.compile(r"(?:\n[^\d\n]{0,16}?|[.!?。] ?(?:[^\W\d]+ )?)\d+(?=\**[.):：、）](?!\d))")


def shape_of(sample: str, fenced: bool) -> Shape:
    """Classify a few hundred characters."""
    if sample.isspace():
        return Shape.PROSE
    if sum(map(len, _WORD.findall(sample))) * 5 < len(sample):
        if len(_FORMULA.findall(sample)) * _CHARS_PER_RECORD >= len(sample):
            return Shape.CODE
        rows = len(_ROW_END.findall(sample))
        return Shape.GRID if rows and len(_CELL.findall(sample)) >= 5 * rows else Shape.SERIES
    if len(_RECORD.findall(sample)) * _CHARS_PER_RECORD >= len(sample):
        return Shape.RECORDS
    return Shape.CODE if fenced else Shape.PROSE


def variation(sample: str, fields: int) -> Literal["labels", "counter", "data"]:
    """How the numbers change in copies of a template that has `fields` of them.

    `labels`: only the numbering of the items changes. `counter`: some field moves steadily one way.
    """
    # The first and last numbers may be cut short.
    content = NUMBER.findall(_LABEL.sub("\n", sample))[1:-1]
    numbers = NUMBER.findall(sample)[1:-1]
    unlabelled = round(fields * len(content) / len(numbers)) if numbers else 0
    if not unlabelled or (len(content) > unlabelled and content[unlabelled:] == content[:-unlabelled]):
        return "labels"
    for field in range(fields):
        values = [(len(number), number) for number in numbers[field::fields]]
        if len(values) >= 3 and (
            all(a < b for a, b in pairwise(values)) or all(a > b for a, b in pairwise(values))
        ):
            return "counter"
    return "data"
