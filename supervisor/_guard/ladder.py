"""The intervention protocol, as one state machine.

    hint ─▶ steer
    warn ─▶ steer ─▶ abort or block ─▶ escalate ─▶ … ─▶ halt
    stop ──────────▶ abort or block ─▶ escalate ─▶ … ─▶ halt

Every path ends: only progress or a person moves a run back down, and a person cannot be a nudge that is
the same each time.
"""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from supervisor.detect._types import SEVERITIES, Finding
from supervisor.events import Action
from supervisor.policy import Policy

PERSON_REPEATS = 3
"""How many times in a row a person may send the same words before they count as an automatic nudge."""
_RECENT_PROMPTS = 12

Source = Literal["person", "code", "aside", "background"]
"""Who wrote a prompt. `code` is an agent, and an `aside` came between results and the reply to them.

Both count as a person's only while they are new, since a program can alternate its prompts for ever.
"""


class Ladder(Struct, frozen=True, omit_defaults=True):
    """Where a run stands."""

    strikes: int = 0
    """Since the last progress."""
    stops: int = 0
    """Aborts and blocks on this rung, since the last progress."""
    rung: int = 0
    """The position in the fallback chain that attempts start from."""
    healthy: int = 0
    """Turns with progress since the last strike."""
    halted: bool = False
    quiet_until: int = 0
    """The first turn that may carry another hint."""
    prompts: tuple[str, ...] = ()
    """Digests of the latest prompts."""
    person: bool = False
    """Whether the last prompt was a person's."""
    halted_in_stream: bool = False
    """An observed run would last have been halted for a loop inside a reply."""
    chosen: int = 0
    """The rung that a person asked for. It outlasts their messages, until the run is healthy."""
    owed: bool = False
    """No request has been made since they asked, so what happens meanwhile is the last provider's doing."""


class Prompted(Struct, frozen=True):
    """A message in the user role arrived. Equal messages have equal digests."""

    digest: str
    source: Source = "person"


class Suspected(Struct, frozen=True):
    """A monitor found something in `turn`, while the provider at `position` of `providers` was answering."""

    finding: Finding
    turn: int = 0
    position: int = 0
    providers: int = 1
    accomplished: bool = False
    """There is no attempt to stop, so a strike that neither escalates nor halts only steers."""


class Progressed(Struct, frozen=True):
    """Something new came of the last turn."""


class Exhausted(Struct, frozen=True):
    """The run cannot go on, for a reason that is not a strike."""


class Chosen(Struct, frozen=True):
    """A person asks for a fallback."""

    rung: int


class Asked(Struct, frozen=True):
    """A request starts from the rung that a person chose."""


Input = Prompted | Suspected | Progressed | Exhausted | Chosen | Asked


class Decision(Struct, frozen=True):
    """`action` is the furthest step taken. `effect` is what happens to the attempt itself."""

    action: Action | None = None
    effect: Literal["stand", "block", "abort"] = "stand"
    is_moot: bool = False
    """The run is only observed, and would have been halted for this loop already."""


NOTHING = Decision()


def strongest(findings: Iterable[Finding | None]) -> Finding | None:
    """Pick the finding to act on. An abort outranks a block, since a block lets the reply into history."""
    if not (found := list(filter(None, findings))):
        return None
    return max(found, key=lambda finding: (SEVERITIES.index(finding.severity), not finding.call_ids))


def advance(state: Ladder, happened: Input, policy: Policy) -> tuple[Ladder, Decision]:
    """Return the next state, and what to do now."""
    match happened:
        case Prompted():
            return _prompted(state, happened), NOTHING
        case Suspected() if policy.observe_only:
            return _rehearsed(state, happened, policy)
        case Suspected():
            return _suspected(state, happened, policy)
        case Progressed() if state.owed:
            return replace(state, strikes=0, stops=0), NOTHING
        case Progressed():
            healthy = state.healthy + 1
            if healthy >= policy.return_after:
                state = replace(state, rung=0, chosen=0)
            return replace(state, strikes=0, stops=0, healthy=healthy), NOTHING
        case Chosen(rung):
            return replace(state, rung=rung, chosen=rung, stops=0, healthy=0, owed=True), Decision("escalate")
        case Asked():
            return replace(state, owed=False), NOTHING
        case Exhausted():
            return replace(state, halted=True), Decision("halt")


def reopened(state: Ladder) -> Ladder:
    """Return to the foot of the ladder, but keep the prompts by which a nudge is recognised."""
    foot = Ladder(quiet_until=state.quiet_until, prompts=state.prompts, person=True)
    if not state.chosen:
        return foot
    return replace(foot, rung=state.chosen, chosen=state.chosen, healthy=state.healthy, owed=state.owed)


def _prompted(state: Ladder, prompt: Prompted) -> Ladder:
    if prompt.source == "background":
        return replace(state, person=False)
    earlier = state.prompts
    if prompt.source == "aside":
        automatic = prompt.digest in earlier
    else:
        window = earlier[-PERSON_REPEATS:] if prompt.source == "person" else earlier
        answers_a_strike = earlier[-1:] == (prompt.digest,) and state.strikes > 0 and not state.halted
        automatic = answers_a_strike or window.count(prompt.digest) >= PERSON_REPEATS
    state = replace(state, prompts=(*earlier, prompt.digest)[-_RECENT_PROMPTS:], person=False)
    return state if automatic else reopened(state)


def _rehearsed(state: Ladder, suspicion: Suspected, policy: Policy) -> tuple[Ladder, Decision]:
    """An observed run goes on past its halt. Only a loop of the other sort, of text or of steps, is news."""
    is_past_halt = state.stops >= policy.halt_after and state.rung + 1 >= suspicion.providers
    in_stream = suspicion.finding.monitor == "stream"
    if is_past_halt and in_stream != state.halted_in_stream and suspicion.finding.severity != "hint":
        state, is_past_halt = replace(state, strikes=0, stops=0), False
    state, decision = _suspected(state, suspicion, policy)
    if is_past_halt:
        return state, replace(decision, is_moot=True)
    return replace(state, halted_in_stream=in_stream) if decision.action == "halt" else state, decision


def _suspected(state: Ladder, suspicion: Suspected, policy: Policy) -> tuple[Ladder, Decision]:
    finding = suspicion.finding
    quiet_until = suspicion.turn + policy.note_gap + 1
    if finding.severity == "hint":
        if suspicion.turn < state.quiet_until:
            return state, NOTHING
        return replace(state, quiet_until=quiet_until), Decision("steer")

    state = replace(state, strikes=state.strikes + 1, healthy=0, quiet_until=quiet_until)
    if finding.severity == "warn" and state.strikes == 1:
        return state, Decision("steer")

    action: Literal["block", "abort"] = "block" if finding.call_ids else "abort"
    effect: Literal["stand", "block", "abort"] = "stand" if suspicion.accomplished else action
    if state.owed and suspicion.position < state.rung:
        return state, Decision(action, effect)  # The fallback has yet to have its turn.
    state = replace(state, stops=state.stops + 1)
    # A fault may have moved the attempt past the rung, or back before it.
    above = max(state.rung, suspicion.position) + 1
    if above < suspicion.providers:
        if finding.severity == "escalate" or state.stops >= policy.escalate_after:
            return replace(state, rung=above, stops=0), Decision("escalate", effect)
    elif state.stops >= policy.halt_after:
        return replace(state, halted=not policy.observe_only), Decision("halt", effect)
    return state, Decision("steer" if suspicion.accomplished else action, effect)
