"""The stream monitor of one attempt: a detector for each channel, and the text that it may release."""

import math
from collections.abc import Callable, Mapping, Sequence

from supervisor._guard.health import Health
from supervisor._guard.holdback import Holdback, RepeatWatch
from supervisor._wire.types import Delta
from supervisor.detect._stream._detector import StreamDetector
from supervisor.detect._stream._judge import LARGE_BLOCK
from supervisor.detect._tracking import ReplyTracker
from supervisor.detect._types import Finding
from supervisor.messages import Channel, Item, Message, Reasoning, Text
from supervisor.policy import Policy

MAX_CALLS = 512
"""In one reply. Each call's arguments are judged alone, so an endless run of calls needs its own bound."""


def is_too_short(reply: Message, policy: Policy) -> bool:
    """Whether the stream monitor can find nothing in a reply, since no channel fills its first block."""
    sizes = [len(reply.text), len(reply.reasoning)]
    for call in reply.tool_calls:
        sizes.append(len(call.arguments))
    return max(sizes) < LARGE_BLOCK and len(sizes) <= MAX_CALLS and sum(sizes) <= policy.max_reply_chars


class _Lane:
    """One channel of an attempt."""

    __slots__ = ("channel", "chars", "detector", "holdback", "index", "pieces", "tracker")

    def __init__(self, channel: Channel, index: int, policy: Policy) -> None:
        self.channel = channel
        self.index = index
        self.pieces: list[str] = []
        self.chars = 0
        self.detector: StreamDetector | None = None
        self.tracker: ReplyTracker | None = None
        self.holdback = Holdback(policy.hold_chars, policy.hold_seconds)


class StreamMonitor:
    """Judges each chunk, and passes to `release` what a consumer may see."""

    def __init__(
        self,
        policy: Policy,
        health: Health,
        release: Callable[[Item], None] | None,
        *,
        prompt: str,
        replies: Sequence[str],
        loopy_value: float,
    ) -> None:
        self._policy = policy
        self._health = health
        self._release = release
        self._prompt = prompt
        self._replies = replies
        self._loopy_value = loopy_value
        self._lanes: dict[tuple[Channel, int], _Lane] = {}
        self._current: _Lane | None = None
        self.chars = 0
        self._judging = True
        self._repeats: RepeatWatch | None = None
        self._skipped: dict[Channel, int] = {}
        """How much of each channel is still to come that the consumer has from an earlier attempt."""
        self._releasing = release is not None and not policy.buffered

    def feed(self, delta: Delta, now: float) -> Finding | None:
        """Take a chunk. The chunk that brings a stop is never released, unless only observing."""
        lane, text, policy = self._current, delta.text, self._policy
        if lane is None or lane.channel != delta.channel or lane.index != delta.index:
            lane = self._move_to(delta.channel, delta.index)
        lane.pieces.append(text)
        lane.chars += (size := len(text))
        self.chars += size

        finding, novel = self._judge(lane, text) if self._judging else (None, lane.chars)
        if policy.observe_only:
            novel = lane.chars
        elif self._repeats and lane.channel == "text":
            novel = min(novel, self._repeats.feed(text))
        if finding and finding.severity != "hint":
            self._judging = False
            self._releasing = self._releasing and policy.observe_only
        if self._releasing and lane.channel != "arguments":
            self._send(lane.channel, lane.holdback.push(text, novel, now))
        return finding

    def room(self, delta: Delta) -> int:
        """Return how many characters, from the start of this chunk on, will pass however they are cut."""
        lane = self._lanes.get((delta.channel, delta.index))
        if not (self._judging and lane and lane.detector) or lane.tracker or self._repeats:
            return 0
        return max(min(lane.detector._room(), self._policy.max_reply_chars - self.chars), 0)

    def hold_early(self) -> None:
        """Hold text from its first few words that repeat. Call this before the first chunk."""
        self._repeats = RepeatWatch() if self._releasing else None

    def skip(self, shown: Mapping[Channel, int]) -> None:
        """Judge, but do not release, this much of the start of each channel."""
        self._skipped = {channel: chars for channel, chars in shown.items() if chars}

    def stop(self) -> None:
        """Judge and release nothing more."""
        self._judging = self._releasing = False

    @property
    def deadline(self) -> float:
        """When `flush` is due."""
        return self._current.holdback.deadline if self._current and self._releasing else math.inf

    def flush(self) -> None:
        if self._current and self._releasing:
            self._send(self._current.channel, self._current.holdback.flush())

    def release_rest(self) -> None:
        """Release all that is still held, once the turn has passed."""
        for (channel, _), lane in self._lanes.items():
            if channel != "arguments":
                self._send(channel, "".join(lane.pieces)[lane.holdback.released :])
                lane.holdback.released = lane.chars

    def length(self, channel: Channel, index: int = 0) -> int:
        lane = self._lanes.get((channel, index))
        return lane.chars if lane else 0

    @property
    def has_arguments(self) -> bool:
        return bool(self._lanes) and any(channel == "arguments" for channel, _ in self._lanes)

    def released(self, channel: Channel) -> int:
        lane = self._lanes.get((channel, 0))
        return (lane.holdback.released if lane else 0) + self._skipped.get(channel, 0)

    def text(self, channel: Channel) -> str:
        lane = self._lanes.get((channel, 0))
        return "".join(lane.pieces) if lane else ""

    def unreleased(self) -> str:
        return "".join("".join(lane.pieces)[lane.holdback.released :] for lane in self._lanes.values())

    def at_fault(self, channel: Channel | None) -> tuple[Channel, str]:
        """Return the longest text on that channel. With no channel, prefer the visible text."""
        wanted = [lane for lane in self._lanes.values() if lane.channel == (channel or "text")]
        lane = max(wanted or self._lanes.values(), key=lambda each: each.chars, default=None)
        return (lane.channel, "".join(lane.pieces)) if lane else ("text", "")

    def tail(self, chars: int) -> str:
        """The end of the channel that was written last."""
        return "".join(self._current.pieces[-chars:])[-chars:] if self._current else ""

    def _move_to(self, channel: Channel, index: int) -> _Lane:
        self.flush()  # The model moved on by itself, and text must keep its order.
        lane = self._lanes.get((channel, index)) or _Lane(channel, index, self._policy)
        self._current = self._lanes[channel, index] = lane
        return lane

    def _judge(self, lane: _Lane, text: str) -> tuple[Finding | None, int]:
        if self.chars > self._policy.max_reply_chars or len(self._lanes) > MAX_CALLS:
            seen = "the reply grew past its size limit"
            return Finding("runaway", seen, monitor="stream", channel=lane.channel, offset=lane.chars), 0
        while "stream" not in self._health.bypassed:
            try:
                if lane.detector is None:
                    text = "".join(lane.pieces)
                    lane.detector = StreamDetector(
                        self._policy, prompt=self._prompt, channel=lane.channel, loopy_value=self._loopy_value
                    )
                    if lane.channel == "text" and self._replies and self._releasing:
                        lane.tracker = ReplyTracker(self._replies, self._policy)
                finding = lane.detector.feed(text)
                tracking = lane.tracker is not None and lane.tracker.feed(text)
                return finding, 0 if tracking else lane.detector.novel
            except Exception as error:
                lane.detector = None
                self._health.crashed("stream", error)
        return None, 0 if self._health.fatal else lane.chars

    def _send(self, channel: Channel, text: str) -> None:
        if self._skipped and (skipped := self._skipped.get(channel)):
            self._skipped[channel], text = max(skipped - len(text), 0), text[skipped:]
        if text and self._release:
            self._release(Text(text) if channel == "text" else Reasoning(text))
