"""Cuts text into n-grams, in any script."""

UNSPACED = ((0x0E00, 0x0EFF), (0x1000, 0x109F), (0x1780, 0x17FF), (0x3040, 0x30FF), (0x3400, 0x9FFF))
"""The code points of Thai and Lao, Burmese, Khmer, kana and Han, which are written without spaces."""
_LONGEST_MEAN_WORD = 16
_CHARACTERS = 6


def spaced(text: str, words: list[str]) -> bool:
    """Whether `words`, which is `text` split at its spaces, holds real tokens."""
    return len(words) * _LONGEST_MEAN_WORD >= len(text)


def shingles(text: str) -> set[object]:
    """Token trigrams, or character n-grams if the text has too few spaces."""
    words = text.split()
    if spaced(text, words):
        # The first and last words may be cut short.
        return set(zip(words[1:], words[2:], words[3:-1], strict=False))
    return {text[start : start + _CHARACTERS] for start in range(len(text) - _CHARACTERS + 1)}
