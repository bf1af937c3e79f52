"""A recording, played through the supervised turn in observe-only mode."""

import math
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager
from typing import Any

import anyio
from msgspec import Struct
from msgspec.structs import replace

from supervisor._events.reporter import Reporter, event_feed
from supervisor._scan.recording import Recording
from supervisor._turn.mirror import Mirror
from supervisor._turn.routing import Endpoint
from supervisor._turn.session import Session
from supervisor._turn.settings import Settings
from supervisor._turn.turn import SupervisedTurn
from supervisor.detect._types import Observation, Results
from supervisor.events import Action, Event, LoopDetected, Loopy, MonitorFailed, TurnCommitted
from supervisor.messages import Channel, Message, Usage
from supervisor.policy import Policy
from supervisor.providers import Chunk, Done, Provider, Request
from supervisor.stop import Time, Tokens, Turns

_UNBOUNDED = Turns(math.inf) | Tokens(math.inf) | Time(math.inf)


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


class _Recorded(Provider):
    def __init__(self, model: str | None) -> None:
        super().__init__()
        self.model = model
        self.reply = Done(Message("assistant"))

    @asynccontextmanager
    async def stream(self, request: Request) -> AsyncIterator[AsyncIterator[Chunk]]:
        async def whole() -> AsyncGenerator[Chunk, None]:
            yield self.reply

        async with aclosing(whole()) as chunks:
            yield chunks


class _Collector(Reporter):
    def __init__(self) -> None:
        super().__init__("scan", "scan", event_feed(0), log_content=False)
        self.session = Session(self)
        self.replayed = Replayed([], [], [])

    def emit(self, kind: type[Event], /, **fields: Any) -> None:
        if kind is MonitorFailed:
            self.replayed.crashes.append(f"the {fields['monitor']} monitor failed: {fields['detail']}")
        elif kind is TurnCommitted:
            self.replayed.loopy.append(fields["loopy"])
        elif kind is LoopDetected:
            if fields["monitor"] != "stream":
                fields["offset"] = fields["onset"] = None
            self.replayed.findings.append(Found(*(fields[name] for name in Found.__struct_fields__)))


class _Follower(Mirror):
    """Shows the monitors what a supervisor wrote as they saw it live: as no person's word, and no result."""

    supervised: Sequence[Message] = ()

    def _evidence(self, messages: Sequence[Message], background: bool) -> list[Observation]:
        from_a_person = any(m.role == "user" and m not in self.supervised for m in messages)
        blocked = {message.tool_call_id for message in self.supervised}
        return [
            replace(seen, results=tuple(replace(r, blocked=r.call.id in blocked) for r in seen.results))
            if blocked and isinstance(seen, Results)
            else seen
            for seen in super()._evidence(messages, not from_a_person)
        ]


async def replay(recording: Recording, policy: Policy) -> Replayed:
    """A recording cannot obey a note, so findings after the first are hypothetical."""
    collector, provider = _Collector(), _Recorded(recording.model)
    session, now = collector.session, 0.0
    session.clock = lambda: now
    settings = Settings.resolve((Endpoint("", provider, ()),), policy, stop=_UNBOUNDED)
    observing = replace(settings.policy, observe_only=True, buffered=True)
    mirror = _Follower(session)
    async with anyio.create_task_group() as tasks:
        session.open(tasks, replace(settings, policy=observing))
        try:
            inputs: list[Message] = []
            rejected = False  # Then the checklist, not a monitor, judges an answer that is given again.
            for at, (message, time) in enumerate(zip(recording.messages, recording.times, strict=True)):
                if message.role != "assistant":
                    inputs.append(message)
                    now = time
                    continue
                since = range(at - len(inputs), at)
                mirror.supervised = [recording.messages[n] for n in since if n in recording.supervised]
                rejected = rejected or any(each.role == "user" for each in mirror.supervised)
                await mirror.extend(inputs)
                provider.reply = Done(message, recording.finishes.get(at, "stop"), Usage())
                inputs, now = [], time
                turn = SupervisedTurn(session, (), lambda _: None, may_repeat=rejected)
                mirror.committed((await turn.run()).message)
        finally:
            session.close()
    return collector.replayed
