"""Delivering a message to a run, and what that does to one that has stopped."""

from typing import Any

import anyio.lowlevel
from msgspec.structs import replace

from supervisor._agents.mailbox import Envelope
from supervisor._agents.prompts import as_prompt
from supervisor._agents.runtime import Runtime
from supervisor._agents.state import RunState
from supervisor._journal.records import Packed
from supervisor.errors import UsageError
from supervisor.messages import Message


async def send(runtime: Runtime, to: RunState, envelope: Envelope) -> None:
    """Deliver a message from outside any agent, and wait until it is durable."""
    envelope = addressed(to, envelope)
    await _wait_for_room(to, to)
    deliver(runtime, to, envelope)
    await to.session.recorder.commit()


async def relay(
    runtime: Runtime, sender: RunState, to: RunState, body: Any, digest: str | None, step: str
) -> None:
    """Deliver one agent's message to another. The message and the record that it was sent are one write."""
    envelope, session = addressed(to, Envelope(body, "code")), sender.session
    await _wait_for_room(to, sender)
    deliver(runtime, to, envelope)
    sender.steps.record(step, Packed(None))
    to.session.recorder.seal()
    session.recorder.seal()
    if digest:
        _check_bounce(runtime, sender, to, digest)
    await session.recorder.commit()


def addressed(to: RunState, envelope: Envelope) -> Envelope:
    """Put a message in the form that the run reads. Raises `ConfigError` if it cannot be read or stored."""
    if to.agent.main is None or not envelope.can_be_received:
        envelope = replace(envelope, body=as_prompt(envelope.body))
    if to.session.recorder.active:
        envelope.stored()
    return envelope


def reopens(run: RunState, envelope: Envelope, status: str, reason: str | None) -> bool:
    if envelope.source != "person" or run.session.recorder.error:
        return False
    if status != "halted":
        return reason == "providers_unavailable"
    return not (
        isinstance(envelope.body, str | Message) and run.session.guard.is_a_nudge(as_prompt(envelope.body))
    )


async def _wait_for_room(to: RunState, sender: RunState) -> None:
    await anyio.lowlevel.checkpoint()
    while True:
        if to.mailbox_full:
            await to.mailbox.changed.wait()
        elif to.life.ending:
            await to.control.changed.wait()
        elif held := next((run for run in (to, sender) if run.session.recorder.held), None):
            await held.session.recorder.released()
        else:
            return


def deliver(runtime: Runtime, to: RunState, envelope: Envelope) -> None:
    result = to.life.result
    if result and runtime.get(to.id) not in (None, to):
        raise UsageError(f"run {to.id} was resumed since; use the Run that resume returned")
    if result and reopens(to, envelope, result.status, result.reason):
        to.driver.reopen(envelope)
    elif not to.life.takes_messages and not (envelope.steering and result is None):
        state = "halted until a person writes something new" if to.status == "halted" else to.status
        raise UsageError(f"run {to.id} takes no more messages: it is {state if result else 'ending'}")
    elif to.life.paused and to.session.halt_error and reopens(to, envelope, "halted", None):
        to.mailbox.put(replace(envelope, steering=envelope.steering or to.agent.main is None))
        to.control.unpause()
    else:
        to.mailbox.put(envelope)


def _check_bounce(runtime: Runtime, sender: RunState, to: RunState, digest: str) -> None:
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
    if session.halt_error and not sender.life.paused:
        _halt_partners(runtime, sender, finding.evidence)


def _halt_partners(runtime: Runtime, run: RunState, evidence: str) -> None:
    """Halt the other ends of a repeating exchange, which would wait for ever for its next round."""
    for partner in map(runtime.active.get, run.session.guard.ping_pong.partners):
        if partner and partner.session.guard.ping_pong.repeating and not partner.session.halt_error:
            partner.control.halt("loop", evidence)
            _halt_partners(runtime, partner, evidence)
