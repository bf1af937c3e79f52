"""The turn detector: judges a finished reply."""

import math
import re
from collections import Counter
from itertools import takewhile

from supervisor.detect._asked import COUNTS
from supervisor.detect._bulky import bulky
from supervisor.detect._calls import action
from supervisor.detect._dialogue import weight
from supervisor.detect._ledger import Ledger
from supervisor.detect._outcome import Tone
from supervisor.detect._replies import Replies, new_numbers
from supervisor.detect._step import Gain, Step, calls_key, narration
from supervisor.detect._stream._request import Request, followed_up, standing_orders
from supervisor.detect._text import clip, words
from supervisor.detect._types import (
    SEVERITIES,
    Committed,
    Draft,
    Finding,
    Observation,
    Prompt,
    Reading,
    Results,
    Severity,
)
from supervisor.detect._whole import degenerate, nearly_equal, reworded, structured
from supervisor.messages import Channel, Image, ToolCall
from supervisor.policy import Policy

_TERSE_CHARS = 30
_FLOOD_CALLS = 32
_MANY = 10
_SPEECH_WORDS = 10


class TurnDetector:
    """Finds empty, degenerate and duplicate replies, copies of a call, and narration that goes nowhere."""

    def __init__(self, policy: Policy | None = None) -> None:
        self._policy = policy or Policy()
        self._replies = Replies(self._policy)
        self._ledger = Ledger(self._policy.signature)
        self._request = ""
        self._bulky_tool = ""
        self._silent = False
        """The last reply had neither text nor a call."""

    def observe(self, seen: Observation) -> Reading:
        """Take in committed evidence. Every reading lists the replies that must not be duplicated."""
        self._ledger.observe(seen)
        re_ask, finding = False, None
        if isinstance(seen, Committed):
            self._silent = not (seen.message.tool_calls or seen.message.text.strip())
        match seen:
            case Prompt():
                re_ask = self._replies.prompted(seen)
                if seen.person:
                    self._request = followed_up(self._request, clip(seen.text, 2_000).lower())
            case Committed(message) if not message.tool_calls and message.text.strip():
                self._replies.add(message.text)
            case Results():
                finding = self._bulky(seen)
        return Reading(finding, re_ask=re_ask, replies=self._replies.forbidden)

    def check(self, draft: Draft) -> Finding | None:
        """Judge a reply, and return the most severe thing that is wrong with it."""
        message = draft.message
        if message.tool_calls:
            said = self._narration(draft) or self._speech(draft)
            found = [self._degenerate(draft), self._copies(message.tool_calls), said]
        elif message.text.strip():
            found = [self._degenerate(draft), self._duplicate(draft)]
        elif any(isinstance(part, Image) for part in message.parts):
            found = [self._degenerate(draft)]
        elif message.reasoning.strip() and not self._silent:
            found = [self._degenerate(draft)]  # it may only have stopped to think
        else:
            return Finding("empty", "the reply was empty", "warn", "turn")
        return max(filter(None, found), key=lambda finding: SEVERITIES.index(finding.severity), default=None)

    def _duplicate(self, draft: Draft) -> Finding | None:
        text, replies = draft.message.text, self._replies
        reply = replies.parse(text)
        if earlier := replies.duplicated(reply, len(text)):
            # Two questions can have the same terse answer, or the same answer but for a figure.
            plausible = len(text.strip()) <= _TERSE_CHARS or all(new_numbers(old, reply) for old in earlier)
            if draft.retry and replies.new_question and plausible:
                return None
            severity: Severity = "escalate" if self._policy.preset == "chat" else "warn"
            return Finding("duplicate_reply", "the reply repeats an earlier one", severity, "turn")
        # A person may well ask for a long text again with one small change.
        unasked = replies.question is None and len(text) > self._policy.turn.short_chars
        if unasked and any(nearly_equal(old.text, reply.text) for old in replies.kept):
            return Finding("similar_reply", "the reply is nearly the same as an earlier one", "hint", "turn")
        return None

    def _degenerate(self, draft: Draft) -> Finding | None:
        message = draft.message
        channels: dict[Channel, str] = {"text": message.text, "reasoning": message.reasoning}
        for channel, text in channels.items():
            if degenerate(text) and not (self._asks_for_repeats(_MANY) or _orders_repeats(draft)):
                # The text ended by itself, so a grid of zeros was most likely meant.
                data = structured(text)
                evidence = f"nearly all of the reply's {channel} is one thing repeated"
                severity: Severity = "hint" if data else "stop"
                return Finding("degenerate", evidence, severity, "turn", channel=channel, structured=data)
        return None

    def _copies(self, calls: tuple[ToolCall, ...]) -> Finding | None:
        """Find copies of a call with no other new call between them, which might have changed its result."""
        distinct_before: dict[str, int] = {}
        copies: list[tuple[ToolCall, str]] = []
        for call in calls:
            signature = action(call).signature
            if distinct_before.get(signature) == len(distinct_before):
                copies.append((call, signature))
            distinct_before[signature] = len(distinct_before) + (signature not in distinct_before)
        counts = Counter(signature for _, signature in copies)
        examples = {signature: call for call, signature in copies}
        unmeant = {key for key, call in examples.items() if not self._meant(call, counts[key] + 1)}
        if not unmeant:
            return None
        most = max(counts[key] for key in unmeant) + 1
        ids = tuple(call.id for call, signature in copies if signature in unmeant)
        evidence = f"one reply made the same call {most} times"
        return Finding("duplicate_calls", evidence, "stop" if most > 2 else "hint", "turn", ids)

    def _meant(self, call: ToolCall, times: int) -> bool:
        """Whether there is a reason for a call to be made several times at once, as with dice or a key."""
        if times > _FLOOD_CALLS:
            return False
        number = f"{times}|{COUNTS[times]}" if times < len(COUNTS) else str(times)
        return (
            call.name in self._policy.signature.poll_tools
            or self._ledger.varies(action(call))
            or self._asks_for_repeats()
            or re.search(rf"(?<![\da-z])(?:{number})(?![\da-z])", self._request) is not None
        )

    def _asks_for_repeats(self, quantity: float = math.inf) -> bool:
        """Whether the prompt invites repeats, or names at least this quantity of anything."""
        request = Request(self._request)
        return request.invites or request.times > 1 or request.count >= quantity

    def _narration(self, draft: Draft) -> Finding | None:
        ledger, calls, said = self._ledger, draft.message.tool_calls, narration(draft.message)
        since = max(ledger.occasion, ledger.last_progress)
        barren = list(takewhile(lambda s: s.gain <= Gain.MISS and s.number >= since, reversed(ledger.steps)))
        needed = self._policy.turn.narrations - 1 - (draft.loopy_value > 0.75)
        steps = barren[: max(1, needed)]
        if len(steps) < max(1, needed) or ledger.waits(calls, draft.time):
            return None
        if {step.calls for step in steps} == {calls_key(map(ledger.action, calls))}:
            return None  # the signature detector's case
        if not all(reworded(said, step.narration) for step in steps):
            return None
        # A search that finds nothing in one place after another may be just what was asked for.
        searching = any(step.gain is Gain.MISS and not step.failed for step in steps)
        evidence = f"much the same was said for {len(steps) + 1} turns, while the calls brought nothing new"
        severity: Severity = "hint" if searching else "warn"
        return Finding("repeated_narration", evidence, severity, "turn", tuple(call.id for call in calls))

    def _speech(self, draft: Draft) -> Finding | None:
        """Find a long narration beside calls that get one mute result. They may be work, so it is a hint."""
        said = narration(draft.message)

        def mute(step: Step) -> bool:
            got, last = step.entries[0].outcome, self._ledger.steps[-1].entries[0].outcome
            quiet = got.key == last.key and got.tone in (Tone.BLANK, Tone.RECEIPT)
            return quiet and step.gain is Gain.DONE and reworded(said, step.narration)

        if weight(words(said)) < _SPEECH_WORDS:
            return None
        steps = list(takewhile(mute, reversed(self._ledger.steps)))
        # Calls that differ only in a number are going through a list.
        targets = {re.sub(r"\d+", "", str(step.entries[0].action.fields)) for step in steps}
        if len(steps) != self._policy.turn.narrations or len(targets) == 1:
            return None
        evidence = f"much the same was said for {len(steps) + 1} turns, while the calls showed nothing"
        ids = tuple(call.id for call in draft.message.tool_calls)
        return Finding("repeated_narration", evidence, "hint", "turn", ids)

    def _bulky(self, seen: Results) -> Finding | None:
        for result in seen.results:
            if result.call.name != self._bulky_tool and bulky(result.text, self._policy):
                self._bulky_tool = result.call.name
                clips = self._policy.turn.clip_bulky and not self._policy.observe_only
                offer = "it is clipped" if clips else "a part would do, or turn.clip_bulky can clip it"
                evidence = f"a result of {len(result.text):,} characters says little, so {offer}"
                return Finding("bulky_result", evidence, "hint", "turn", (result.call.id,))
        return None


def _orders_repeats(draft: Draft) -> bool:
    """Whether the system prompt asks for many copies."""
    first = draft.history[0] if draft.history else None
    return first is not None and first.role == "system" and bool(standing_orders(first.text))
