"""What each step of a run brought. The turn, signature and progress detectors each keep a ledger."""

from collections import deque
from collections.abc import Hashable, Iterable, Sequence
from itertools import islice
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from supervisor.detect._calls import Action, action
from supervisor.detect._milestones import writes_file
from supervisor.detect._outcome import Tone, only_echoes, outcome, same_failure
from supervisor.detect._scenery import TurnCounter, renumbered, renumbering
from supervisor.detect._step import Entry, Gain, Step, calls_key, drifts, narration
from supervisor.detect._types import Committed, Observation, Prompt, Reported, Results
from supervisor.messages import Message, ToolCall, ToolResult
from supervisor.policy import SignaturePolicy

Limit = Literal["repeats", "patience", "poll_seconds", "wait_seconds", "budget"]

MAX_PERIOD = 8
_REMEMBERED = 2048
_DETAILED_CALLS = 8
_VISIBLE_MESSAGES = 1024
_ECHO_CHARS = 16_000


class _Use(Struct, frozen=True):
    step: int
    time: float
    count: int
    """How often the call has had this result."""
    call_id: str
    head: str
    failed: bool
    most_passing: int | None


class _Recent(dict[Hashable, _Use]):
    """A map that forgets its oldest keys."""

    def put(self, key: Hashable, use: _Use) -> None:
        self.pop(key, None)
        self[key] = use
        if len(self) > _REMEMBERED:
            del self[next(iter(self))]


class Ledger:
    """The last steps in detail, and digests of many more."""

    def __init__(self, policy: SignaturePolicy) -> None:
        self.policy = policy
        most_repeats = max([policy.repeats, *(tool.repeats or 0 for tool in policy.tools.values())])
        self.steps: deque[Step] = deque(maxlen=max(policy.window, most_repeats + MAX_PERIOD))
        self.last_progress = 0
        """The number of the last step that made progress, or that came before a report of some."""
        self.occasion = 0
        """The number of the first step since a person wrote, or a tick came after a pause."""
        self.waiting_since: float | None = None
        self._count = 0
        self._calls = _Recent()
        self._results = _Recent()
        self._pairs = _Recent()
        self._narration = ""
        self._started: float | None = None
        self._now = 0.0
        self._last_sleep = 0
        self._last_novelty = 0
        self._blocked_at = 0.0
        self._counter = TurnCounter()
        self._first_numbers: dict[str, str] = {}
        self._last_text = ""

    def observe(self, seen: Observation) -> Step | None:
        """Take in evidence, and return the step that it completes. Blocked calls make no step."""
        pause, self._now = seen.time - self._now, seen.time
        match seen:
            case Prompt() if seen.person or pause >= self.policy.wait_seconds:
                self.occasion, self.waiting_since = self._count + 1, None
            case Reported():
                self._count += 1
                self.last_progress, self.waiting_since = self._count, None
            case Committed():
                self._narration, self._started = narration(seen.message), seen.time
            case Results():
                return self._step(seen)
        return None

    def action(self, call: ToolCall) -> Action:
        """The call, with the numbers that the last page's elements had when it was first seen."""
        return action(replace(call, arguments=renumbered(call.arguments, self._first_numbers)))

    def limit(self, setting: Limit, calls: Iterable[Action | ToolCall], default: float = 0) -> float:
        """The most lenient value of a threshold among these calls' tools."""
        default = getattr(self.policy, setting, default)
        own = (getattr(self.policy.tools.get(call.name), setting, None) for call in calls)
        pick = min if setting == "wait_seconds" else max
        return pick((default if value is None else value for value in own), default=default)

    def series(self, key: int) -> int:
        """How many of the last steps made just these calls, with equal results."""
        count = 0
        for step in reversed(self.steps):
            if step.calls != key or step.results != self.steps[-1].results:
                break
            count += 1
            if step.gain is Gain.ACHIEVED:
                break
        return count

    def made_since(self, act: Action, step: int) -> bool:
        """Whether the call was made in that step or a later one."""
        use = self._calls.get(act.signature)
        return use is not None and use.step >= step

    def varies(self, act: Action) -> bool:
        """Whether the call has been seen to give different results."""
        return len({e.outcome.key for e in self._recent() if e.action.signature == act.signature}) > 1

    def waits(self, calls: Sequence[ToolCall], now: float) -> bool:
        """Whether these calls would be waiting on something, and so are bounded by time alone."""
        if all(call.name in self.policy.poll_tools for call in calls):
            return True
        if not self.steps:
            return False
        last = self.steps[-1]
        key = calls_key(map(self.action, calls))
        twin = next((step for step in reversed(self.steps) if step.calls == key), None)
        if twin is None:
            return False
        entry = twin.entries[0]
        use = self._calls.get(entry.action.signature)
        if twin.failed or use is None:
            return False
        return last.polled or twin.gain is Gain.WAIT or self._paused(entry.action, use, now)

    def period(self) -> int:
        """The length of the shortest cycle of steps that has just come round twice, or 0."""
        keys = [(step.calls, step.results) for step in self.steps]
        sizes = range(1, min(MAX_PERIOD, len(keys) // 2) + 1)
        return next((size for size in sizes if keys[-size:] == keys[-2 * size : -size]), 0)

    def rereads(self, act: Action, history: Sequence[Message]) -> bool:
        """Whether the call fetches a result that has left the model's view, as compaction makes happen.

        That excuses a call twice at most, so a loop cannot hide behind one compaction after another.
        """
        use = self._calls.get(act.signature)
        if use is None or use.count > 2 or not history:
            return False
        newest = islice(reversed(history), _VISIBLE_MESSAGES)
        return not any(message.tool_call_id == use.call_id and use.head in message.text for message in newest)

    def _step(self, seen: Results) -> Step | None:
        ran = [result for result in seen.results if not result.blocked]
        if not ran:
            # The time spent being blocked must not pass for a pause between two polls.
            self._blocked_at = seen.time
            return None
        entries = [self._entry(result, alone=len(ran) == 1) for result in ran]
        slow = self._started is not None and seen.time - self._started >= self.policy.wait_seconds / 4
        if slow and any(entry.outcome.tone is not Tone.FAILURE for entry in entries):
            self._last_sleep = self._count + 1
        polled = any(result.call.name in self.policy.poll_tools for result in ran)
        beside_poll = polled or (bool(self.steps) and self.steps[-1].polled)
        gains = [self._milestone(entry) or self._gain(entry, seen.time, beside_poll) for entry in entries]
        if any(result.progressed for result in ran):
            gains.append(Gain.ACHIEVED)
        self._count += 1
        step = Step(
            self._count,
            calls_key(entry.action for entry in entries),
            hash(frozenset((entry.action.signature, entry.outcome.key) for entry in entries)),
            tuple(entries[:_DETAILED_CALLS]),
            max(gains),
            self._narration,
            polled,
        )
        self._record(step, entries, seen.time)
        return step

    def _entry(self, result: ToolResult, alone: bool) -> Entry:
        act, text = self.action(result.call), result.text
        if alone:
            text = self._counter.without_count(act.name + result.call.arguments, text)
        got = outcome(replace(result, text=text), act.fields.values())
        if got.lines:
            earlier = (e.outcome for e in self._recent() if e.action.name == act.name)
            got = next((replace(got, key=old.key) for old in earlier if same_failure(old, got)), got)
        comparable = alone and not result.images and len(text) <= _ECHO_CHARS
        last_text, self._last_text = self._last_text, text if comparable else ""
        if last_text and self._last_text and got.tone is Tone.CONTENT and self.steps:
            last = self.steps[-1].entries[0]
            asked = " ".join((*last.action.fields.values(), *act.fields.values()))
            if drifts(last.action, act, got.tone) and only_echoes(last_text, text, asked):
                got = replace(got, key=last.outcome.key)
        return Entry(act, got, result.call.id, result.text.strip()[:80])

    def _recent(self) -> Iterable[Entry]:
        return (entry for step in self.steps for entry in step.entries)

    def _record(self, step: Step, entries: list[Entry], now: float) -> None:
        self.steps.append(step)
        if (page := step.entries[-1].outcome).elements:
            first = next(entry.outcome for entry in self._recent() if entry.outcome.key == page.key)
            self._first_numbers = renumbering(first.elements, page.elements)
        self._narration, self._started = "", None
        for entry in entries:
            pair = (entry.action.signature, entry.outcome.key)
            count = self._pairs[pair].count + 1 if pair in self._pairs else 1
            if count == 1 and step.progressed:
                self._last_novelty = step.number
            last = self._calls.get(entry.action.signature)
            scores = [
                n for n in (entry.outcome.passing, last.most_passing if last else None) if n is not None
            ]
            failed = entry.outcome.tone is Tone.FAILURE
            use = _Use(step.number, now, count, entry.call_id, entry.head, failed, max(scores, default=None))
            self._calls.put(entry.action.signature, use)
            self._results.put(entry.outcome.key, use)
            self._pairs.put(pair, use)
        if step.progressed:
            self.last_progress, self.waiting_since = step.number, None
        if self.waiting_since is None and (step.polled or step.gain is Gain.WAIT):
            self.waiting_since = now

    def _milestone(self, entry: Entry) -> Gain | None:
        last, got = self._calls.get(entry.action.signature), entry.outcome
        succeeded = got.tone is not Tone.FAILURE
        if last is None:
            return Gain.CHANGED if succeeded and writes_file(entry.action) else None
        if got.passing is not None and last.most_passing is not None and got.passing > last.most_passing:
            return Gain.ACHIEVED
        # With nothing new done in between, a failure that comes and goes is no fix.
        return Gain.ACHIEVED if last.failed and succeeded and last.step < self._last_novelty else None

    def _gain(self, entry: Entry, now: float, beside_poll: bool) -> Gain:
        act, tone = entry.action, entry.outcome.tone
        if entry.outcome.key not in self._results:
            return Gain.NEW
        use = self._pairs.get((act.signature, entry.outcome.key))
        if act.name in self.policy.poll_tools:
            return Gain.WAIT if use or self.made_since(act, 0) or beside_poll else Gain.DONE
        if use is None:
            return self._variant(entry)
        if tone is not Tone.FAILURE and (beside_poll or self._paused(act, use, now)):
            return Gain.WAIT
        if use.step < self.occasion:
            return Gain.ASKED
        return Gain.RECHECK if use.step < self.last_progress else Gain.REPEAT

    def _variant(self, entry: Entry) -> Gain:
        """Judge a familiar result that comes from a call which has not had it before."""
        tone = entry.outcome.tone
        fruitless = tone in (Tone.FAILURE, Tone.NOTHING)
        # A success after some other step may be one more edit, so only an unbroken series counts.
        recent = list(self.steps)[-MAX_PERIOD if fruitless else -1 :]
        earlier = [e.action for step in recent for e in step.entries if e.outcome.key == entry.outcome.key]
        if any(drifts(old, entry.action, tone) for old in earlier[-3:]):
            return Gain.DRIFT
        return Gain.MISS if fruitless or (earlier and tone is Tone.CONTENT) else Gain.DONE

    def _paused(self, act: Action, use: _Use, now: float) -> bool:
        """Whether the run has waited since `use`, inside a tool or between its turns."""
        # A long cycle of ordinary turns also takes minutes, so each turn must have been slow.
        needed = self.limit("wait_seconds", [act]) * max(1, (self._count + 1 - use.step) / 3)
        return self._last_sleep >= use.step or now - max(use.time, self._blocked_at) >= needed
