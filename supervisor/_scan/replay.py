"""A recording, played through the Guard in observe-only mode."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from supervisor._guard import direct
from supervisor._guard.core import GuardCore
from supervisor._guard.history import News
from supervisor._guard.intervention import Intervention
from supervisor._guard.ladder import Source
from supervisor._scan.recording import Recording
from supervisor._views.transcript import channel_text
from supervisor._wire.types import Done
from supervisor.events import Action, Event, Loopy
from supervisor.messages import Channel, Message
from supervisor.policy import Policy
from supervisor.policy._policy import for_model

CHARS_PER_TOKEN = 4


class Found(Struct, frozen=True):
    """What the supervisor would have done at `turn`. Nothing new had come of the turns from `since` on."""

    turn: int
    monitor: str
    kind: str
    action: Action
    offset: int | None
    onset: int | None
    channel: Channel | None
    since: int
    evidence: str


class Replayed(Struct, frozen=True):
    findings: list[Found]
    crashes: list[str]
    """Monitors that failed on this recording, so that its findings may be incomplete."""
    loopy: list[Loopy]
    """For each turn."""

    @property
    def first_stop(self) -> Found | None:
        return next((found for found in self.findings if found.action != "steer"), None)

    @property
    def status(self) -> str:
        return "stopped" if self.first_stop else "steered" if self.findings else "clean"


def replay(recording: Recording, policy: Policy) -> Replayed:
    """A recording cannot obey a note, so findings after the first are hypothetical."""
    replayed = Replayed([], [], [])

    def report_crash(_: type[Event], **fields: Any) -> None:
        replayed.crashes.append(f"the {fields['monitor']} monitor failed: {fields['detail']}")

    guard = GuardCore(replace(for_model(policy, recording.model), observe_only=True), report_crash)
    history: list[Message] = []
    rejected = False  # Then the checklist, and not a monitor, judges an answer that is given again.
    for at, reply in enumerate(recording.messages):
        if reply.role != "assistant":
            continue
        places = range(len(history), at)
        news = News(recording.messages[len(history) : at], history[-1].tool_calls if history else ())
        # What a supervisor wrote is shown as the monitors saw it live: as no person's word, and no result.
        supervised = [recording.messages[n] for n in places if n in recording.supervised]
        rejected = rejected or any(each.role == "user" for each in supervised)
        from_a_person = any(each.role == "user" and each not in supervised for each in news.messages)
        source: Source = "person" if from_a_person else "background"
        blocked = {each.tool_call_id for each in supervised}
        made = direct.observe_news(guard, news, source, recording.times[max(at - 1, 0)], blocked)

        history += news.messages
        done = Done(reply, recording.finishes.get(at, "stop"))
        made += direct.review_reply(guard, done, history, recording.times[at], may_repeat=rejected)
        history.append(reply)
        replayed.findings.extend(map(_found, made))
        replayed.loopy.append(guard.state.loopy)
    return replayed


def _found(intervention: Intervention) -> Found:
    finding = intervention.finding
    in_stream = finding.monitor == "stream"
    return Found(
        turn=intervention.turn,
        monitor=finding.monitor,
        kind=finding.kind,
        action=intervention.decided,
        offset=finding.offset if in_stream else None,
        onset=finding.onset if in_stream else None,
        channel=finding.channel,
        since=intervention.since,
        evidence=finding.evidence,
    )


def waste_after(found: Found, replies: Sequence[Message]) -> tuple[int, int]:
    """Count the wasted turns and characters: the rest of a looping stream, or else all later turns."""
    if found.offset is not None:
        return 0, max(0, len(channel_text(replies[found.turn], found.channel, found.offset)) - found.offset)
    later = replies[found.turn + 1 :]
    arguments = sum(len(call.arguments) for reply in later for call in reply.tool_calls)
    return len(later), arguments + sum(len(reply.text + reply.reasoning) for reply in later)
