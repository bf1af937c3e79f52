"""What each step of a run brought. The turn, signature and progress detectors each keep a ledger."""

from collections import deque
from collections.abc import Iterable, Sequence
from itertools import islice, takewhile
from typing import Literal

from msgspec.structs import replace

from supervisor.detect._asked import times_asked
from supervisor.detect._calls import Action, action, sleep_seconds
from supervisor.detect._failures import jitters
from supervisor.detect._milestones import writes_file
from supervisor.detect._outcome import Outcome, Tone, only_echoes, outcome, same_failure
from supervisor.detect._paging import Pager
from supervisor.detect._scenery import TurnCounter, renumbered, renumbering
from supervisor.detect._step import Entry, Gain, Recent, Step, Use, calls_key, drifts, narration
from supervisor.detect._types import Committed, Observation, Prompt, Reported, Results
from supervisor.messages import Message, ToolCall, ToolResult
from supervisor.policy import SignaturePolicy

Limit = Literal["repeats", "patience", "poll_seconds", "wait_seconds", "budget"]

MAX_PERIOD = 8
_DETAILED_CALLS = 8
_VISIBLE_MESSAGES = 1024
_ECHO_CHARS = 16_000
_ASKED_FAILURES = 20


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
        self._calls = Recent()
        self._results = Recent()
        self._pairs = Recent()
        self._narration = ""
        self._started: float | None = None
        self._now = 0.0
        self._last_sleep = 0
        self._last_novelty = 0
        self._blocked_at = 0.0
        self._counter = TurnCounter()
        self._first_numbers: dict[str, str] = {}
        self._last_text = ""
        self._pager = Pager()
        self._asked_times = 0
        self._asked_at = 0
        self._unclocked = 0.0
        self._stepped_at = 0.0

    def observe(self, seen: Observation) -> Step | None:
        """Take in evidence, and return the step that it completes. Blocked calls make no step."""
        pause, self._now = seen.time - self._now, seen.time
        if isinstance(seen, Prompt) and seen.person and (times := times_asked(seen.text)):
            self._asked_times, self._asked_at = times, self._count + 1
        match seen:
            case Prompt() if seen.person or pause >= self.policy.wait_seconds:
                self.occasion, self.waiting_since = self._count + 1, None
            case Reported():
                self._count += 1
                self.last_progress, self.waiting_since = self._count, None
            case Committed():
                self._narration, self._started = narration(seen.message), self.clock(seen.time)
            case Results():
                return self._step(seen)
        return None

    def clock(self, time: float) -> float:
        """The time, with the sleeps that calls declared and that a recording's times do not show."""
        return time + self._unclocked

    def asked_for(self, act: Action) -> bool:
        """Whether a person asked for more repeats than this call has had."""
        use = self._calls.get(act.signature)
        if use is None or use.step < self._asked_at:
            return False
        return use.runs < (min(self._asked_times, _ASKED_FAILURES) if use.failed else self._asked_times)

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
        if use is None:
            return False
        beside_poll = last.polled and not twin.failed
        return beside_poll or twin.gain is Gain.WAIT or self._paused(entry.action, use, self.clock(now))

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
            self._blocked_at = self.clock(seen.time)
            return None
        entries = [self._entry(result, alone=len(ran) == 1) for result in ran]
        now = self._pass_time(entries, seen.time)
        polled = any(result.call.name in self.policy.poll_tools for result in ran)
        beside_poll = polled or (bool(self.steps) and self.steps[-1].polled)
        gains = [self._milestone(entry) or self._gain(entry, now, beside_poll) for entry in entries]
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
        self._record(step, entries, now)
        return step

    def _pass_time(self, entries: Sequence[Entry], time: float) -> float:
        """Note whether the step slept, and return the time at its end."""
        ran_for = 0.0 if self._started is None else self.clock(time) - self._started
        # A script that is being written may hold a sleep, and a failure may be slow because it timed out.
        declared = max((sleep_seconds(e.action) for e in entries if not writes_file(e.action)), default=0)
        succeeded = any(entry.outcome.tone is not Tone.FAILURE for entry in entries)
        if max(declared, ran_for * succeeded) >= self.policy.wait_seconds / 4:
            self._last_sleep = self._count + 1
        self._unclocked += max(0.0, declared - max(0.0, time - self._stepped_at))
        self._stepped_at = time
        return self.clock(time)

    def _entry(self, result: ToolResult, alone: bool) -> Entry:
        act, text = self.action(result.call), result.text
        if alone:
            text = self._counter.without_count(act.name + result.call.arguments, text)
        got = outcome(replace(result, text=text), act.fields.values())
        if got.lines:
            earlier = (e.outcome for e in self._recent() if e.action.name == act.name)
            got = next((replace(got, key=old.key) for old in earlier if same_failure(old, got)), got)
            got = self._renumbered_failure(act, got)
        comparable = alone and not result.images and len(text) <= _ECHO_CHARS
        last_text, self._last_text = self._last_text, text if comparable else ""
        if last_text and self._last_text and got.tone is Tone.CONTENT and self.steps:
            last = self.steps[-1].entries[0]
            asked = " ".join((*last.action.fields.values(), *act.fields.values()))
            if drifts(last.action, act, got.tone) and only_echoes(last_text, text, asked):
                got = replace(got, key=last.outcome.key)
        stale = alone and not result.images and self._pager.stale(act, text, got.tone)
        return Entry(act, got, result.call.id, result.text.strip()[:80], stale)

    def _renumbered_failure(self, act: Action, got: Outcome) -> Outcome:
        """Give a failure the key of this call's last one, if no number that moved is a measure."""
        old = next((e.outcome for e in reversed([*self._recent()]) if e.action == act), None)
        if old is None or old.figures is None or got.figures is None or old.passing != got.passing:
            return got
        key = calls_key([act])
        row = [
            s.entries[0].outcome.figures for s in takewhile(lambda s: s.calls == key, reversed(self.steps))
        ]
        series = [each for each in reversed(row) if each and each.wording == got.figures.wording]
        same = old.figures == got.figures or (old.figures in series and jitters([*series, got.figures]))
        return replace(got, key=old.key) if same else got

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
            use = Use(
                step.number,
                now,
                count,
                entry.call_id,
                entry.head,
                failed,
                max(scores, default=None),
                entry.outcome.is_error,
                entry.outcome.gist,
                runs=last.runs + 1 if last and last.step >= self._asked_at else 1,
            )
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
        last = self._calls.get(act.signature)
        if entry.stale and last is None and act.name not in self.policy.poll_tools:
            return Gain.DRIFT
        if entry.outcome.key not in self._results:
            # A new id or time may be the very thing that was wanted, so it only drains the budget slowly.
            if last and last.gist == entry.outcome.gist and last.step >= self.last_progress:
                excused = beside_poll or self.asked_for(act) or self._paused(act, last, now)
                return Gain.NEW if excused else Gain.MISS
            return Gain.NEW
        use = self._pairs.get((act.signature, entry.outcome.key))
        if act.name in self.policy.poll_tools:
            return Gain.WAIT if use or self.made_since(act, 0) or beside_poll else Gain.DONE
        if use is None:
            return self._variant(entry)
        # The time that an error took to arrive is no pause: the call may have timed out.
        until = self._started if entry.outcome.is_error and self._started is not None else now
        if (beside_poll and tone is not Tone.FAILURE) or self._paused(act, use, until):
            return Gain.WAIT
        if use.step < self.occasion or self.asked_for(act):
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

    def _paused(self, act: Action, use: Use, now: float) -> bool:
        """Whether the run has waited since `use`, inside a tool or between its turns."""
        # A long cycle of ordinary turns also takes minutes, so each turn must have been slow.
        turns = self._count + 1 - use.step
        waited = 0.0 if self.waiting_since is None else now - self.waiting_since
        # A shorter gap may only be a slow model, so it excuses a series for a shorter time.
        brisk = turns == 1 and not use.is_error and waited <= self.limit("poll_seconds", [act]) / 6
        needed = self.limit("wait_seconds", [act]) * max(turns, 1 if brisk else 3) / 3
        return self._last_sleep >= use.step or now - max(use.time, self._blocked_at) >= needed
