"""Delivering a letter to a run, and what that does to one that has stopped."""

from typing import TYPE_CHECKING, Any

import anyio.lowlevel
from msgspec.structs import replace

from supervisor._agents.mailbox import Envelope
from supervisor._agents.prompts import as_prompt
from supervisor._journal.records import Packed
from supervisor.errors import UsageError
from supervisor.messages import Message

if TYPE_CHECKING:
    from supervisor._agents.runner import Runner


async def send(to: "Runner", letter: Envelope) -> None:
    """Deliver a letter from outside any agent, and wait until it is durable."""
    letter = addressed(to, letter)
    await _room(to, to)
    deliver(to, letter)
    await to.session.recorder.commit()


async def relay(sender: "Runner", to: "Runner", body: Any, digest: str | None, step: str) -> None:
    """Deliver one agent's letter to another. The letter and the record that it was sent are one write."""
    letter, session = addressed(to, Envelope(body, "code")), sender.session
    await _room(to, sender)
    deliver(to, letter)
    sender.steps.record(step, Packed(None))
    to.session.recorder.seal()
    session.recorder.seal()
    if digest:
        _check_bounce(sender, to, digest)
    await session.recorder.commit()


def addressed(to: "Runner", letter: Envelope) -> Envelope:
    """The letter as the run will read it. Raises `ConfigError` for one that it could not read or store."""
    if to.agent.main is None or letter.steering:
        letter = replace(letter, body=as_prompt(letter.body))
    if to.session.recorder.active:
        letter.stored()
    return letter


def reopens(run: "Runner", letter: Envelope, status: str, reason: str | None) -> bool:
    if letter.source != "person" or run.session.recorder.error:
        return False
    if status != "halted":
        return reason == "providers_unavailable"
    return not (
        isinstance(letter.body, str | Message) and run.session.guard.is_a_nudge(as_prompt(letter.body))
    )


async def _room(to: "Runner", sender: "Runner") -> None:
    await anyio.lowlevel.checkpoint()
    while True:
        if to.mailbox.full:
            await to.mailbox.changed.wait()
        elif to.ending:
            await to.changed.wait()
        elif held := next((run for run in (to, sender) if run.session.recorder.held), None):
            await held.session.recorder.released()
        else:
            return


def deliver(to: "Runner", letter: Envelope) -> None:
    result = to.result
    if result and to.runtime.get(to.id) not in (None, to):
        raise UsageError(f"run {to.id} was resumed since; use the Run that resume returned")
    if result and reopens(to, letter, result.status, result.reason):
        to.reopen(letter)
    elif to.mailbox.closed and not (letter.steering and result is None):
        state = "halted until a person writes something new" if to.status == "halted" else to.status
        raise UsageError(f"run {to.id} takes no more messages: it is {state if result else 'ending'}")
    elif to.gate.paused and to.session.halt_error and reopens(to, letter, "halted", None):
        to.mailbox.put(replace(letter, steering=letter.steering or to.agent.main is None))
        to.control.unpause()
    else:
        to.mailbox.put(letter)


def _check_bounce(sender: "Runner", to: "Runner", digest: str) -> None:
    session = sender.session
    # Progress at the other end makes the exchange a new one.
    said = (digest, to.session.guard.state.progress_count)
    finding = session.guard.ping_pong.sent(
        to.id, said, session.clock(), session.policy.signature.wait_seconds
    )
    if finding is None:
        return
    with sender.control.halting():
        strike = session.decide(finding, accomplished=True)
        session.enforce(strike)
    if session.halt_error and not sender.gate.paused:
        _halt_partners(sender, finding.evidence)


def _halt_partners(run: "Runner", evidence: str) -> None:
    """They would wait for ever for the next round."""
    for partner in map(run.runtime.active.get, run.session.guard.ping_pong.partners):
        if partner and partner.session.guard.ping_pong.repeating and not partner.session.halt_error:
            partner.control.halt("loop", evidence)
            _halt_partners(partner, evidence)
