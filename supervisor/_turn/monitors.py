"""The turn, signature and progress actors, and the user's own detectors."""

import functools
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing

import anyio
import anyio.lowlevel
from anyio.abc import TaskGroup
from msgspec.structs import replace

from supervisor._turn.channel import Channel
from supervisor._turn.health import Health
from supervisor.detect import ProgressDetector, SignatureDetector, TurnDetector
from supervisor.detect._types import Draft, Finding, Looped, Observation, Reading, StepDetector
from supervisor.policy import Policy
from supervisor.tools._running import run_within

Detector = Callable[[Draft], Finding | Awaitable[Finding | None] | None]

EVIDENCE = 512
"""How many observations a restarted monitor is given back."""
_INBOX = 8


class _Letter:
    """A draft to check or evidence to take in, and the place for each actor's answer."""

    __slots__ = ("answered", "body", "readers", "readings")

    def __init__(self, body: Draft | tuple[Observation | Looped, ...], readers: int) -> None:
        self.body = body
        self.readers = readers
        self.readings: dict[str, list[Reading]] = {}
        self.answered = anyio.Event()

    def pass_on(self) -> None:
        self.readers -= 1
        if not self.readers:
            self.answered.set()


class _Actor:
    """Owns one detector and the evidence that it has taken in."""

    def __init__(self, name: str, build: Callable[[Policy], StepDetector]) -> None:
        self.name = name
        self._build = build
        self.evidence: deque[Observation | Looped] = deque(maxlen=EVIDENCE)
        self.detector: StepDetector | None = None

    async def serve(self, inbox: Channel[_Letter], policy: Policy, health: Health) -> None:
        # Shielded, so that a commit is never half observed. The owner ends it by closing the channel.
        with anyio.CancelScope(shield=True), closing(inbox):
            async for letter in inbox:
                while self.name not in health.bypassed:
                    try:
                        letter.readings[self.name] = self._handle(letter.body, policy)
                        break
                    except Exception as error:
                        self.detector = None
                        health.crashed(self.name, error)
                if not isinstance(letter.body, Draft):
                    self.evidence.extend(letter.body)
                letter.pass_on()

    def _handle(self, body: Draft | tuple[Observation | Looped, ...], policy: Policy) -> list[Reading]:
        recalled: list[Reading] = []
        if self.detector is None:
            self.detector = self._build(policy)
            for seen in self.evidence:
                if (replies := self.detector.observe(seen).replies) is not None:
                    recalled = [Reading(replies=replies)]
        if isinstance(body, Draft):
            return [Reading(self.detector.check(body))]
        return recalled + [self.detector.observe(seen) for seen in body]


class _SignatureActor(_Actor):
    """Reads the progress actor's ledger. While that actor has none, it keeps one of its own."""

    def __init__(self, progress: _Actor) -> None:
        super().__init__("signature", self._build_beside)
        self._progress = progress
        self._lender: StepDetector | None = None

    def _handle(self, body: Draft | tuple[Observation | Looped, ...], policy: Policy) -> list[Reading]:
        if self._lender is not self._progress.detector:
            self.detector, self._lender = None, self._progress.detector
        return super()._handle(body, policy)

    def _build_beside(self, policy: Policy) -> StepDetector:
        if isinstance(self._lender, ProgressDetector):
            return SignatureDetector._beside(self._lender, policy)
        return SignatureDetector(policy)


class Monitors:
    """One run's monitors, other than the stream's. Their evidence outlasts `stop`."""

    def __init__(self) -> None:
        progress = _Actor("progress", ProgressDetector)
        self._actors = (_SignatureActor(progress), _Actor("turn", TurnDetector), progress)
        self._inboxes: list[Channel[_Letter]] = []
        self._policy: Policy | None = None

    def start(self, tasks: TaskGroup, policy: Policy, health: Health) -> None:
        for actor in reversed(self._actors):  # The actor that keeps the ledger goes first.
            if policy != self._policy:
                actor.detector = None
            self._inboxes.append(inbox := Channel[_Letter](_INBOX))
            tasks.start_soon(actor.serve, inbox, policy, health, name=f"{actor.name} monitor")
        self._policy = policy

    def restore(self, evidence: Sequence[Observation]) -> None:
        for actor in self._actors:
            actor.evidence.extend(evidence)

    def stop(self) -> None:
        while self._inboxes:
            self._inboxes.pop().close()

    async def check(self, draft: Draft) -> list[Finding]:
        await anyio.lowlevel.checkpoint_if_cancelled()
        return [reading.finding for reading in await self._ask(draft) if reading.finding]

    async def observe(self, *seen: Observation | Looped) -> list[Reading]:
        """Not cancellable. Each monitor's readings are in the order of `seen`."""
        return await self._ask(seen)

    async def _ask(self, body: Draft | tuple[Observation | Looped, ...]) -> list[Reading]:
        if not self._inboxes:
            return []
        letter = _Letter(body, len(self._inboxes))
        with anyio.CancelScope(shield=True):
            for inbox in tuple(self._inboxes):
                if not await inbox.send(letter):
                    letter.pass_on()
            await letter.answered.wait()
        return [
            replace(reading, finding=replace(reading.finding, monitor=actor.name))
            if reading.finding
            else reading
            for actor in self._actors
            for reading in letter.readings.get(actor.name, ())
        ]


async def consult(
    detectors: Sequence[Detector], draft: Draft, seconds: float, health: Health
) -> list[Finding]:
    """Ask the user's detectors. A plain function runs in a thread, so that a hang can be abandoned."""
    findings = []
    names: list[str] = ["stream", "turn", "signature", "progress"]
    for detector in detectors:
        name = getattr(detector, "__name__", type(detector).__name__)
        names.append(name := f"{name}#{len(names) - 3}" if name in names else name)
        while name not in health.bypassed:
            outcome = await run_within(seconds, functools.partial(detector, draft), name)
            if outcome is None:
                health.crashed(name, TimeoutError(f"no answer within detector_seconds ({seconds:g})"))
            elif outcome.error is not None:
                health.crashed(name, outcome.error)
            elif isinstance(found := outcome.value, Finding):
                findings.append(replace(found, monitor=found.monitor or name))
                break
            elif found is None:
                break
            else:
                health.crashed(name, TypeError(f"expected a Finding or None, got {type(found).__name__}"))
    return findings
