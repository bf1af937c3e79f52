"""The public, synchronous front end, for a caller that has the replies already."""

import json
import math
import time
import zlib
from collections.abc import Callable, Sequence
from typing import Any, Literal, Self

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from supervisor._guard import direct
from supervisor._guard.core import GuardCore, GuardState
from supervisor._guard.history import HistorySync
from supervisor._guard.intervention import RE_ASK, Intervention
from supervisor._guard.keys import digest, history_keys
from supervisor._guard.markers import without_markers
from supervisor._guard.monitors import Evidence, MonitorStates
from supervisor._guard.notes import Notes
from supervisor._wire.dicts import load_messages
from supervisor._wire.types import Done
from supervisor.detect._types import Finding
from supervisor.errors import ConfigError
from supervisor.messages import Message
from supervisor.policy import Policy

_HEADER = b"loop-supervisor guard 1\n"
EVIDENCE_CHARS = 128_000
"""How much of the latest messages a Guard keeps, to rebuild its monitors after a fork or a crash."""
_MAX_STATE_BYTES = 256 * 2**20


class Verdict(Struct, frozen=True, kw_only=True):
    """What to do with a reply. In observe-only mode nothing is to be done, and only `finding` is set."""

    action: Literal["steer", "block", "abort", "halt"] | None = None
    """What to do, or None if the reply may go ahead."""
    note: str | None = None
    """What to tell the model: as the result of each blocked call, or else in a user message."""
    escalate: bool = False
    """A caller that has a fallback model should now use it."""
    finding: Finding | None = None
    """What was seen. For a block, its `call_ids` are the calls that must not run."""


class _Saved(Struct, frozen=True, kw_only=True):
    policy: Policy
    state: GuardState
    notes: Notes
    evidence: Evidence
    history: HistorySync
    monitors: MonitorStates
    crashes: dict[str, int]
    checked: str
    verdict: Verdict


class Guard:
    """Judges the replies of one conversation. It needs no event loop, provider or journal.

    One Guard is not to be used by two threads at once.
    """

    def __init__(self, policy: Policy | None = None) -> None:
        if not isinstance(policy, Policy | None):
            raise ConfigError(f"policy: expected a Policy, got {type(policy).__name__}")
        self._start(policy or Policy(), lambda kind, **fields: None)

    def _start(self, policy: Policy, report: Callable[..., None]) -> None:
        self._core = GuardCore(policy, report)
        self._core.configure(policy)
        self._checked = ""
        """A digest of the last check's arguments."""
        self._verdict = Verdict()

    def check(
        self,
        messages: Sequence[Any],
        *,
        now: float | None = None,
        background: bool = False,
        findings: Sequence[Finding] = (),
    ) -> Verdict:
        """Judge the reply that ends `messages`, before its calls run.

        `messages` is the whole history, as OpenAI-style dicts or `Message`s, and is never modified. The
        same history again gets the same verdict, and is no new strike. `now` is in seconds, and defaults to
        the system's time. `background` says that no person is behind the newest prompt. `findings` are those
        of your own detectors.
        """
        *given, reply = map(without_markers, load_messages(messages))
        if reply.role != "assistant":
            raise ConfigError(f"messages: the last must be the model's reply, but its role is {reply.role}")
        if now is not None and not (isinstance(now, int | float) and math.isfinite(now)):
            raise ConfigError(f"now: expected a number of seconds, such as time.time(), got {now!r:.80}")
        if not isinstance(findings, list | tuple) or not all(isinstance(each, Finding) for each in findings):
            raise ConfigError("findings: expected a list of Finding")

        notes = self._core.notes
        # With no prompt at all, an empty system message stands for the request.
        history = [each for each in map(notes.remove_from, given) if each] or [Message("system")]
        keys = history_keys(history)
        noted = [message for message in given if notes.is_in(message)]
        checked = digest(keys[-1], ascii((reply.parts, [each.text for each in noted], list(findings))))
        if checked != self._checked:
            now = time.time() if now is None else now
            self._verdict = self._judge(history, keys, reply, now, background, findings)
            self._checked = checked
            self._core.evidence.trim(EVIDENCE_CHARS)
        return self._verdict

    def dump(self) -> bytes:
        """Return the policy and state, for `load` in any process. They hold the text of recent messages."""
        core = self._core
        saved = _Saved(
            policy=core.policy,
            state=core.state,
            notes=core.notes,
            evidence=core.evidence,
            history=core.history,
            monitors=core.monitors.save(),
            crashes=core.health.crashes,
            checked=self._checked,
            verdict=self._verdict,
        )
        # Unlike msgspec's, this encoder takes a lone surrogate and an infinite limit.
        return _HEADER + zlib.compress(json.dumps(msgspec.to_builtins(saved, str_keys=True)).encode(), 1)

    @classmethod
    def load(cls, data: bytes) -> Self:
        """Return the Guard that `dump` saved. Raises `ConfigError` for any other bytes."""
        saved = _decode(data)
        guard = cls(saved.policy)
        guard._checked, guard._verdict = saved.checked, saved.verdict
        guard._core.restore(saved.state, saved.notes, saved.evidence, saved.history, saved.monitors)
        guard._core.health.restore(saved.crashes)
        return guard

    def _judge(
        self,
        history: list[Message],
        keys: list[str],
        reply: Message,
        now: float,
        background: bool,
        findings: Sequence[Finding],
    ) -> Verdict:
        core, last = self._core, self._verdict
        news = core.follow(history, keys, background=background, retry=bool(core.history.state.request))
        blocked = {message.tool_call_id for message in news.messages if core.notes.is_all_of(message)}
        if last.action in ("block", "halt") and last.finding and not news.fork:
            blocked.update(last.finding.call_ids)
        made = direct.observe_news(core, news, "background" if background else "person", now, blocked)
        if core.state.halt:
            return Verdict(action="halt", finding=last.finding)

        others = [replace(finding, monitor=finding.monitor or "custom") for finding in findings]
        made += direct.review_reply(
            core, Done(reply), history, now, may_repeat=news.interrupted, others=others
        )
        chosen = self._conclude(reply, made, now)
        if core.health.fatal:
            return Verdict(action="halt", finding=Finding("monitor_failed", core.health.fatal))
        return self._verdict_for(chosen) if chosen else Verdict()

    def _conclude(self, reply: Message, made: list[Intervention], now: float) -> Intervention | None:
        """Choose the intervention to act on, and remember what becomes of the reply."""
        core = self._core
        core.take_note()
        if core.health.fatal:
            core.halt("monitor_failed", core.health.fatal)
            return None

        # The reply to a re-ask is already there, so its note would come too late.
        made = [each for each in made if each.finding is not RE_ASK]
        strikes = [each for each in made if each.finding.severity != "hint"]
        chosen = (strikes or made)[-1] if made else None
        action = chosen.action if chosen else None
        is_empty = action == "steer" and not (reply.tool_calls or reply.text.strip())
        if action in (None, "steer") and not is_empty:
            core.replied(reply, now)
        elif not strikes or strikes[0].effect != "abort":
            core.history.mark_seen([reply])  # The caller may keep this reply, or drop it and ask again.
        return chosen

    def _verdict_for(self, intervention: Intervention) -> Verdict:
        action, finding = intervention.action, intervention.finding
        assert action != "escalate", "a Guard's chain has one provider"
        is_due = finding.severity == "escalate" or self._core.ladder.stops >= self._core.policy.escalate_after
        escalate = is_due and action in ("block", "abort")
        return Verdict(action=action, note=intervention.note, escalate=escalate, finding=finding)


def _decode(data: bytes) -> _Saved:
    if not isinstance(data, bytes | bytearray | memoryview):
        raise ConfigError(f"data: expected the bytes that Guard.dump returned, got {type(data).__name__}")
    header, _, body = bytes(data).partition(b"\n")
    if header != _HEADER.rstrip():
        newer = header.startswith(_HEADER[:-2])
        raise ConfigError(
            f"data: {'a newer release saved this Guard' if newer else 'this is no saved Guard'}"
        )
    try:
        text = (unpacker := zlib.decompressobj()).decompress(body, _MAX_STATE_BYTES)
        if not unpacker.eof:
            raise ValueError(f"it is cut short, or is over {_MAX_STATE_BYTES >> 20} MiB")
        return msgspec.convert(json.loads(text), _Saved, str_keys=True)
    except (zlib.error, ValueError, RecursionError) as error:
        raise ConfigError(f"data: this saved Guard is damaged: {error}") from None
