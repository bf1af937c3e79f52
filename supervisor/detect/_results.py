"""What a result is, as the ledger needs it, before anything is known of the run."""

from functools import lru_cache
from string import ascii_letters

from msgspec import Struct

from supervisor.detect._calls import CACHED_CHARS, CACHED_SHORT, SHORT_CHARS, Call
from supervisor.detect._kinds import BRIEF_CHARS, Classified, Kind, classify, is_negative
from supervisor.detect._novelty import checksum, pair_units, split_phrases, split_words, word_units
from supervisor.detect._patterns import lazy_pattern
from supervisor.detect._text import clip, encode

WRAPPED_RECEIPT_CHARS = 400
"""How long a receipt can be inside the JSON of a protocol."""
_WORDY_CHARS = 300
_BOARD_CHARS = 1_000
_CHARS_PER_NUMBER = 20
_CHARS_PER_FIGURE = 8
_LEAST_FIGURES = 3
_READ_CHARS = 32_000
_KEPT_NUMBERS = 48
# Only this many numbers at each end of a result can be learned as counters.
_EDGE_NUMBERS = 3
_MOST_PHRASES = 1_024
_LISTING_LINES = 4
_CONTENT_UNITS = 20
_ID_CHARS = 5
_MOST_DIGITS = 11
_ENDING_CHARS = 60
_LABEL_CHARS = 6
_ID = "\x1a"
_NUMBER = "\x1b"
_COMMAND_STAMP = lazy_pattern(r"PGID: \d++|Chunk ID: [\da-f]++\nWall time: [\d.]++")
"""What Gemini CLI, Qwen Code and Codex add to each command's result. It would pass for a measure."""
_WITH_DIGITS = lazy_pattern(r"(\d[A-Za-z\d]*+(?>[.:-][A-Za-z]*+\d[A-Za-z\d]*+|,\d{3}(?!\d))*+)")
_QUANTITY = lazy_pattern(r"[A-Za-z]{0,3}?(\d{1,18}(?:\.\d{1,18})?|\d[\d.,:-]{1,14})([A-Za-z]{0,5})")
_UNIT_SECONDS = {"s": 1.0, "ms": 0.001}
# The number of a line, and of a hit or a page's element. A pattern that starts with one literal is quick.
_LINE_LABEL = lazy_pattern(r"\n *+\d++[:.)|→\t](?!\d)")
_ITEM_LABEL = lazy_pattern(r"\[(?:\w++=)?[a-z]?\d++\]")


class Result(Struct, frozen=True, kw_only=True, gc=False):
    """Ids, times of day, line numbers and echoes of the call are left out of all but `key`."""

    kind: Kind
    is_error: bool
    """The tool itself said that it failed."""
    key: int
    """Equal only for equal texts."""
    shape: int
    """Equal for results that differ at most in `numbers`."""
    numbers: tuple[float, ...]
    seconds: float
    """The sum of the durations that a failure reports. They are not among its `numbers`."""
    edges: tuple[tuple[int, int], ...]
    """For the first and last few `numbers`: its place, and a digest of the text just before it."""
    content: int
    """Equal for results with the same `units`."""
    opening: int
    """A digest of the first line, if that is what says that the call was fruitless, and otherwise 0."""
    ending: int
    units: frozenset[int]
    size: int
    is_content: bool
    """It is more than a receipt or a one-line answer."""
    is_listing: bool
    is_list: bool
    """It has several items in brackets."""
    is_board: bool
    """It answers a move with rows of one width, so the same rows in another order are another state."""
    echoes: bool
    pending: bool
    """It says that something is under way."""
    is_picture: bool = False

    @property
    def bag(self) -> int:
        """Equal for results with the same `units` and `numbers` in any order, apart from scores of 0 to 1."""
        return self.content + checksum(repr(sorted(n for n in self.numbers if not 0 < n < 1)))

    @property
    def is_figures(self) -> bool:
        return len(self.numbers) >= _LEAST_FIGURES and self.size < _CHARS_PER_FIGURE * len(self.numbers)

    @property
    def is_fruitless(self) -> bool:
        return self.kind in ("failure", "nothing")


def read_result(text: str, is_error: bool, call: Call) -> Result:
    """`call` is the one that it answers, and that it may merely echo."""
    is_short = len(text) <= SHORT_CHARS and call.size <= SHORT_CHARS
    read = _read_short if is_short else _read_long if len(text) <= CACHED_CHARS else _read
    return read(text, is_error, call)


class _Figures(Struct, frozen=True, gc=False):
    """A text, taken apart at its numbers."""

    quiet: str
    """The text without its ids, and without the numbers that the call gave."""
    shape: str
    """The text without any number."""
    numbers: list[float]
    labels: list[str]
    """What comes just before each of the numbers."""
    echoes: bool


def _read(text: str, is_error: bool, call: Call) -> Result:
    whole = text.strip()
    text = sample = clip(whole, _READ_CHARS)
    for value in call.echoes:
        text = text.replace(value, "")
    echoes = len(text) < len(sample)
    classified = Classified("failure") if is_error else classify(text, call)
    kind = classified.kind
    is_listing = text.count("\n") >= _LISTING_LINES
    asked = set(call.sequence)
    figures = _take_apart(_unlabelled(text) if is_listing else text, asked, kind == "failure")
    quiet, numbers, labels = figures.quiet, figures.numbers, figures.labels

    # What is not kept is still compared, so that a change there is not missed.
    half, kept = _READ_CHARS // 2, _KEPT_NUMBERS // 2
    rest = repr(numbers[kept:-kept]) + whole[half:-half]
    if len(quiet) <= _WORDY_CHARS and not is_listing:
        every = split_words(quiet.replace(_ID, " "))
        own = [word for word in every if word not in asked]
        units, echoes = word_units(own) | pair_units(own), echoes or len(own) < len(every)
    else:
        units = word_units(_phrases(figures) + ([encode(rest)] if len(whole) > _READ_CHARS else []))
    del numbers[kept:-kept], labels[kept:-kept]

    ends = list(range(len(numbers)))
    del ends[_EDGE_NUMBERS:-_EDGE_NUMBERS]
    opening = 0
    if kind in ("failure", "nothing"):
        first_line = quiet.lstrip().partition("\n")[0]
        opening = checksum(first_line) if is_error or is_negative(first_line) else 0
    return Result(
        kind=kind,
        is_error=is_error,
        key=checksum(whole),
        shape=checksum(figures.shape + rest),
        content=sum(units),
        opening=opening,
        ending=checksum(quiet[-_ENDING_CHARS:]),
        numbers=tuple(numbers),
        seconds=_seconds(text) if kind == "failure" else 0.0,
        edges=tuple([(at, checksum(labels[at][-_LABEL_CHARS:].rpartition("\n")[2])) for at in ends]),
        units=units if len(units) <= _MOST_PHRASES else frozenset(sorted(units)[:_MOST_PHRASES]),
        size=len(quiet),
        is_content=len(quiet) > BRIEF_CHARS or len(units) > _CONTENT_UNITS,
        is_listing=is_listing,
        is_list="[" in quiet and quiet.partition("[")[2].partition("]")[0].count(",") >= _LISTING_LINES,
        is_board=call.is_move and _has_equal_rows(sample),
        echoes=echoes or figures.echoes,
        pending=classified.pending,
    )


# The progress and turn detectors each read every result.
_read_short = lru_cache(maxsize=CACHED_SHORT)(_read)
_read_long = lru_cache(maxsize=16)(_read)


def _unlabelled(listing: str) -> str:
    """A listing without the numbers of its lines. In a log of equal lines those are the news, and stay."""
    bare = _ITEM_LABEL.sub("\n", _LINE_LABEL.sub("\n", "\n" + listing))
    keeps_enough = len(bare) > len(listing) or 2 * len(set(bare.split("\n"))) > listing.count("\n")
    return bare if keeps_enough else listing


def _take_apart(text: str, asked: set[bytes], failed: bool) -> _Figures:
    if "ID: " in text:
        text = _COMMAND_STAMP.sub(_ID, text)
    pieces = _WITH_DIGITS.split(text)
    if len(pieces) == 1:
        return _Figures(text, text, [], [], echoes=False)
    numbers, labels, echoes = [], [], False
    for at in range(1, len(pieces), 2):
        before, token = pieces[at - 1], pieces[at]
        # A search for a digit is quick, so the letters before one are joined to it afterwards.
        if before[-1:].isalpha():
            kept = before.rstrip(ascii_letters)
            pieces[at - 1], pieces[at] = before, token = kept, before[len(kept) :] + token
        if token.encode() in asked:
            pieces[at], echoes = _ID, True
        elif (number := _quantity(token, failed)) is None:
            pieces[at] = _ID
        else:
            numbers.append(number)
            labels.append(before)
    between = pieces[::2]
    quiet = text if len(numbers) == len(between) - 1 else "".join(pieces)
    if quiet is not text and not failed and _is_made_of_ids(text, quiet):
        return _Figures(text, text, numbers, labels, echoes)
    return _Figures(quiet, _NUMBER.join(between), numbers, labels, echoes)


def _phrases(figures: _Figures) -> list[bytes]:
    """Without their numbers, unless there is little else to tell them apart."""
    phrases = split_phrases(figures.shape)
    is_dense = _CHARS_PER_NUMBER * len(figures.numbers) > len(figures.quiet)
    if figures.numbers and (is_dense or 2 * len(set(phrases)) < len(phrases)):
        return split_phrases(figures.quiet)
    return phrases


def _is_made_of_ids(text: str, quiet: str) -> bool:
    """Whether a result is mostly ids, or is records that differ in nothing else."""
    records = quiet.split(_ID)
    return 3 * len(quiet) < len(text) or 3 * len(set(records)) < len(records)


def _has_equal_rows(text: str) -> bool:
    widths = list(map(len, text[:_BOARD_CHARS].split("\n")))
    return any(2 < a == b == c for a, b, c in zip(widths, widths[1:], widths[2:], strict=False))


def _seconds(text: str) -> float:
    """The sum of the durations that a text reports."""
    total = 0.0
    for token in _WITH_DIGITS.findall(clip(text, _BOARD_CHARS)):
        if (found := _QUANTITY.fullmatch(token)) and found[1].replace(".", "", 1).isdecimal():
            total += float(found[1]) * _UNIT_SECONDS.get(found[2], 0.0)
    return total


def _quantity(token: str, in_failure: bool) -> float | None:
    """The value of a token with digits in it, or None if it is an id or a time of day."""
    if token.isdecimal():
        return int(token) if len(token) <= _MOST_DIGITS else None
    if token.count(":") < 2 and (found := _QUANTITY.fullmatch(token)):
        digits, unit = found.groups()
        if in_failure and (":" in digits or unit.endswith("s")):
            return None  # when it failed, or how soon
        if digits.count(".") == 1 and digits.replace(".", "").isdecimal():
            return float(digits)
        return int("".join(filter(str.isdecimal, digits)))
    return None if in_failure or len(token) >= _ID_CHARS else checksum(token)
