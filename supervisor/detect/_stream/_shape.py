"""Tells prose from the kinds of text in which repetition is normal, by which marks it uses and how often."""

from enum import StrEnum

from supervisor.detect._stream._tokens import TOKEN, WORD

SAMPLE = 320


class Shape(StrEnum):
    PROSE = "prose"
    LIST = "list"
    """Prose in bulleted or numbered items."""
    FORMULA = "formula"
    CODE = "code"
    FENCED = "fenced"
    """Words in a code block or in a call's arguments, with no marks of code."""
    SERIES = "series"
    """Numbers or symbols in one unbroken row."""
    RECORDS = "records"
    """Rows of a table, JSON, YAML, markup, CSV, paths or a log."""
    GRID = "grid"
    """Rows of numbers or symbols."""


WORDS = (Shape.PROSE, Shape.LIST)

_FIELD_MARKS = ("|", "\t", ":", "/", "<", '",', '="')
_CHARS_PER_FIELD = 24
_CHARS_PER_CELL = 10
_FORMULA_MARKS = "\\^=+"
_CHARS_PER_OPERATOR = 24
_CODE_MARKS = ("_", "(", ";\n", "{\n")
_CHARS_PER_CODE_MARK = 40
_ROW_ENDS = ("], [", "],[", "), (", "),(", "}, {", "},{")
_TUPLE_ENDS = (");", "),", "],", "},")
_BULLETS = ("- ", "* ", "• ")
_AFTER_ITEM_NUMBER = (".", ")", "、")
_NARROWEST = 5
_PIECES = 6
_LABELS = 12
_ENCODED = 64


def _count(sample: str, marks: str | tuple[str, ...]) -> int:
    return sum(map(sample.count, marks))


def _is_item(line: str) -> bool:
    rest = line.lstrip("0123456789")
    return line.startswith(_BULLETS) or (rest != line and rest.startswith(_AFTER_ITEM_NUMBER))


def _fields(lines: list[str]) -> int:
    """How many marks separate fields. A comma does if no space follows it, or if its line is a tuple.

    A line that ends in a call is a statement, whatever its arguments.
    """
    sample = "\n".join(line for line in lines if not line.endswith(")") or " (" in line)
    tight = _count(sample, ",;") - _count(sample, (", ", "; ", ",\n", ";\n"))
    in_tuples = sum(line.count(", ") for line in lines if line.endswith(_TUPLE_ENDS))
    return _count(sample, _FIELD_MARKS) - 2 * sample.count("</") + tight + in_tuples


def shape_of(sample: str, fenced: bool) -> Shape:
    """Classify about `SAMPLE` characters."""
    if sample.isspace():
        return Shape.PROSE
    size = len(sample)
    lines = [line for line in map(str.strip, sample.split("\n")) if line]
    rows = len(lines) - 1 + _count(sample, _ROW_ENDS)
    operators = _count(sample, _FORMULA_MARKS)
    if 5 * sum(map(len, WORD.findall(sample))) < size:
        if operators * _CHARS_PER_OPERATOR >= size and any(map(str.isalnum, sample)):
            return Shape.CODE if fenced else Shape.FORMULA
        if rows and (size >= 24 * rows or max(map(len, lines)) >= 8):
            return Shape.GRID
        return Shape.RECORDS if fenced and "," in sample else Shape.SERIES
    size = sum(map(len, lines)) + len(lines)  # Indentation must not thin out the marks.
    fields = _fields(lines)
    if not fenced and operators * _CHARS_PER_OPERATOR >= size and operators > fields:
        return Shape.FORMULA
    array = (fenced or _count(sample, _ROW_ENDS)) and sample.count(",") * _CHARS_PER_CELL >= size
    if array or fields * _CHARS_PER_FIELD >= size:
        return Shape.RECORDS
    solid = [line for line in lines[1:-1] if " " not in line and len(line) >= _NARROWEST]
    cells = "".join(solid)
    if 2 * len(cells) > size and len(set(cells)) <= _PIECES and len(set(solid)) > 1:
        return Shape.GRID
    items = any(map(_is_item, lines[1:]))
    # Indented lines are a block of code, with or without a fence.
    fenced = fenced or (not items and 2 * sample.count("\n    ") > len(lines))
    # A bracket after a space is an aside, and dollar signs and backslashes are LaTeX.
    code = _count(sample, _CODE_MARKS) - _count(sample, (" (", "$", "\\")) + fenced * sample.count("=")
    if code * _CHARS_PER_CODE_MARK >= size:
        return Shape.CODE if fenced or rows else Shape.FORMULA
    if fenced:
        return Shape.FENCED
    return Shape.LIST if items else Shape.PROSE


class Layout:
    """The `shape` of a stream when it was last read, and whether the stream is now `fenced`."""

    __slots__ = ("_arguments", "_coded", "fenced", "shape")

    def __init__(self, *, arguments: bool) -> None:
        self._arguments = arguments
        self._coded = self.fenced = False
        self.shape = Shape.PROSE

    def read(self, sample: str) -> Shape:
        shape = shape_of(sample, self.fenced or self._arguments)
        # Words that follow code are its comments.
        self._coded = shape is Shape.CODE or (self._coded and shape not in WORDS)
        self.shape = Shape.CODE if self._coded and shape is Shape.FENCED else shape
        return self.shape


def encoded(text: str) -> bool:
    """Whether `text` ends in base64 or a sequence of bases, where one short unit may well come many times."""
    end = text[-_ENCODED:].replace("\n", "").replace("+", "a").replace("/", "a")
    return len(text) >= _ENCODED and end.isascii() and end.isalnum() and not end.isdigit()


def few_labels(text: str) -> bool:
    """Whether `text` is drawn from a handful of words, as a column of labels or a list of moves is."""
    tokens = TOKEN.findall(text)[1:-1]
    breaks = text.count("\n") + text.count(",")
    # Where a token is a whole clause, a few sentences would otherwise pass for labels.
    return 1 < len(set(tokens)) <= _LABELS and 2 * breaks >= len(tokens) > 2 * _count(text, "。！？")
