"""A stored run's stops, as recordings that can be replayed under another policy."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from supervisor._journal.marks import Verdict
from supervisor._journal.records import Quarantined, stored_events
from supervisor._journal.store import Store, StoredRun
from supervisor._scan.journals import RecordedRun
from supervisor._scan.recording import Recording
from supervisor._scan.replay import Found, replay
from supervisor._views.evidence import evidence_of
from supervisor._views.marks import NO_TRANSCRIPT, as_if_run, as_reply, has_transcript
from supervisor._views.timeline import number_of
from supervisor._views.transcript import OF_ONE_REPLY
from supervisor.events import LoopDetected, RunStarted
from supervisor.messages import Message
from supervisor.policy import Policy
from supervisor.policy._policy import for_model

MOST_MESSAGES = 10_000
_MOST_ATTEMPTS = 8
_NOT_IN_REPLIES = ("unearned_completion", "invalid_output", "bounced_message", "echoed_note", *OF_ONE_REPLY)


class Line(Struct, frozen=True):
    """A recording, of which only the turns in `judged` count. A turn is a reply's place among its replies.

    `names` are those of its provider and its model.
    """

    recording: Recording
    judged: frozenset[int]
    names: tuple[str | None, str | None]
    is_cut: bool = False
    """It ends in an attempt that was aborted."""


class Stop(NamedTuple):
    line: Line
    found: Found

    @property
    def place(self) -> tuple[int, int]:
        return self.found.turn, self.found.offset or 0

    @property
    def reply(self) -> Message:
        return self.line.recording.replies[self.found.turn]


class Case(Struct, frozen=True):
    """`preset` is set if the run had another than the policy gives it, as a client or an agent may ask."""

    lines: Sequence[Line]
    preset: str | None = None

    def policy_for(self, line: Line, policy: Policy) -> Policy:
        own = for_model(policy, *line.names)
        return replace(own, preset=self.preset) if self.preset else own

    def stops(self, policy: Policy) -> Iterator[Stop]:
        """Replay the lines one by one, and yield the first stop of each that has one."""
        for line in self.lines:
            findings = replay(line.recording, self.policy_for(line, policy)).findings
            stops = (each for each in findings if each.action != "steer" and each.turn in line.judged)
            if found := next(stops, None):
                yield Stop(line, found)

    def first_stop(self, policy: Policy) -> Stop | None:
        return next(self.stops(policy), None)


class StoppedRun:
    """Makes cases of a stored run. `policy` is the one in force."""

    def __init__(self, store: Store, run: StoredRun, policy: Policy) -> None:
        self._store, self._read = store, RecordedRun(store, run)
        self.stops = [each for each in self._read.found if each.action != "steer"]
        self._marks = {number: verdict for _, number, verdict in store.marks(run.id)}
        self._models = {run.head.provider: run.head.model}
        self._models |= {turn.provider: turn.model for turn in self._read.turns if turn.model}
        started = next(stored_events(store, run.id, ["run_started"]), None)
        self._provider, self._preset = run.head.provider, None
        if isinstance(started, RunStarted):
            self._provider = started.provider
            if started.preset != for_model(policy, *self._names(None)).preset:
                self._preset = started.preset

    @property
    def verdict(self) -> Verdict | None:
        """Right if any of its stops is marked so, and otherwise wrong if any is."""
        given = {self._marks.get(number_of(each)) for each in self.stops}
        return "right" if "right" in given else "wrong" if "wrong" in given else None

    def stop_of(self, number: int) -> LoopDetected | None:
        """Return that intervention if it is a stop, or else the next stop with no progress in between."""
        asked = next((each for each in self._read.found if number_of(each) == number), None)
        if asked and asked.kind in OF_ONE_REPLY:  # A launch by code is refused, though its event is a steer.
            return asked
        later = (each for each in self.stops if asked and each.seq >= asked.seq and each.since <= asked.turn)
        return next(later, None)

    def whole(self) -> Case:
        return self._case(self.stops, range(len(self._read.messages) + 1))

    def around(self, this: LoopDetected, *, alone: bool = False) -> Case:
        """The conversation of one stop, as far each way as the nearest loop whose stop is marked right.

        With `alone`, any other loop ends it.
        """
        first, end = 0, len(self._read.messages) + 1
        for other in self.stops:
            is_right = other is not this and self._marks.get(number_of(other)) == "right"
            if is_right or (alone and other.since != this.since):
                if other.seq < this.seq:
                    first = this.position if other.since == this.since else self._onset(this)
                else:
                    end = min(end, other.position if other.since == this.since else self._onset(other))
        positions = range(first, max(end, this.position + 1))
        others = (each for each in self.stops if each is not this and each.position in positions)
        return self._case([this, *others], positions)

    def _onset(self, stop: LoopDetected) -> int:
        """The position of the first reply of which nothing new came."""
        since = (turn.position for turn in self._read.turns if turn.turn >= stop.since)
        return min(next(since, stop.position), stop.position)

    def _case(self, stops: Sequence[LoopDetected], positions: range) -> Case:
        """Take the longest line through each stop, and what led to each of the first aborted attempts."""
        read, tree = self._read, self._read.tree
        parts = list(tree.lines(min(len(read.messages), positions.stop)))
        lines, attempts, covered = list[Line](), 0, set[int]()
        for stop in stops:
            has_context = stop.enforced and attempts < _MOST_ATTEMPTS
            seen = evidence_of(self._store, stop, 1) if has_context else None
            if seen and seen.dropped and seen.positions:
                lines.append(self._cut(stop, tree.line(seen.positions[-1]), seen.dropped))
                attempts += 1
            if stop.position in covered or not (part := next((p for p in parts if stop.position in p), None)):
                continue
            covered.update(line := tree.line(part[-1]))
            # A reply that a client brought with it was never judged.
            made = read.committed.keys() if read.committed else set(line)
            judged = (turn for turn, at in enumerate(read.replies(line)) if at in made and at in positions)
            turn = read.committed.get(stop.position) if stop.monitor == "stream" else None
            names = self._names(turn.provider if turn else None)
            lines.append(Line(self._recording(line), frozenset(judged), names))
        return Case(lines, self._preset)

    def _cut(self, stop: LoopDetected, line: list[int], dropped: Quarantined) -> Line:
        before = self._recording(line)
        retry = self._read.committed.get(stop.position)
        began = min(retry.time - retry.seconds, stop.time) if retry else stop.time
        finish = "repetition" if stop.kind == "provider_signal" else "stop"
        finish = "length" if stop.evidence.endswith("the token limit") else finish
        recording = replace(
            before,
            messages=(*before.messages, as_reply(dropped)),
            times=(*before.times[:-1], began, stop.time),
            finishes=before.finishes | {len(line): finish},
        )
        names = self._names(dropped.provider if stop.monitor == "stream" else None)
        return Line(recording, frozenset({len(before.replies)}), names, is_cut=True)

    def _recording(self, line: Sequence[int]) -> Recording:
        stored = self._read.recording(line)
        messages = as_if_run(stored.messages)
        unanswered = (at for at in stored.supervised if messages[at].text == stored.messages[at].text)
        return replace(stored, messages=tuple(messages), supervised=frozenset(unanswered))

    def _names(self, provider: str | None) -> tuple[str | None, str | None]:
        """Only the stream monitor follows a fallback's settings, so None stands for the first provider."""
        provider = provider or self._provider
        return provider, self._models.get(provider)


def why_unreadable(store: Store, run: str) -> str | None:
    """Say why none of a run can be replayed, if that is so."""
    if not has_transcript(store, run):
        return NO_TRANSCRIPT
    if store.extent(run, "message") > MOST_MESSAGES:
        return f"its run has more than {MOST_MESSAGES:,} messages"
    return None


def why_unseen(store: Store, stop: LoopDetected) -> str | None:
    """Say why a replay cannot make that stop, if that is so."""
    if stop.kind in _NOT_IN_REPLIES or stop.monitor not in ("stream", "turn", "signature", "progress"):
        return "the check that made it has no threshold in the policy"
    return evidence_of(store, stop, 1).missing
