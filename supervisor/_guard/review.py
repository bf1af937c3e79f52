"""The judging of one attempt, from its first chunk to its finished reply."""

from collections.abc import Callable, Sequence

from supervisor._guard.aborted import AbortedAttempt
from supervisor._guard.at_limit import loop_at_limit
from supervisor._guard.core import GuardCore
from supervisor._guard.intervention import Intervention
from supervisor._guard.json_items import is_between_items
from supervisor._guard.ladder import strongest
from supervisor._guard.stream_monitor import StreamMonitor
from supervisor._wire.types import Delta, Done
from supervisor.detect._stream._request import standing_orders
from supervisor.detect._types import Finding
from supervisor.messages import Channel, Item, Message
from supervisor.policy import Policy

FINAL_FINISHES = ("refusal", "length")
"""An empty reply that ended so would only be empty again."""
_CUT_OFF = ("length", "repetition")
_UNLIKE_ITEMS = 8
"""Wanted JSON may run on this many times further if its items are not exact copies."""
_PROVIDER_SIGNAL = Finding(
    "provider_signal", "the provider stopped the reply for repetition", monitor="stream"
)


class Review:
    """Give it the chunks with `feed`, then the whole reply with `finish`, and then call `judge`.

    `policy` is the stream monitor's, and `position` is the answering provider's place in the chain.
    `may_repeat` says that the last reply was interrupted or rejected, so a repeat of it is no duplicate.
    `wants_json` says that the answer may be data, whose items may well be alike.
    """

    def __init__(
        self,
        guard: GuardCore,
        policy: Policy,
        history: Sequence[Message],
        release: Callable[[Item], None] | None = None,
        *,
        position: int = 0,
        may_repeat: bool = False,
        wants_json: bool = False,
    ) -> None:
        self._wants_json = wants_json
        self._guard = guard
        self._position = position
        self._may_repeat = may_repeat
        state = guard.state
        orders = standing_orders(history[0].text) if history and history[0].role == "system" else ""
        self._policy = policy
        self._prompt = f"{orders}\n{state.request}" if orders else state.request
        self.monitor = StreamMonitor(
            policy,
            guard.health,
            release,
            prompt=self._prompt,
            replies=() if may_repeat else state.replies or (),
            loopy_value=state.loopy.value,
        )
        self.cut = False
        """The rest of the stream is not wanted."""
        self.intervention: Intervention | None = None
        self._hint: Finding | None = None
        self._put_off: Finding | None = None
        """A stop that waits to see whether the text ends by itself within `_run_on_until` characters."""
        self._run_on_until = 0

    @property
    def looped(self) -> bool:
        """Whether the attempt looped within itself. That raises `loopy_value`, even if it is dropped."""
        finding = self.intervention.finding if self.intervention else None
        if finding is None or finding.severity == "hint":
            return False
        return finding.monitor == "stream" or finding.channel is not None

    @property
    def is_suspect(self) -> bool:
        """Whether the stream has been found to loop, even if that is not yet acted on."""
        return self.cut or self._put_off is not None

    def feed(self, delta: Delta, now: float) -> Intervention | None:
        """Judge a chunk, and return the intervention that it brings, if it does."""
        monitor, stop = self.monitor, None
        if finding := monitor.feed(delta, now):
            if finding.severity == "hint":
                self._hint = None if self._is_wanted_json(finding) else finding
            elif self._is_wanted_json(finding):
                more = self._guard.policy.run_on_chars * (1 if finding.kind == "verbatim" else _UNLIKE_ITEMS)
                self._put_off, self._run_on_until = finding, monitor.chars + more
            elif self._is_same_structure(finding):
                self._put_off, self._run_on_until = finding, monitor.chars + self._guard.policy.run_on_chars
            elif stop := self._decide(finding):
                self.cut = stop.action is not None
        if self._put_off and monitor.chars > self._run_on_until and self._guard.policy.observe_only:
            stop, self._put_off = self._decide(self._put_off), None
        if self._guard.health.fatal or (self._put_off and monitor.chars > self._run_on_until):
            self.cut = True
            monitor.stop()
        return stop

    def finish(self, reply: Message, now: float) -> Intervention | None:
        """Judge whatever the provider did not stream, so that nothing reaches a history unseen."""
        whole: list[tuple[str, Channel, int]] = [(reply.reasoning, "reasoning", 0), (reply.text, "text", 0)]
        if not self.monitor.has_arguments:
            for index, call in enumerate(reply.tool_calls):
                whole.append((call.arguments, "arguments", index))
        stop = None
        for text, channel, index in whole:
            if text and not self.cut and (rest := text[self.monitor.length(channel, index) :]):
                stop = self.feed(Delta(rest, channel, index), now) or stop
        return stop

    def judge(
        self, done: Done | None, findings: Sequence[Finding], may_be_empty: bool
    ) -> Intervention | None:
        """Decide on a reply, or on a stream that was cut. Return an intervention only if it is new."""
        cut_off = done is None or done.finish in _CUT_OFF
        if self._put_off and cut_off:
            return self._decide(self._put_off)
        if done is None or self.intervention:
            return None
        if done.finish == "length" and (finding := self._loop_at_limit(done.message)):
            return self._decide(finding)
        if not (findings or self._hint or done.finish == "repetition"):
            return None
        excused = {
            "empty": may_be_empty,
            "duplicate_reply": self._may_repeat,
            "similar_reply": self._wants_json and self._may_repeat,
        }
        standing = [
            finding
            for finding in findings
            if not excused.get(finding.kind)
            and not (finding.structured and self._put_off)
            and (cut_off or not self._is_wanted_json(finding))
            and (cut_off or finding.severity == "hint" or not self._is_same_structure(finding))
        ]
        signal = _PROVIDER_SIGNAL if done.finish == "repetition" else None
        finding = strongest([signal, *standing, self._hint])
        return self._decide(finding) if finding else None

    def _loop_at_limit(self, reply: Message) -> Finding | None:
        """A retry gets no second look, so that good work which is only too long is never halted for it."""
        guard = self._guard
        if guard.state.aborted or self.monitor.has_arguments or "stream" in guard.health.bypassed:
            return None
        return loop_at_limit(reply.text, self._policy, self._prompt)

    def _is_wanted_json(self, finding: Finding) -> bool:
        """Whether it is the items of the answer that repeat, and not the words of one string, or blanks."""
        if not self._wants_json or finding.channel in (None, "reasoning") or finding.kind == "runaway":
            return False
        return is_between_items(self.monitor.at_fault(finding.channel)[1])

    def _is_same_structure(self, finding: Finding) -> bool:
        """Whether the last attempt was aborted for this same table, data or code, which may then be meant."""
        last = self._guard.state.aborted
        return last is not None and last.same_structure(self._as_aborted(finding))

    def _as_aborted(self, finding: Finding) -> AbortedAttempt:
        return AbortedAttempt(finding, self.monitor.tail(AbortedAttempt.SAMPLE))

    def _decide(self, finding: Finding) -> Intervention | None:
        self.intervention = self._guard.decide(finding, self._position)
        if self.intervention and self.intervention.effect == "abort":
            self._guard.drop_attempt(self._as_aborted(finding))
        return self.intervention
