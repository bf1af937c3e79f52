"""Recognises a form that is being filled in, such as a mail merge: copies that each name something new."""

from supervisor.detect._measures import jaccard
from supervisor.detect._stream._tokens import NUMBER, WORD, shingles

_COPIES = 2
_ALIKE = 0.5
_MOST_SLACK = 96
_HEADING = 24


def _names(copy: str, supplied: set[str]) -> list[str]:
    """What may be a name: a word with a capital, or a word or number that the prompt `supplied`.

    In a script without capitals, it is also a word in a short line, such as a greeting.
    """
    headings = " ".join(line for line in copy.split("\n")[1:-1] if len(line) <= _HEADING)
    return [
        *(word for word in WORD.findall(copy) if word[0].isupper() and not word.isupper()),
        *(word for word in WORD.findall(headings) if word.upper() == word.lower()),
        *(number for number in NUMBER.findall(copy) if number in supplied),
        *(word for word in supplied if word in copy and not word.isdecimal()),
    ]


def fills_form(text: str, unit: int, prompt: str) -> bool:
    """Whether `text` ends in like copies of about `unit` characters, the last two with new names."""
    # Copies differ a little in length, so a little more than a unit is searched.
    step = unit + min(unit // 4, _MOST_SLACK)
    if not unit or len(text) < unit + step:
        return False
    if jaccard(shingles(text[-unit:]), shingles(text[-2 * unit : -unit])) < _ALIKE:
        return False
    supplied = {*WORD.findall(prompt), *NUMBER.findall(prompt)}
    for start in range(len(text) - step, unit - 1, -step)[:_COPIES]:
        before = text[:start]
        if all(name in before for name in _names(text[start : start + step], supplied)):
            return False
    return True
