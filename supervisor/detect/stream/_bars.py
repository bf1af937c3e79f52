"""How much repetition of each kind makes a loop."""

from supervisor.detect.stream._request import Request
from supervisor.detect.stream._shape import Shape
from supervisor.policy import Policy

# What a preset multiplies the bars by: for repeats, then for counters and recycled text.
_PRESETS = {"chat": (0.9, 0.8), "agent": (1.0, 1.0), "reasoning": (1.0, 1.5), "code": (1.25, 1.5)}
_TIGHTEST = 0.75
_INTO_THIRD_COPY = 200
_LEEWAY = 1.2
_MANY = 10
_SHORT_UNIT = 400
_MOST_REQUESTED = 200_000


class Bars:
    """The policy's thresholds, adjusted for the preset, the run, the prompt and the shape of the text."""

    __slots__ = ("_counter", "_policy", "_recycled", "_repeat", "_request")

    def __init__(self, policy: Policy, prompt: str, loopy_value: float) -> None:
        if not 0 <= loopy_value <= 1:
            raise ValueError(f"loopy_value must be from 0 to 1, not {loopy_value!r}")
        scale = min(1.0, 1 - (1 - _TIGHTEST) * (2 * loopy_value - 1))
        strict, loose = _PRESETS[policy.preset]
        self._policy = stream = policy.stream
        self._request = Request(prompt)
        self._repeat = stream.repeat_chars * strict * scale
        self._counter = stream.counter_chars * loose * scale
        self._recycled = stream.recycled_chars * loose * scale

    @property
    def invited(self) -> bool:
        """Whether the prompt asks for repeats."""
        return self._request.invites or self._request.times >= _MANY

    def least(self, lag: int) -> float:
        """A bound that no bar for a unit of `lag` characters is under. It is cheap, so it is tried first."""
        return max(min(self._repeat, self._counter), lag + _INTO_THIRD_COPY + lag // 16)

    def repeat(self, unit: str, shape: Shape) -> float:
        """Characters of copies of `unit`, after the first."""
        request, lag, structured = self._request, len(unit), self._policy.structured_factor
        factor = structured ** {Shape.CODE: 1, Shape.RECORDS: 4, Shape.GRID: 5}.get(shape, 0)
        if request.invites or (shape is Shape.GRID and request.count):
            factor *= self._policy.requested_factor
        # Structured and invited text must finish a third copy, where prose need only be well into it.
        bar = max(self._repeat * factor, self.least(lag), 2.1 * lag if factor > 1 else 0)
        # A long unit that the prompt neither holds nor invites is not what its "N times" was about.
        copies = request.times if lag < _SHORT_UNIT or request.invites or request.quotes(unit) else 0
        if request.count > copies and (
            request.invites or shape is Shape.RECORDS or (lag < _SHORT_UNIT and request.quotes(unit))
        ):
            copies = request.count
        return max(bar, min(_LEEWAY * copies * lag, _MOST_REQUESTED))

    def counter(self, lag: int, shape: Shape) -> float:
        """Characters of a template of `lag` characters in which a number counts."""
        factor = self._policy.structured_factor**5 if shape in (Shape.RECORDS, Shape.GRID) else 1
        wanted = _LEEWAY * max(self._request.times, self._request.count) * lag
        return max(self._counter * factor, 4 * lag, min(wanted, _MOST_REQUESTED))

    def recycled(self) -> float:
        """The score of recycled text."""
        return self._recycled * (self._policy.requested_factor if self.invited else 1)
