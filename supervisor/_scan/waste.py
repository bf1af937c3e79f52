"""What a conversation spent inside its loops. The terminal and the HTML report both show these figures.

A loop of steps runs from the first turn that brought nothing new until the next progress or a person's
word. A loop inside a reply runs from its onset to the end of that text. Nothing is counted twice.
"""

from collections.abc import Iterator
from itertools import pairwise

from msgspec import Struct

from supervisor._scan.recording import Recording
from supervisor._scan.replay import Found, Replayed
from supervisor._views.transcript import channel_text
from supervisor._wire.prefill import CHARS_PER_TOKEN
from supervisor.messages import Message, Usage

_LONGEST_GAP = 3600
"""A longer silence is taken for a person's absence, or a machine's sleep."""


class Waste(Struct, frozen=True):
    """`chars` were written by the model. Where a log has no usage, only those are counted as tokens."""

    turns: int = 0
    chars: int = 0
    usage: Usage = Usage()
    seconds: float = 0.0

    @property
    def tokens(self) -> int:
        return self.usage.input_tokens + self.usage.output_tokens

    def __add__(self, other: "Waste") -> "Waste":
        return Waste(
            self.turns + other.turns,
            self.chars + other.chars,
            self.usage + other.usage,
            self.seconds + other.seconds,
        )


class Loop(Struct, frozen=True):
    """`found` is its first stop. `turns` is empty if it was inside one reply."""

    found: Found
    turns: range
    waste: Waste


def loops_of(recording: Recording, replayed: Replayed) -> list[Loop]:
    """Return the loops in order."""
    places = [at for at, message in enumerate(recording.messages) if message.role == "assistant"]
    stops = [found for found in replayed.findings if found.action != "steer"]
    loops: list[Loop] = []
    counted, stopped, last_end = set[int](), {found.turn for found in stops}, 0
    for found in stops:
        if found.turn in counted or _is_in_a_reply(found) or replayed.dropped_for(found):
            continue
        start, end = max(found.since, replayed.first_turn, last_end), _end(found, replayed)
        if end > found.turn and end - 1 not in stopped and not recording.messages[places[end - 1]].tool_calls:
            end -= 1  # The answer that closes a loop is no part of it.
        if start >= end and loops:
            continue  # This turn brought the progress that ended the last loop.
        turns, last_end = range(start, end), end
        loops.append(Loop(found, turns, sum((_turn(recording, places[turn]) for turn in turns), Waste())))
        counted.update(turns)
    for found in stops:
        if dropped := replayed.dropped_for(found):
            chars = sum(attempt.start + len(attempt.attempt) for attempt in dropped)
            loops.append(
                Loop(found, range(0), Waste(1, chars, replayed.halts[found].usage or _estimate(chars)))
            )
        elif _is_in_a_reply(found) and found.turn not in counted:
            loops.append(Loop(found, range(0), _rest_of_reply(recording, places[found.turn], found)))
    return sorted(loops, key=lambda loop: loop.found.turn)


def total(loops: list[Loop]) -> Waste:
    return sum((loop.waste for loop in loops), Waste())


def _is_in_a_reply(found: Found) -> bool:
    return found.monitor == "stream" or found.channel is not None


def _end(found: Found, replayed: Replayed) -> int:
    """The first turn after a loop."""
    end = min(found.turn, len(replayed.endings))
    while end < len(replayed.endings) and replayed.endings[end] != "progress":
        end += 1
        if replayed.endings[end - 1] == "person":
            break
    return end


def _turn(recording: Recording, place: int) -> Waste:
    """Its time runs from the message before the reply to the reply's last result."""
    messages, end = recording.messages, place
    while end + 1 < len(messages) and messages[end + 1].role == "tool":
        end += 1
    chars = sum(map(len, _texts(messages[place])))
    seconds = _seconds(recording, place, end)
    return Waste(1, chars, recording.usage.get(place) or _estimate(chars), seconds)


def _rest_of_reply(recording: Recording, place: int, found: Found) -> Waste:
    reply = recording.messages[place]
    chars = max(len(channel_text(reply, found.channel, found.offset)) - (found.onset or 0), 0)
    share = chars / max(sum(map(len, _texts(reply))), 1)
    seconds = share * _seconds(recording, place, place)
    usage = recording.usage.get(place)
    return Waste(
        0, chars, Usage(0, round(share * usage.output_tokens)) if usage else _estimate(chars), seconds
    )


def _seconds(recording: Recording, first: int, last: int) -> float:
    """The time that those messages took to come."""
    gaps = (after - before for before, after in pairwise(recording.times[max(first - 1, 0) : last + 1]))
    return sum(gap for gap in gaps if gap <= _LONGEST_GAP)


def _texts(reply: Message) -> Iterator[str]:
    yield from (reply.text, reply.reasoning)
    yield from (call.arguments for call in reply.tool_calls)


def _estimate(chars: int) -> Usage:
    """Any text at all takes at least one token."""
    return Usage(0, max(round(chars / CHARS_PER_TOKEN), min(chars, 1)), estimated=True)
