"""How much of a reply that looped is kept, to be continued."""

from msgspec import Struct

from supervisor._guard.stream_monitor import StreamMonitor
from supervisor._turn import boundaries
from supervisor._turn.copies import copy_start
from supervisor.detect._types import Finding
from supervisor.messages import Channel

_STILL_HELD = 120
"""A loop counts as held back while no more than this of it, about a sentence, has been shown."""
_HELD_COPIES = 3
_OPENING_CHARS = 48


class Kept(Struct, frozen=True):
    """What a continued reply starts with. Its reasoning is over, so the model goes on with the answer."""

    channel: Channel
    """The one that looped."""
    reasoning: str
    text: str
    prefill: str
    """The text that the model goes on from. That is `text`, less any copy of its last sentence."""
    loop_shown: bool
    """The consumer has seen the loop, and is owed a marker."""
    opening: str
    """How the reply began. A continuation that begins so too has started over. Empty if the loop had that."""

    @property
    def chars(self) -> int:
        """How much is kept of the channel that looped."""
        return len(self.text if self.channel == "text" else self.reasoning)


def keep(monitor: StreamMonitor, finding: Finding, shown: int, *, can_retract: bool) -> Kept | None:
    """Return the part before the loop, or None if the reply has to start over.

    `shown` is how much of the looping channel the consumer has. One that cannot retract text, and has only
    the start of the loop, keeps that sentence too: the reply then needs no marker.
    """
    channel, onset, structured = finding.channel, finding.onset, finding.structured
    reasoning, text = monitor.text("reasoning"), monitor.text("text")
    if channel is None or onset is None or monitor.has_arguments or (channel != "text" and text):
        return None
    looped = monitor.text(channel)
    onset = boundaries.drift_start(looped, onset)
    end = boundaries.last_before(looped, onset, structured=structured)
    if not looped[:end].strip():
        return None
    loop_shown = shown > onset + _STILL_HELD
    if channel == "reasoning":
        return Kept(channel, reasoning[:end], "", "", loop_shown, "")

    prefill_end = end
    if shown > end and not (can_retract or loop_shown):
        if seam := _seam(text, end, shown, structured=structured):
            end, prefill_end = seam
        else:
            loop_shown = True
    opening = text.lstrip()[:_OPENING_CHARS]
    is_unique = len(opening) == _OPENING_CHARS and text.count(opening) == 1
    return Kept(channel, reasoning, text[:end], text[:prefill_end], loop_shown, opening if is_unique else "")


def keep_for_good(monitor: StreamMonitor, finding: Finding, beyond_recall: int) -> Kept:
    """Return all that came before the loop's second copy, for a reply that ends there.

    `beyond_recall` is how much of the text the consumer has, and cannot take back.
    """
    reasoning, text = monitor.text("reasoning"), monitor.text("text")
    channel = finding.channel or ("text" if text else "reasoning")
    looped = monitor.text(channel)
    onset = copy_start(looped) if finding.onset is None else finding.onset
    end = boundaries.end_near(looped, onset, structured=finding.structured)
    if channel == "text":
        text = text[: max(end, beyond_recall)]
    else:
        reasoning = reasoning[:end]
    return Kept(channel, reasoning, text, prefill="", loop_shown=False, opening="")


def _seam(text: str, kept: int, shown: int, *, structured: bool) -> tuple[int, int] | None:
    """Return where the sentence that the consumer is in ends, and where its earliest copy past `kept` does.

    Return None if that sentence has no end, or the consumer has it so often that it has seen the loop.
    """
    if (piece := boundaries.piece_at(text, shown, structured=structured)) is None:
        return None
    start, end = piece
    last = text[start:end].strip(" ")
    if text.count(last, kept, end) > _HELD_COPIES:
        return None
    return end, text.find(last, min(max(kept - len(last), 0), start)) + len(last)
