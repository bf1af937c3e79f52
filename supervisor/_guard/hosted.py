"""A Guard for a framework's agent loop, which says what is to be done within that framework's means.

A framework cannot always ask the model again, or keep a call from running. So an action gives way:

    abort, with no way to ask again    its calls are blocked; a final answer that is a loop halts the run
    block, of a call that would run    the reply is dropped, if that loses no other call and the model can be
                                       asked again; or else the model is steered
    any other abort                    the reply stands, and the model is steered
"""

from collections.abc import Collection, Sequence
from typing import Any, Literal, Self

from msgspec import Struct
from msgspec.structs import replace

from supervisor._guard import direct
from supervisor._guard.guard import EVIDENCE_CHARS, Guard
from supervisor._guard.history import News
from supervisor._guard.intervention import Intervention
from supervisor._guard.notes import is_note
from supervisor._wire.types import Done
from supervisor.detect._calls import read_call
from supervisor.detect._kinds import classify
from supervisor.detect._types import Committed, Observation, Results
from supervisor.errors import HaltReason
from supervisor.events import Event
from supervisor.messages import Message, ToolResult
from supervisor.policy import Policy

_PAUSE_SECONDS = 2
"""Enough for a poll, and so little that a whole history does not use up its time."""


class Reply(Struct, frozen=True, kw_only=True):
    """A reply, and what its framework knows about it."""

    message: Message
    finish: str = "stop"
    is_free_form: bool = True
    """It is prose alone. A structured answer or a picture may be empty of words, or repeat the last ones."""
    is_retry: bool = False
    """The attempt before it was dropped."""
    can_retry: bool = True
    unblockable: Collection[str] = ()
    """The ids of the calls that run unless the whole reply is dropped."""


class Ruling(Struct, frozen=True, kw_only=True):
    """`action` is what really happens, and `intervention` what the ladder decided."""

    action: Literal["steer", "block", "abort", "halt"] | None = None
    intervention: Intervention | None = None
    note: str | None = None
    """Goes with the next request, which after an abort is the retry."""
    refused: dict[str, str] = {}
    """The result of each call that must not run, by its id."""
    halt: tuple[HaltReason, str] | None = None


class HostedGuard(Guard):
    """Use `rule`, and not `check`. Each call of it is a new attempt, even with the same history."""

    def __init__(self, policy: Policy) -> None:
        self.reported: list[tuple[type[Event], dict[str, Any]]] = []
        """The class and fields of the monitors' own events, until the caller clears them."""
        reported = self.reported
        self._start(policy, lambda kind, **fields: reported.append((kind, fields)))
        self._seconds_ahead = 0.0

    @property
    def turns(self) -> int:
        return self._core.state.turns

    def copy(self) -> Self:
        twin = self.load(self.dump())
        twin._seconds_ahead = self._seconds_ahead
        return twin

    def rule(
        self, history: Sequence[Message], keys: Sequence[str], reply: Reply, policy: Policy, now: float
    ) -> Ruling:
        """Judge a reply. `history` is its request without our notes, and `keys` are its `history_keys`."""
        core = self._core
        if policy != core.policy:
            core.configure(policy)
        news = core.follow(history, keys, background=False, retry=reply.is_retry)
        # A framework runs the calls that it is given, so the same request again is another run's.
        core.history.forget_deliveries()
        made = self._catch_up(news, now)
        now += self._seconds_ahead
        chosen = None
        if not core.state.halt:
            made += direct.review_reply(
                core,
                Done(reply.message, reply.finish),
                history,
                now,
                may_repeat=news.interrupted or not reply.is_free_form,
                may_be_empty=not reply.is_free_form,
            )
            chosen = self._conclude(reply.message, made, now)
        core.evidence.trim(EVIDENCE_CHARS)
        return self._within_means(chosen, reply)

    def _catch_up(self, news: News, now: float) -> list[Intervention]:
        """Give the monitors what is new. After a restart, that has steps whose times nobody knows.

        Those whose results say that something is under way are taken to have had a pause, so that a poll can
        go on. The Guard's clock is put ahead to make room for the pauses.
        """
        is_undated = False

        def dated(seen: Observation) -> Observation:
            nonlocal is_undated
            is_undated |= isinstance(seen, Committed)
            if is_undated and isinstance(seen, Results) and any(map(_is_pending, seen.results)):
                self._seconds_ahead += _PAUSE_SECONDS
            return replace(seen, time=now + self._seconds_ahead)

        blocked = {message.tool_call_id for message in news.messages if is_note(message.text)}
        return direct.observe_news(self._core, news, "person", now, blocked, dated)

    def _within_means(self, chosen: Intervention | None, reply: Reply) -> Ruling:
        core, calls = self._core, [call.id for call in reply.message.tool_calls]
        if chosen and chosen.action == "abort" and not (reply.can_retry or calls):
            finding = chosen.finding
            if finding.monitor == "stream" and finding.channel == "text" and not finding.structured:
                core.halt("loop", f"{finding.evidence}, and this reply cannot be asked for again")
        if halt := core.state.halt:
            refused = dict.fromkeys(calls, core.notes.write("block", halt[1], core.policy))
            return Ruling(action="halt", intervention=chosen, refused=refused, halt=halt)
        if chosen is None or chosen.action is None:
            return Ruling(intervention=chosen)
        if chosen.action == "steer":
            return Ruling(action="steer", intervention=chosen, note=chosen.note)
        if chosen.action == "abort" and reply.can_retry:
            return Ruling(action="abort", intervention=chosen, note=chosen.note)

        evidence, at_fault = chosen.finding.evidence, chosen.finding.call_ids or calls
        if reply.can_retry and reply.unblockable and set(at_fault) == set(calls):
            note = core.notes.write("abort", evidence, core.policy)
            return Ruling(action="abort", intervention=chosen, note=note)
        if not (stopped := [id_ for id_ in at_fault if id_ not in reply.unblockable]):
            note = core.notes.write("steer", evidence, core.policy)
            return Ruling(action="steer", intervention=chosen, note=note)
        is_written = chosen.action == "block" and chosen.note
        refused = dict.fromkeys(stopped, is_written or core.notes.write("block", evidence, core.policy))
        return Ruling(action="block", intervention=chosen, refused=refused)


def _is_pending(result: ToolResult) -> bool:
    return not result.blocked and classify(result.text, read_call(result.call)).pending
