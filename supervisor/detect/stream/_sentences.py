"""Finds sentences that say again, in other words, what recent ones said."""

import re
from collections import deque

_END = re.compile(r"[.!?](?=\s)|[\n。！？؟۔।։።׃]")
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_UNSPACED_RUN = re.compile(f"[{_UNSPACED}]{{2,}}")
_WORD = re.compile(r"""[^\s.,;:!?'"()*“”«»،]{3,}""")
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
    terms += [word[:_STEM] for word in _WORD.findall(sentence.lower()) if word not in _STOP_WORDS]
    return frozenset(terms)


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
        start = max(0, len(self._open) - 1)
        text = self._open + piece
        self.span += len(piece)
        while end := _END.search(text, start):
            sentence, text, start = text[: end.start()], text[end.end() :], 0
            if len(sentence) >= 8:
                self._compare(sentence, len(text))
        self._open = text[-_LONGEST:]

    def _compare(self, sentence: str, after: int) -> None:
        terms = _terms(sentence)
        size = len(terms)
        if size < _FEWEST_TERMS:
            return
        # Sentences with figures in them are working, which reuses its words.
        least = _ALIKE * size
        if not re.search(r"\d", sentence[4:]) and any(
            (shared := len(terms & other)) >= least and shared >= _ALIKE * (size + len(other) - shared)
            for other in self._recent
        ):
            if not self.matches:
                self.span = len(sentence) + after
            self.matches += 1
        elif self.matches:
            self.matches -= 1
        self._recent.append(terms)
