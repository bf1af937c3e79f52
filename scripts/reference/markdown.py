"""The few pieces of Markdown that the pages use."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence

_WIDTH = 120


def paragraph(text: str, first: str = "", rest: str = "") -> str:
    wrapper = textwrap.TextWrapper(_WIDTH, first, rest, break_long_words=False, break_on_hyphens=False)
    return wrapper.fill(one_line(text))


def one_line(text: str) -> str:
    return " ".join(text.split())


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return nothing if there are no rows."""
    lines = [_row(cells) for cells in rows]
    return "\n".join([_row(headings), "|" + "---|" * len(headings), *lines]) if lines else ""


def definitions(label: str, meanings: Mapping[str, str]) -> str:
    """Return nothing if there are no meanings."""
    items = [paragraph(f"`{name}`: {meaning}", "- ", "  ") for name, meaning in meanings.items()]
    return "\n".join([f"{label}:", "", *items]) if items else ""


def first_sentence(text: str) -> str:
    return one_line(text).partition(". ")[0].removesuffix(".") + "."


def fenced(language: str, text: str) -> str:
    return f"```{language}\n{text}\n```"


def listed(words: Sequence[str], conjunction: str = "or") -> str:
    return f"{', '.join(words[:-1])} {conjunction} {words[-1]}" if words[1:] else words[0]


def _row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(one_line(cell).replace("|", r"\|") for cell in cells) + " |"
