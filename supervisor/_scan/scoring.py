"""Findings, judged against labels. Nothing here depends on which detector made them."""

import math
import statistics
from collections.abc import Iterable, Sequence

from msgspec import Struct

from supervisor._scan.recording import BadRecord, Recording
from supervisor._scan.replay import Found

EARLY_TURNS = 3
"""Onsets are rough, so a stop this many turns before one still catches that loop."""
CONFIDENCE = 0.95

_LOOPED = {"loop": True, "stuck": True, "clean": False, "productive": False}


class Truth(Struct, frozen=True):
    """`length` and `onset` count characters if the recording has one reply, and turns if it has more."""

    looped: bool
    one_reply: bool
    length: int
    onset: int | None


class Outcome(Struct, frozen=True):
    """`delay` is from the onset to the stop, where there are both."""

    truth: Truth
    stopped: bool
    flagged: bool
    delay: int | None = None

    @property
    def wrong(self) -> bool:
        return self.stopped != self.truth.looped


class Figures(Struct, frozen=True):
    """Rates are from 0 to 1, and None where there is nothing to measure them on."""

    loops: int
    caught: int
    clean: int
    false_stops: int
    false_flags: int
    false_stop_rate: float | None
    false_stop_bound: float | None
    median_delay_chars: float | None
    median_delay_turns: float | None
    chars_saved_rate: float | None
    turns_saved_rate: float | None


def truth_of(recording: Recording) -> Truth | None:
    """None if the recording has no label. Raises `BadRecord` for a label or an onset that cannot be right."""
    label, onset = recording.label, recording.onset
    name = label.strip().lower() if isinstance(label, str) else None
    if label is None or name in ("", "unlabelled", "unlabeled"):
        return None
    if name is None or name not in _LOOPED:
        raise BadRecord(f"the label {label!r:.40} is not loop, stuck, clean or productive")
    if not (replies := recording.replies):
        raise BadRecord("is labelled, but has no assistant message")
    length, unit = len(replies), "a turn, counted from 0"
    if one_reply := length == 1:
        texts = [replies[0].text, replies[0].reasoning, *(call.arguments for call in replies[0].tool_calls)]
        length, unit = max(1, *map(len, texts)), "a character of the only reply"
    if not _LOOPED[name] or onset is None:
        return Truth(_LOOPED[name], one_reply, length, None)
    if type(onset) not in (int, float) or not 0 <= onset < length or onset % 1:
        raise BadRecord(f"the onset {onset!r:.40} is not {unit}; give a whole number from 0 to {length - 1}")
    return Truth(True, one_reply, length, int(onset))


def judge(truth: Truth, findings: Iterable[Found]) -> Outcome:
    """Any finding is a flag, and any but a `steer` is also a stop."""
    earliest = 0 if truth.one_reply or truth.onset is None else truth.onset - EARLY_TURNS
    relevant = [finding for finding in findings if finding.turn >= earliest]
    stops = [finding for finding in relevant if finding.action != "steer"]
    if not stops or truth.onset is None:
        return Outcome(truth, bool(stops), bool(relevant))
    if truth.one_reply:
        at = min(truth.length if stop.offset is None else stop.offset for stop in stops)
    else:
        at = min(stop.turn for stop in stops)
    return Outcome(truth, True, True, max(0, at - truth.onset))


def tally(outcomes: Sequence[Outcome]) -> Figures:
    loops = [outcome for outcome in outcomes if outcome.truth.looped]
    clean = [outcome for outcome in outcomes if not outcome.truth.looped]
    false_stops = sum(outcome.stopped for outcome in clean)
    replies = [outcome for outcome in loops if outcome.truth.one_reply]
    runs = [outcome for outcome in loops if not outcome.truth.one_reply]
    return Figures(
        loops=len(loops),
        caught=sum(outcome.stopped for outcome in loops),
        clean=len(clean),
        false_stops=false_stops,
        false_flags=sum(outcome.flagged for outcome in clean),
        false_stop_rate=false_stops / len(clean) if clean else None,
        false_stop_bound=upper_bound(false_stops, len(clean)) if clean else None,
        median_delay_chars=_median_delay(replies),
        median_delay_turns=_median_delay(runs),
        chars_saved_rate=_saved(replies, 0),
        turns_saved_rate=_saved(runs, 1),  # the turn that is stopped has been paid for
    )


def _median_delay(loops: list[Outcome]) -> float | None:
    delays = [outcome.delay for outcome in loops if outcome.delay is not None]
    return statistics.median(delays) if delays else None


def _saved(loops: list[Outcome], spent: int) -> float | None:
    wastes = [(o.truth.length - o.truth.onset, o.delay) for o in loops if o.truth.onset is not None]
    saved = sum(max(0, waste - delay - spent) for waste, delay in wastes if delay is not None)
    return saved / sum(waste for waste, _ in wastes) if wastes else None


def upper_bound(events: int, trials: int) -> float:
    """The one-sided Clopper-Pearson bound on a rate, at `CONFIDENCE`."""
    ways = [
        math.lgamma(trials + 1) - math.lgamma(k + 1) - math.lgamma(trials - k + 1) for k in range(events + 1)
    ]
    low, high = 0.0, 1.0
    for _ in range(40):
        rate = (low + high) / 2
        logs = (way + k * math.log(rate) + (trials - k) * math.log1p(-rate) for k, way in enumerate(ways))
        low, high = (rate, high) if sum(map(math.exp, logs)) > 1 - CONFIDENCE else (low, rate)
    return high


def trials_needed(rate: float) -> int:
    """The fewest trials that bring the bound down to `rate`, if no event is seen in them."""
    return math.ceil(math.log(1 - CONFIDENCE) / math.log1p(-rate))
