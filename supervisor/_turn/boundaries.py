"""Where a reply can be cut, so that a model can go on from there."""

import re

_SENTENCE_END = re.compile(r"""\n+|(?<![\d\s])[.!?…؟।]+["'”’)\]*]*(?= )|[。！？]+[”」』）]*""")
_LINE_END = re.compile(r"\n+")
_WORD_END = re.compile(r"\S(?= )|[,，、;；]")
_REACH = 400
"""How far a sentence's end is looked for. Beyond that, the end of a word will do."""
_LEAST_UNFINISHED = 24
"""Less than this of a first sentence is not worth keeping."""
_DRIFT_CHARS = 8000
_RUN = 24
"""Text counts as repeated if it lies in a run of this many characters that came before."""
_NEW_WEIGHT = 3
"""So a stretch must be three quarters repeated."""
_LEAST_DRIFT = 60


def drift_start(text: str, onset: int) -> int:
    """Return where the text began to consist mostly of the loop's phrases, which may be before its `onset`.

    A model often drifts into an exact loop through inexact copies. Left in a prefill, they draw it back in.
    Other repetition, such as the rows of a table, is no part of that.
    """
    start = max(onset - _DRIFT_CHARS, 0)
    looped = text[onset : onset + _DRIFT_CHARS]
    phrases = {looped[at : at + _RUN] for at in range(len(looped))}
    seen: set[str] = set()
    repeated_until = score = 0
    drift = start
    # The stretch that ends at the onset and has the best score, by the usual scan for a maximal sum.
    for at in range(start, onset):
        if (run := text[at : at + _RUN]) in seen:
            repeated_until = at + _RUN
        elif run in phrases:
            seen.add(run)
        score += 1 if at < repeated_until else -_NEW_WEIGHT
        if score <= 0:
            score, drift = 0, at + 1
    return drift if score >= _LEAST_DRIFT else onset


def last_before(text: str, offset: int, *, structured: bool) -> int:
    """Return the last end of a sentence or line at or before `offset`, or 0 if nothing can be kept.

    `structured` text is cut only at the end of a line, since its full stops end no sentence.
    """
    start = max(offset - _REACH, 0)
    if ends := _ends(_LINE_END if structured else _SENTENCE_END, text, start, offset):
        return ends[-1]
    return max(_ends(_WORD_END, text, max(start, _LEAST_UNFINISHED), offset), default=0)


def end_near(text: str, onset: int, *, structured: bool) -> int:
    """Return where to end a text whose second copy starts at `onset`.

    Copies are matched from wherever they first agree, so the first may still lack the end of its sentence.
    """
    offset = len(text[:onset].rstrip())
    start, end = piece_at(text, offset, structured=structured) or (offset, offset)
    if not text[offset:end].strip():
        return onset
    return start if text[start:end].strip() in text[:start] else end


def piece_at(text: str, offset: int, *, structured: bool) -> tuple[int, int] | None:
    """Return the span of the line, sentence or else word that `offset` is in or ends, if that has an end."""
    for pattern in (_LINE_END,) if structured else (_SENTENCE_END, _WORD_END):
        ends = _ends(pattern, text, max(offset - _REACH, 0), offset + _REACH)
        if later := [end for end in ends if end >= offset]:
            return max((end for end in ends if end < offset), default=0), later[0]
    return None


def _ends(pattern: re.Pattern[str], text: str, start: int, stop: int) -> list[int]:
    # One more character is read, by which the last end is known to be one.
    return [match.end() for match in pattern.finditer(text, start, stop + 1) if match.end() <= stop]
