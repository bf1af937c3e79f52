"""The search for thresholds that catch most within a false-stop rate."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cache, partial
from operator import ge, le

from msgspec import Struct

from supervisor._scan import calibration_space as space
from supervisor._scan.calibration_space import START, Point
from supervisor._scan.recording import Recording
from supervisor._scan.replay import replay
from supervisor._scan.scoring import Outcome, Truth, judge
from supervisor.policy import Policy

Labelled = tuple[Recording, Truth]
Stage = Callable[[str, int], AbstractContextManager[Callable[[int], object]]]
"""Takes the name and the size of a stage of the work, and gives a function that advances it."""

_SWEEPS = 3


class Calibration(Struct, frozen=True):
    """`before` and `after` have an outcome for each recording, from a replay under that very policy."""

    policy: Policy
    before: list[Outcome]
    after: list[Outcome]
    reached: bool
    crashes: list[str]


def calibrate(sample: Sequence[Labelled], start: Policy, rate: float, stage: Stage) -> Calibration:
    """A local search. Unless it measures a gain, the policy that it gives is `start`."""
    search = _Search(sample, start, rate)
    before = search.measure(START, stage, "Scoring")
    for sweep in range(_SWEEPS):
        began = search.point
        with stage(f"Searching, sweep {sweep + 1} of at most {_SWEEPS}", len(space.MOVES)) as advance:
            for move in space.MOVES:
                for point in space.along(search.point, move):
                    search.consider(point)
                advance(1)
        if search.point == began:
            break
    after = search.measure(search.point, stage, "Confirming")
    policy = search.policy_at(search.point)
    costs = [search.cost(*search.errors([o.wrong for o in each]), START) for each in (before, after)]
    if costs[1] >= costs[0]:
        policy, after = start, before
    return Calibration(policy, before, after, min(costs)[0] == 0, list(search.crashes))


class _Search:
    """Replays are slow, so most verdicts are inferred.

    What a policy stops, a stricter one stops too, and what it passes, a more lenient one passes. That is
    nearly always so, which is enough to guide the search; the figures come from `measure`, which infers none.
    """

    def __init__(self, sample: Sequence[Labelled], start: Policy, rate: float) -> None:
        self._sample = sample
        self._allowed = int(rate * sum(not truth.looped for _, truth in sample) + 1e-9)
        self._seen: list[dict[Point, Outcome]] = [{} for _ in sample]
        self._wrong: list[bool] = []
        self.policy_at = cache(partial(space.policy_at, start))
        self.point = START
        self.crashes: dict[str, None] = {}

    def errors(self, wrong: Sequence[bool | None]) -> tuple[int, int]:
        """Count the missed loops and the false stops."""
        looped = [truth.looped for (_, truth), bad in zip(self._sample, wrong, strict=True) if bad]
        return sum(looped), len(looped) - sum(looped)

    def cost(self, misses: int, false_stops: int, point: Point) -> tuple[int, ...]:
        """Lower is better. The last part makes a threshold earn each step away from where it began."""
        return max(0, false_stops - self._allowed), misses, false_stops, sum(map(abs, point))

    def measure(self, point: Point, stage: Stage, name: str) -> list[Outcome]:
        outcomes = []
        with stage(name, len(self._sample)) as advance:
            for at in range(len(self._sample)):
                outcomes.append(self._replay(at, point))
                advance(1)
        self._wrong = [outcome.wrong for outcome in outcomes]
        return outcomes

    def consider(self, point: Point) -> None:
        """Move to `point` if it is better. Replays end as soon as it cannot be."""
        to_beat = self.cost(*self.errors(self._wrong), self.point)
        wrong = [self._infer(at, point) for at in range(len(self._sample))]
        misses, false_stops = self.errors(wrong)
        # The present errors go first: a point that mends none of them is seldom worth more replays.
        unknown = (at for at, bad in enumerate(wrong) if bad is None)
        for at in sorted(unknown, key=lambda at: -self._wrong[at]):
            if self.cost(misses, false_stops, point) >= to_beat:
                return
            wrong[at] = self._settle(at, point)
            if wrong[at]:
                looped = self._sample[at][1].looped
                misses, false_stops = misses + looped, false_stops + (not looped)
        if self.cost(misses, false_stops, point) < to_beat:
            self.point, self._wrong = point, list(map(bool, wrong))

    def _settle(self, at: int, point: Point) -> bool:
        """Most recordings get one verdict everywhere, which a replay at the far extreme shows for good."""
        self._replay(at, space.LOOSEST if self._seen[at][START].stopped else space.TIGHTEST)
        inferred = self._infer(at, point)
        return (self._replay(at, point)).wrong if inferred is None else inferred

    def _infer(self, at: int, point: Point) -> bool | None:
        """Whether the verdict at `point` is wrong, if earlier replays tell."""
        if outcome := self._seen[at].get(point):
            return outcome.wrong
        part = space.stream_part if self._sample[at][1].one_reply else tuple
        for tried, outcome in self._seen[at].items():
            if all(map(le if outcome.stopped else ge, part(point), part(tried))):
                return outcome.wrong
        return None

    def _replay(self, at: int, point: Point) -> Outcome:
        if point not in self._seen[at]:
            recording, truth = self._sample[at]
            replayed = replay(recording, self.policy_at(point))
            self.crashes |= dict.fromkeys(f"{recording.place}: {crash}" for crash in replayed.crashes)
            self._seen[at][point] = judge(truth, replayed.findings)
        return self._seen[at][point]
