"""How much repetition of each kind makes a loop."""

from math import inf

from supervisor.detect._stream._request import MANY, Request
from supervisor.detect._stream._shape import WORDS, Shape
from supervisor.detect._stream._tokens import TOKEN, density
from supervisor.detect._stream._variation import Variation
from supervisor.policy import Policy

# What a preset multiplies the thresholds by: for repeats, then for counters and recycled text.
_PRESETS = {"chat": (0.95, 0.95), "agent": (1.0, 1.0), "reasoning": (1.0, 1.5), "code": (1.25, 1.5)}
# The powers of `structured_factor` by which each shape raises a threshold.
_REPEAT_POWERS = {Shape.FENCED: 1, Shape.CODE: 1, Shape.RECORDS: 4, Shape.GRID: 8}
_COUNTER_POWERS = {Shape.FENCED: 2, Shape.CODE: 2, Shape.RECORDS: 7, Shape.GRID: 7}
# Shapes in which a counter's length is measured in tokens.
_BY_TOKENS = (*WORDS, Shape.FORMULA, Shape.SERIES)
_DENSE_COPIES = 24
_STRUCTURED_COPIES = 2.1
_COUNTED_COPIES = 4
_SHORT_ROW = 32
_PARAGRAPH = 150
_PARAGRAPHS = 6
_MOST_PROSE_ITEMS = 400
_MOST_ROWS = 512
_TIGHTEST = 0.75
_INTO_NEXT_COPY = 32
_CREDIT = 0.5
_MOST_CREDIT = 0.4
_SEARCH = 2.25
_SERIES_COPIES = 8
_GRID_ROWS = 64
_LEEWAY = 1.2
_CHARS_PER_LABEL = 12
_SHORT_UNIT = 400
_LONG_UNIT = 640
_MOST_REQUESTED = 200_000


class Thresholds:
    """The policy's thresholds, adjusted for the preset, the run, the prompt and the shape of the text."""

    __slots__ = ("_counter", "_policy", "_repeat", "_request", "recycled", "sentences", "windows")

    def __init__(self, policy: Policy, request: Request, loopy_value: float) -> None:
        scale = min(1.0, 1 - (1 - _TIGHTEST) * (2 * loopy_value - 1))
        strict, loose = _PRESETS[policy.preset]
        self._policy = stream = policy.stream
        self._request = request
        self._repeat = stream.repeat_chars * strict * scale
        self._counter = stream.counter_chars * loose * scale
        self.recycled = stream.recycled_chars * loose * scale
        """The threshold for the score of recycled text."""
        self.sentences = stream.sentence_matches
        """The threshold for restated sentences."""
        self.windows = stream.window_matches
        """The threshold for near-exact windows."""

    @property
    def invited(self) -> bool:
        """Whether the prompt asks for repeats."""
        return self._request.invites or self._request.times >= MANY

    @property
    def leniency(self) -> float:
        """How far the prompt raises the thresholds for text that is repeated inexactly."""
        return self._policy.requested_factor if self.invited else 1

    @property
    def label_leniency(self) -> float:
        """The same for a series of labels or moves, of which a prompt may want one for each of its items."""
        wanted = min(_CHARS_PER_LABEL * self._request.count, _MOST_REQUESTED) / self.recycled
        return max(self.leniency, self._policy.structured_factor**3, wanted)

    @property
    def material(self) -> str:
        """The prompt's text."""
        return self._request.material

    def wants(self, items: int, shape: Shape) -> bool:
        """Whether the prompt names a quantity that so many items do not yet exceed."""
        return items <= _LEEWAY * self._items(shape)

    def dictated(self, unit: str) -> bool:
        """Whether `unit` is quoted in the prompt, which may ask for it in words that were not understood."""
        return len(unit) < _SHORT_UNIT and self._request.quotes(unit)

    def least(self, lag: int, stale: int = 0) -> float:
        """The lowest threshold for any unit of `lag` characters. It is cheap, so it is tried first."""
        credit = min(_CREDIT * stale, _MOST_CREDIT * self._repeat)
        # Long passages often open alike, so a longer unit must get further into its third copy.
        return max(self._repeat - credit, lag + _INTO_NEXT_COPY + max(0, lag - _LONG_UNIT) // 8)

    def repeat(self, unit: str, shape: Shape, stale: int = 0) -> float:
        """Characters of copies of `unit`, after the first. `stale` ones just before them count a little."""
        request, lag, structured = self._request, len(unit), self._policy.structured_factor
        factor = structured ** _REPEAT_POWERS.get(shape, 0)
        if shape is Shape.GRID:
            # A grid's honest repeats are bounded by its height, so narrow rows need less room.
            row = lag / max(1, unit.count("\n"))
            factor = max(structured, min(factor, _GRID_ROWS * row / self._repeat))
        if request.invites:
            factor *= self._policy.requested_factor
        if factor > 1:
            # Structured and invited text must finish a third copy, where prose need only begin it.
            threshold = max(self._repeat * factor, _STRUCTURED_COPIES * lag)
        elif shape is Shape.SERIES:
            # Numbers and symbols fall into a pattern more easily than words do.
            threshold = max(self.least(lag), min(_SERIES_COPIES * lag, self._repeat * structured**4))
        elif shape is Shape.FORMULA and lag <= _SHORT_ROW and "\n" in unit:
            # Short lines of working have few forms, so several in a row may be alike.
            threshold = max(self.least(lag), self._repeat * structured)
        else:
            threshold = self.least(lag, stale)
        return max(threshold, min(self._requested(unit, shape), _MOST_REQUESTED))

    def numbered(self, unit: str, shape: Shape) -> float:
        """Characters of copies of `unit` that differ in their numbering. Three alike may be meant."""
        return max(self.repeat(unit, shape), 2 * len(unit) + _INTO_NEXT_COPY)

    def counter(self, unit: str, shape: Shape, varies: Variation) -> float:
        """Characters of copies of `unit` in which the numbers change."""
        lag = len(unit)
        threshold = self._counter * self._policy.structured_factor ** _COUNTER_POWERS.get(shape, 0)
        if varies == "search":
            threshold *= _SEARCH
        if shape in _BY_TOKENS and not (shape is Shape.SERIES and varies == "search"):
            threshold = min(threshold, max(threshold / density(unit), _DENSE_COPIES * lag))
        if varies == "data":
            # A line is a place to put figures. A whole paragraph, said again for each, is not.
            if shape is not Shape.PROSE or lag * density(unit) < _PARAGRAPH:
                return inf
            threshold = max(threshold, _PARAGRAPHS * lag)
        return max(threshold, _COUNTED_COPIES * lag)

    def requested_items(self, lag: int, shape: Shape) -> float:
        """Characters of a template of `lag` that the prompt accounts for."""
        return min(_LEEWAY * max(self._request.times, self._items(shape)) * lag, _MOST_REQUESTED)

    def _items(self, shape: Shape) -> int:
        """How many items are wanted. For prose, a large quantity is its length in words."""
        if shape is Shape.SERIES:
            return max(self._request.spelled, *self._request.bounds)
        counts = (n for n in self._request.bounds if n <= _MOST_PROSE_ITEMS or shape not in WORDS)
        return max(self._request.last_of_range, *counts)

    def _requested(self, unit: str, shape: Shape) -> float:
        """Characters of exact copies of `unit` that the prompt accounts for."""
        request, lag = self._request, len(unit)
        short = lag < _SHORT_UNIT
        # A long unit that the prompt neither holds nor invites is not what its "N times" was about.
        copies = request.times if short or request.invites or request.holds(unit) else 0
        cell = len(set(TOKEN.findall(unit * 3)[1:-1])) <= 1
        if request.invites or shape is Shape.RECORDS or (cell and shape is Shape.SERIES):
            copies = max(copies, request.count)
        elif shape is Shape.GRID or (cell and "," in unit):
            copies = max(copies, *(n for n in request.quantities if n <= _MOST_ROWS))
        if short:
            copies = max(copies, request.dictated(unit))
        if short and "\n" in unit:
            copies = max(copies, request.lines // unit.count("\n"))
        # A reply that transforms a sequence repeats wherever the sequence does.
        return _LEEWAY * max(copies * lag, request.longest_run(lag))
