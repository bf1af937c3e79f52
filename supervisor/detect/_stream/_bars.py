"""How much repetition of each kind makes a loop."""

from supervisor.detect._stream._request import MANY, Request
from supervisor.detect._stream._shape import Shape
from supervisor.policy import Policy

# What a preset multiplies the bars by: for repeats, then for counters and recycled text.
_PRESETS = {"chat": (0.95, 0.95), "agent": (1.0, 1.0), "reasoning": (1.0, 1.5), "code": (1.25, 1.5)}
# The powers of `structured_factor` by which each shape raises a bar.
_REPEAT_POWERS = {Shape.FENCED: 1, Shape.CODE: 1, Shape.RECORDS: 4, Shape.GRID: 5}
_COUNTER_POWERS = {Shape.FORMULA: 1, Shape.FENCED: 2, Shape.CODE: 2, Shape.RECORDS: 7, Shape.GRID: 7}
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


class Bars:
    """The policy's thresholds, adjusted for the preset, the run, the prompt and the shape of the text."""

    __slots__ = ("_counter", "_policy", "_repeat", "_request", "recycled", "windows")

    def __init__(self, policy: Policy, prompt: str, loopy_value: float) -> None:
        if not 0 <= loopy_value <= 1:
            raise ValueError(f"loopy_value must be from 0 to 1, not {loopy_value!r}")
        scale = min(1.0, 1 - (1 - _TIGHTEST) * (2 * loopy_value - 1))
        strict, loose = _PRESETS[policy.preset]
        self._policy = stream = policy.stream
        self._request = Request(prompt)
        self._repeat = stream.repeat_chars * strict * scale
        self._counter = stream.counter_chars * loose * scale
        self.recycled = stream.recycled_chars * loose * scale
        """The bar for the score of recycled text."""
        self.windows = stream.window_matches
        """The bar for near-exact windows."""

    @property
    def invited(self) -> bool:
        """Whether the prompt asks for repeats."""
        return self._request.invites or self._request.times >= MANY

    @property
    def leniency(self) -> float:
        """How far the prompt raises the bars for text that is repeated inexactly."""
        return self._policy.requested_factor if self.invited else 1

    @property
    def label_leniency(self) -> float:
        """The same for a series of labels or moves, of which a prompt may want one for each of its items."""
        wanted = min(_CHARS_PER_LABEL * self._request.count, _MOST_REQUESTED) / self.recycled
        return max(self.leniency, self._policy.structured_factor**3, wanted)

    def wants(self, items: int) -> bool:
        """Whether the prompt names a quantity that so many items do not yet exceed."""
        return items <= _LEEWAY * self._request.count

    def dictated(self, unit: str) -> bool:
        """Whether `unit` is quoted in the prompt, which may ask for it in words that were not understood."""
        return len(unit) < _SHORT_UNIT and self._request.quotes(unit, between_marks=True)

    def least(self, lag: int, stale: int = 0) -> float:
        """A bound that no bar for a unit of `lag` characters is under. It is cheap, so it is tried first."""
        credit = min(_CREDIT * stale, _MOST_CREDIT * self._repeat)
        # Long passages often open alike, so a longer unit must get further into its third copy.
        return max(self._repeat - credit, lag + _INTO_NEXT_COPY + max(0, lag - _LONG_UNIT) // 8)

    def repeat(self, unit: str, shape: Shape, stale: int = 0) -> float:
        """Characters of copies of `unit`, after the first. `stale` ones just before them count a little."""
        request, lag, structured = self._request, len(unit), self._policy.structured_factor
        factor = structured ** _REPEAT_POWERS.get(shape, 0)
        if shape is Shape.GRID:
            # A grid's honest repeats are bounded by its height, so narrow rows need less room.
            factor = max(structured, min(factor, _GRID_ROWS * lag / self._repeat))
        if request.invites or (shape is Shape.GRID and request.count):
            factor *= self._policy.requested_factor
        if factor > 1:
            # Structured and invited text must finish a third copy, where prose need only begin it.
            bar = max(self._repeat * factor, 2.1 * lag)
        elif shape is Shape.SERIES:
            # Numbers and symbols fall into a pattern more easily than words do.
            bar = max(self.least(lag), min(_SERIES_COPIES * lag, self._repeat * structured**4))
        else:
            bar = self.least(lag, stale)
        # A long unit that the prompt neither holds nor invites is not what its "N times" was about.
        copies = request.times if lag < _SHORT_UNIT or request.invites or request.quotes(unit) else 0
        if request.count > copies and (
            request.invites or shape is Shape.RECORDS or (lag < _SHORT_UNIT and request.quotes(unit))
        ):
            copies = request.count
        if lag < _SHORT_UNIT and "\n" in unit:
            copies = max(copies, request.lines // unit.count("\n"))
        return max(bar, min(_LEEWAY * copies * lag, _MOST_REQUESTED))

    def numbered(self, unit: str, shape: Shape) -> float:
        """Characters of copies of `unit` that differ in their numbering. Three alike may be meant."""
        return max(self.repeat(unit, shape), 2 * len(unit) + _INTO_NEXT_COPY)

    def counter(self, lag: int, shape: Shape, *, search: bool) -> float:
        """Characters of a template of `lag` in which a number counts. A `search` may yet succeed."""
        factor = self._policy.structured_factor ** _COUNTER_POWERS.get(shape, 0)
        if search:
            factor *= _SEARCH
        wanted = _LEEWAY * max(self._request.times, self._request.count) * lag
        return max(self._counter * factor, 4 * lag, min(wanted, _MOST_REQUESTED))
