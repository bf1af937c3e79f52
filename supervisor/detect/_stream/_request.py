"""Reads how much repetition a prompt asks for."""

import re
from functools import cached_property, lru_cache

_EDGE = 2000
_MOST = 10_000
_FOLLOW_UP = 60
_CONTEXT = 80
MANY = 10
_COUNT = r"(\d(?<![\d.].)(?:\d{0,2}(?:[,. ]\d{3})+|\d*))"
_TIMES = (
    r"times\b(?! *[\d$\\({])|x(?! ?\w)|copies|repetitions|iterations|veces|vezes|fois|volte|-?mal\b|keer|razy"
    r"|gånger|kez|kere|kali|lần|раз|φορές|مر[ةا]|بار|פעמים|बार|ครั้ง|[次遍回번]"
)
_COUNTED = re.compile(rf"{_COUNT} ?(?:{_TIMES})")
_SPELLED = re.compile(
    r"(?:ten|twelve|teen|ty|dozen|hundred|thousand)(?:[ -]\w+)? times|(?:cien|mil|cent|mille|cem|cento) "
    r"(?:veces|fois|vezes|volte)|(?:hundert|tausend) ?mal|(?:сто|тысячу|цать|десят) раз|[十百千][次遍回]"
    r"|(?:sto|tysiąc|dziesiąt) razy|(?:مائة|مئة|ألف|ين) مرة"
)
_LINES = re.compile(rf"{_COUNT} ?(?:lines|rows|líneas|linhas|lignes|zeilen|righe|строк|行|줄)")
_QUOTATION = re.compile(r"""["“„«「『]([^"“”«»「」『』\n]{1,400})["“”»」』]""")
_INVITING = re.compile(
    r"repeat\b|over and over|chorus|refrain|song\b|lyrics|chant\b(?<!\wchant)|mantra|repit[ae]|canci[oó]n"
    r"|estribillo|r[ée]p[èée]te[rz]?\b|chanson|ripeti|canzone|wiederhol|lied\b(?<!\wlied)|herhaal|powtórz"
    r"|tekrarla|ulangi|повтори|припев|песн[юяи]|كرر|أغنية|תכרר|חזור על|दोहरा"
    r"|重复|重複|副歌|歌[词詞]|繰り返|반복|후렴"
)
# A quantity is a number before a noun, the end of a range from 0 or 1, or a side of a grid.
_QUANTITIES = (
    re.compile(rf"{_COUNT}(?=[ -][^\W\d]{{4}}| ?[\u3040-\ud7af]| ?[x×] ?\d)"),
    re.compile(rf"(?:0(?<!\w.) ?[^\W\d]{{1,7}} ?|1(?<!\w.)(?: ?[^\W\d]{{1,7}} ?|[-–])){_COUNT}"),
    re.compile(rf"(?:count to|up to|hasta|jusqu.à| bis|até|fino a| до) {_COUNT}"),
)


def _largest(numbers: list[str]) -> int:
    values = (int(re.sub(r"\D", "", number)) for number in numbers if len(number) < 16)
    return min(max(values, default=0), _MOST)


def followed_up(earlier: str, prompt: str) -> str:
    """What is being asked for. A few words such as "yes, please" leave the earlier request standing."""
    return f"{earlier[-_EDGE:]}\n{prompt}" if earlier and len(prompt) <= _FOLLOW_UP else prompt


@lru_cache(maxsize=16)
def standing_orders(instructions: str) -> str:
    """The parts of a system prompt that ask for many copies. The rest may well forbid repeats."""
    text = instructions[: 2 * _EDGE].casefold()
    orders = (found for found in _COUNTED.finditer(text) if _largest([found[1]]) >= MANY)
    return "\n".join(text[max(0, found.start() - _CONTEXT) : found.end()] for found in orders)


class Request:
    """The two ends of a prompt, where instructions are. Nothing is read until some text repeats."""

    def __init__(self, prompt: str) -> None:
        self._prompt = prompt if len(prompt) <= 2 * _EDGE else f"{prompt[:_EDGE]}\n{prompt[-_EDGE:]}"

    @cached_property
    def _text(self) -> str:
        return self._prompt.casefold()

    @cached_property
    def times(self) -> int:
        """How many times something is to be written or done, or 0."""
        return _largest(_COUNTED.findall(self._text)) or (1000 if _SPELLED.search(self._text) else 0)

    @cached_property
    def count(self) -> int:
        """The largest quantity, which may be how many items are wanted."""
        return _largest([number for pattern in _QUANTITIES for number in pattern.findall(self._text)])

    @cached_property
    def lines(self) -> int:
        """How many lines are wanted, or 0."""
        return _largest(_LINES.findall(self._text))

    @cached_property
    def invites(self) -> bool:
        """Whether it asks for repeats, or for a form that has them."""
        return _INVITING.search(self._text) is not None

    def quotes(self, unit: str, *, between_marks: bool = False) -> bool:
        """Whether the prompt holds the words of `unit`, which is a loop's unit cut at any point."""
        words = re.findall(r"[^\W\d_]+", (unit * 2).casefold())[1:-1] or re.findall(r"[^\s\d.,]", unit)
        words = words[:40]
        text = " ".join(_QUOTATION.findall(self._text)) if between_marks else self._text
        return bool(words) and sum(word in text for word in words) >= 0.9 * len(words)
