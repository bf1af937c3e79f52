"""Saves and restores what a launched run has besides its session."""

from typing import TYPE_CHECKING

from supervisor._agents.mailbox import Envelope
from supervisor._agents.outcome import stored_result
from supervisor._agents.values import unpack
from supervisor._journal.records import (
    AgentState,
    Checkpoint,
    State,
)
from supervisor._journal.store import Head
from supervisor._turn.snapshot import Queued, Saved, restore, snapshot

if TYPE_CHECKING:
    from supervisor._agents.runner import Runner


def snapshot_run(run: "Runner") -> tuple[Head, State]:
    completion, outcome, halt = run.completion, run.outcome, run.session.halt_error
    state = AgentState(
        run.finishing,
        run.gate.paused,
        run.stage,
        run.finish,
        completion.baseline,
        tuple(sorted(completion.satisfied)),
        completion.fewest_missing,
        completion.missing,
        run.restarts,
    )
    if outcome and outcome.status != "suspended":
        return snapshot(run.session, outcome.status, (outcome.reason, outcome.detail), state)
    if run.gate.paused:
        return snapshot(run.session, "paused", (run.gate.paused, str(halt) if halt else None), state)
    return snapshot(run.session, "waiting" if run.waiting else "running", (None, None), state)


def restore_run(run: "Runner", saved: Saved | Queued) -> None:
    if isinstance(saved, Queued):
        head, run.queued = saved.run.head, saved
        run.session.recorder.version = saved.run.version
        run.session.reporter.seq = run.session.reporter.published = saved.run.seq
        run.outcome = run.result = stored_result(head, None)
        return
    restore(run.session, saved)
    head, state, completion = saved.run.head, saved.state.agent or AgentState(), run.completion
    run.finishing, run.gate.paused, run.stage = state.finishing, state.paused, state.stage
    run.finish, run.restarts = state.finish, state.restarts
    completion.baseline, completion.satisfied = state.baseline, set(state.satisfied)
    completion.fewest_missing, completion.missing = state.fewest_missing, state.missing
    run.task = Envelope.load(saved.task) if saved.task else None
    run.mailbox.letters = {key: Envelope.load(letter) for key, letter in saved.letters}
    run.steps.restore(saved.steps, saved.checkpoint or Checkpoint())
    run.orphans = {child.id: child.head.agent for child in saved.children}
    output = unpack(saved.output) if saved.output else None
    run.output = output if isinstance(output, str) else None
    run.left_waiting = head.status == "waiting"
    run.outcome = run.result = stored_result(head, output)
    if run.result:
        run.mailbox.closed = run.items.ended = run.session.reporter.feed.ended = True
