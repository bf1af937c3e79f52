"""Finds sentences that say again, in other words, what recent ones said."""

import re
from collections import deque

from supervisor.detect._stream._tokens import UNSPACED

_END = re.compile(r"[.!?\n。！？؟۔।։።׃](?:(?<![.!?])|(?=\s))")
_DIGIT = re.compile(r"\d")
_UNSPACED = "".join(f"{chr(first)}-{chr(last)}" for first, last in UNSPACED)
_UNSPACED_RUN = re.compile(f"[{_UNSPACED}]{{2,}}")
_PUNCTUATION = """.,;:!?'"()*“”«»،"""
_STOP_WORDS = frozenset(
    re.findall(
        r"\w+",
        """the and but for not you are was were has had have this that these those with from into will would
        should could can may its our your their they them then than there what which when also just very
        que los las una del por con para les des est pas dans der die das und ist nicht ein eine
        что это как для или""",
    )
)
_STEM = 6
_FEWEST_TERMS = 4
_LONGEST = 600
_REMEMBERED = 12
_ALIKE = 0.6


def _terms(sentence: str) -> frozenset[str]:
    """Stems of the content words. Scripts without spaces give pairs of characters."""
    terms = []
    if not sentence.isascii():
        terms = [run[i : i + 2] for run in _UNSPACED_RUN.findall(sentence) for i in range(len(run) - 1)]
        sentence = _UNSPACED_RUN.sub(" ", sentence) if terms else sentence
    terms += [word.strip(_PUNCTUATION)[:_STEM] for word in sentence.lower().split() if len(word) > 2]
    return frozenset(terms) - _STOP_WORDS


class Sentences:
    """`matches` rises by one for each sentence that restates a recent one, and falls by one for any other."""

    __slots__ = ("_open", "_recent", "matches", "span")

    def __init__(self) -> None:
        self._open = ""
        self._recent: deque[frozenset[str]] = deque(maxlen=_REMEMBERED)
        self.matches = 0
        self.span = 0
        """Characters since the first of the matches."""

    def add(self, piece: str) -> None:
        self.span += len(piece)
        *finished, rest = _END.split(self._open[-1:] + piece)
        if finished:
            finished[0] = self._open[:-1] + finished[0]
            for sentence in finished:
                if len(sentence) >= 8:
                    self._compare(sentence, len(rest))
            self._open = rest
        else:
            self._open = self._open[-_LONGEST:] + piece

    def _compare(self, sentence: str, after: int) -> None:
        # Sentences with figures in them are working, which reuses its words. A list number is no figure.
        if _DIGIT.search(sentence, 4):
            self.matches = max(0, self.matches - 1)
            return
        terms = _terms(sentence)
        size = len(terms)
        if size < _FEWEST_TERMS:
            return
        shared = [*map(len, map(terms.intersection, self._recent))]
        if max(shared, default=0) >= _ALIKE * size and any(
            common >= _ALIKE * (size + len(other) - common)
            for common, other in zip(shared, self._recent, strict=True)
        ):
            if not self.matches:
                self.span = len(sentence) + after
            self.matches += 1
        elif self.matches:
            self.matches -= 1
        self._recent.append(terms)
