"""Finds sentences that say again, in other words, what recent ones said."""

from collections import deque

from supervisor.detect._stream._tokens import NUMBER, SENTENCE_END, terms

_STEM = 6
_FEWEST_TERMS = 4
_LONGEST = 600
_REMEMBERED = 12
_ALIKE = 0.6
_MOST_NEW = 0.15


def _stems(sentence: str) -> frozenset[str]:
    """The starts of a sentence's terms. In English, the shortest words say little and are left out."""
    telling = [term for term in terms(sentence.lower()) if len(term) > 3 or not term.isascii()]
    return frozenset([term[:_STEM] for term in telling])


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
        *finished, rest = SENTENCE_END.split(self._open[-1:] + piece)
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
        if NUMBER.search(sentence, 4):
            self.matches = max(0, self.matches - 1)
            return
        stems = _stems(sentence)
        size = len(stems)
        if size < _FEWEST_TERMS:
            return
        shared = [*map(len, map(stems.intersection, self._recent))]
        alike = max(shared, default=0) >= _ALIKE * size and any(
            common >= _ALIKE * (size + len(other) - common)
            for common, other in zip(shared, self._recent, strict=True)
        )
        if alike and len(stems.difference(*self._recent)) <= max(1, _MOST_NEW * size):
            if not self.matches:
                self.span = len(sentence) + after
            self.matches += 1
        elif self.matches:
            self.matches -= 1
        self._recent.append(stems)
