"""The thresholds that calibration may move, and the policies that moving them gives."""

from collections.abc import Iterator

from msgspec.structs import replace

from supervisor.errors import ConfigError
from supervisor.policy import Policy

TUNABLE = (
    ("stream", "repeat_chars"),
    ("stream", "counter_chars"),
    ("stream", "recycled_chars"),
    ("turn", "narrations"),
    ("signature", "repeats"),
    ("signature", "patience"),
    ("progress", "budget"),
)
"""Sections and names. The search relies on a larger value being more lenient."""

FACTORS = (0.5, 0.75, 1, 1.5, 2, 4, 8)
_UNCHANGED = FACTORS.index(1)

Point = tuple[int, ...]
"""For each threshold, how many steps along `FACTORS` it is from where it began."""

_STEPS = range(-_UNCHANGED, len(FACTORS) - _UNCHANGED)
START: Point = (0,) * len(TUNABLE)
TIGHTEST: Point = (_STEPS[0],) * len(TUNABLE)
LOOSEST: Point = (_STEPS[-1],) * len(TUNABLE)

_STREAM = [at for at, (section, _) in enumerate(TUNABLE) if section == "stream"]
_OTHERS = [at for at in range(len(TUNABLE)) if at not in _STREAM]
# Groups move together too, since a second threshold often makes the stop that the first no longer does.
MOVES = [*([at] for at in range(len(TUNABLE))), _STREAM, _OTHERS]


def along(point: Point, move: list[int]) -> Iterator[Point]:
    """The points that give the thresholds in `move` another value, the least changed first."""
    for step in sorted(_STEPS, key=abs):
        yield tuple(step if at in move else was for at, was in enumerate(point))


def stream_part(point: Point) -> Point:
    """Keep only the stream thresholds' steps, since no others affect a single reply."""
    return tuple(step if at in _STREAM else 0 for at, step in enumerate(point))


def policy_at(start: Policy, point: Point) -> Policy:
    """A threshold that would leave its valid range stops at the last step inside it."""
    policy = start
    for (name, setting), steps in zip(TUNABLE, point, strict=True):
        section = getattr(policy, name)
        value = getattr(section, setting)
        for step in range(steps, 0, -1 if steps > 0 else 1):
            scaled = value * FACTORS[_UNCHANGED + step]
            rounded = round(scaled, 6) if isinstance(value, float) else round(scaled)
            try:
                moved = replace(section, **{setting: rounded})
                moved.__post_init__()  # older msgspec's replace() does not validate
            except ConfigError:
                continue
            policy = replace(policy, **{name: moved})
            break
    return policy


def changes(start: Policy, end: Policy) -> dict[str, tuple[float, float]]:
    """The old and the new value of each threshold that differs, by its dotted name."""
    pairs = {
        f"{section}.{name}": (getattr(getattr(start, section), name), getattr(getattr(end, section), name))
        for section, name in TUNABLE
    }
    return {name: (old, new) for name, (old, new) in pairs.items() if old != new}
