"""A scan's totals, and a conversation's loops, in words. The text is not yet safe for a terminal."""

from collections import Counter
from datetime import datetime

from supervisor._scan.recording import Recording
from supervisor._scan.replay import EPOCH_FROM, Replayed
from supervisor._scan.waste import Loop, Waste, total
from supervisor._views.wording import count
from supervisor._wire.prefill import CHARS_PER_TOKEN


class Summary:
    def __init__(self) -> None:
        self.statuses = Counter[str]()
        self.problems = 0
        self._waste = Waste()
        self._estimated = self._untimed = 0

    def add(self, recording: Recording, replayed: Replayed, loops: list[Loop]) -> None:
        self.statuses[replayed.status] += 1
        if loops:
            self._waste += (waste := total(loops))
            self._estimated += waste.usage.estimated
            self._untimed += not any(recording.times)

    def lines(self) -> list[str]:
        stuck, steered, usage = self.statuses["stopped"], self.statuses["steered"], self._waste.usage
        opening = f"{count(self.statuses.total(), 'conversation')} read: {stuck:,} got stuck"
        lines = [f"{opening}, and {steered:,} more would have had a hint." if steered else f"{opening}."]
        if stuck:
            lines.append(f"After the loops began, they spent {amount(self._waste)}.")
        if usage.input_tokens:
            cached = f" ({usage.cached_tokens:,} from a cache)" if usage.cached_tokens else ""
            read = f"{usage.input_tokens:,} were read{cached}"
            lines.append(f"Of those tokens, {read} and {usage.output_tokens:,} written.")
        if self._estimated:
            lines.append(
                f"Usage is missing from {count(self._estimated, 'stuck conversation')}, and is estimated "
                f"from the text, at {CHARS_PER_TOKEN} characters a token."
            )
        if self._untimed and self._waste.seconds:
            lines.append(f"The time leaves out {count(self._untimed, 'conversation')} with no timestamps.")
        if self.problems:
            lines.append(f"{count(self.problems, 'input')} could not be read.")
        return lines


def amount(waste: Waste) -> str:
    tokens = count(waste.tokens, "token")
    parts = [
        count(waste.turns, "turn") if waste.turns else "",
        f"about {tokens} ({count(waste.chars, 'character')})" if _is_all_estimated(waste) else "",
        f"{'about ' * waste.usage.estimated}{tokens}" if not _is_all_estimated(waste) else "",
        _length(waste.seconds) if waste.seconds >= 1 else "",
    ]
    *first, last = filter(None, parts)
    return f"{', '.join(first)} and {last}" if first else last


def extent(loop: Loop) -> str:
    found, turns = loop.found, loop.turns
    if found.onset is not None:
        return f"turn {found.turn}, from character {found.onset:,} of the {found.channel}"
    if len(turns) > 1:
        return f"turns {turns[0]} to {turns[-1]}"
    return f"turn {turns[0] if turns else found.turn}"


def task_of(recording: Recording) -> str:
    """The first prompt. A child's may follow a copy of its parent's history, and be marked as no person's."""
    start = recording.copied if recording.parent else 0
    prompts = [(at, m.text) for at, m in enumerate(recording.messages) if m.role == "user" and at >= start]
    own = (text for at, text in prompts if at not in recording.automatic and at not in recording.supervised)
    return next(filter(str.strip, own), prompts[0][1] if prompts else "")


def prompt_before(recording: Recording, turn: int) -> str:
    """The last thing that a person wrote before a turn."""
    others, prompt = recording.automatic | recording.supervised, ""
    for at, message in enumerate(recording.messages):
        turn -= message.role == "assistant"
        if turn < 0:
            break
        if message.role == "user" and at not in others and message.text.strip():
            prompt = message.text
    return prompt


def date_of(recording: Recording, turn: int) -> str | None:
    """The local date and time of a turn, if the log has timestamps."""
    times = [
        time
        for time, each in zip(recording.times, recording.messages, strict=True)
        if each.role == "assistant"
    ]
    time = times[turn] if turn < len(times) else max(recording.times, default=0.0)
    return f"{datetime.fromtimestamp(time):%Y-%m-%d %H:%M}" if EPOCH_FROM < time < 10 * EPOCH_FROM else None


def _is_all_estimated(waste: Waste) -> bool:
    return waste.usage.estimated and not waste.usage.input_tokens


def _length(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60:,} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"
