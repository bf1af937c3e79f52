"""Finds text that goes on and on with the same few words, in whatever order."""

import re
from collections import Counter

STRETCH = 1024
_GLANCE = 400
_VARIED = 0.6
_TOKEN = re.compile(r"""[^\s.,;:!?"'()*，。、；：！？…،।]+""")
_FEWEST_TOKENS = 20
_RARE = 2
_MOST_RARE = 0.03
_MOST_FIGURES = 0.08
_LARGEST = 2000
_LABELS = 12
_ROWS = 4
_LETTER = re.compile(r"[^\W_]")
_CLOSING_TAGS = re.compile(r"/?\w*+>?(?:\s*+</\w++>)++\s*+(?:</?\w*+)?")


def few_labels(text: str) -> bool:
    """Whether `text` is drawn from a handful of words, as a column of labels or a list of moves is."""
    tokens = _TOKEN.findall(text)[1:-1]
    breaks = text.count("\n") + text.count(",")
    return 1 < len(set(tokens)) <= _LABELS and 2 * breaks >= len(tokens)


def _is_filler(text: str) -> bool:
    """Symbols in rows are a drawing, so only an unbroken flood of them counts."""
    if not _LETTER.search(text):
        return text.count("\n") < _ROWS
    return "</" in text[-32:] and _CLOSING_TAGS.fullmatch(text, 16, len(text) - 16) is not None


class Vocabulary:
    """`closed` is how many of the last characters brought almost no word but those used three times already.

    In a script without spaces, a word is a whole clause. `filler` is how many said nothing at all.
    """

    __slots__ = ("_counts", "closed", "due", "filler")

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self.closed = self.filler = 0
        self.due = STRETCH

    def add(self, plain: str, masked: str, offset: int, *, familiar: bool) -> None:
        """Take the last `STRETCH` characters of `plain`. It is `familiar` if its n-grams are."""
        self.due = offset + STRETCH
        self.filler = self.filler + STRETCH if _is_filler(plain[-STRETCH:]) else 0
        glance = () if familiar else plain[-_GLANCE:].split()
        if len(glance) >= _FEWEST_TOKENS and len(set(glance)) >= _VARIED * len(glance):
            self.closed = 0
            self._counts.clear()
            return
        tokens, counts = _TOKEN.findall(plain, max(0, len(plain) - STRETCH))[1:-1], self._counts
        # Figures are working, and have rules of their own.
        if len(tokens) < _FEWEST_TOKENS or masked.count("0", -STRETCH) > _MOST_FIGURES * len(tokens):
            self.closed = 0
            return
        if len(counts) > _LARGEST:
            counts.clear()
        counts.update(tokens)
        rare = sum(counts[token] <= _RARE for token in set(tokens))
        self.closed = self.closed + STRETCH if rare <= _MOST_RARE * len(tokens) else 0
