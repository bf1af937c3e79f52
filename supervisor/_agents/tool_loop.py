"""Runs an agent's code, which is its own `main` or the built-in loop, until its answer is accepted."""

import inspect
from typing import Any

import anyio.lowlevel

from supervisor._agents.context import Context
from supervisor._agents.outcome import as_text
from supervisor.errors import ConfigError


async def run_until_accepted(ctx: Context) -> Any:
    """Return the agent's output once it has passed the checklist."""
    run = ctx._state
    await run.completion.begin()
    await run.session.replay_evidence()
    while True:
        await run.control.ready()
        with ctx._new_work_scope() as scope:
            work = (run.agent.main or _tool_loop)(ctx)
            if not inspect.isawaitable(work):
                raise ConfigError("main: expected an async function that takes a Context")
            output = await work
        await anyio.lowlevel.checkpoint_if_cancelled()
        if run.agent.main is None and run.completion.stage == "idle":
            return run.completion.output
        if scope.cancel_called:
            replies = (m for m in reversed(run.session.transcript.messages) if m.role == "assistant")
            output = next((reply.text for reply in replies), None)
        if await _passes(ctx, as_text(output) or ""):
            return output


async def _tool_loop(ctx: Context) -> str | None:
    """Answer each message in turn. Those that come during the work join the history between its steps.

    All that this loop knows is in its run, so it can be started again at any point.
    """
    run, transcript = ctx._state, ctx._session.transcript
    mailbox, completion = run.mailbox, run.completion
    while True:
        if transcript.unanswered:
            await ctx.call_tools()
            while envelope := mailbox.take():
                await ctx._prompt(envelope)
        elif completion.stage == "working":
            if not (await ctx.generate()).tool_calls:
                completion.claim()
        elif completion.stage == "claimed":
            if await _passes(ctx, answer := transcript.messages[-1].text):
                completion.accept(answer)
        elif mailbox.envelopes or (run.agent.interactive and run.life.takes_messages):
            try:
                await ctx._prompt(await ctx._next_envelope(bool))
            except EOFError:
                return completion.output
        else:
            return completion.output


async def _passes(ctx: Context, answer: str) -> bool:
    """Check an answer against the checklist, and send the agent back to work if it fails."""
    run = ctx._state
    if not (unmet := await run.completion.review(answer)):
        return True
    run.completion.expect_reply()
    run.steps.clear(opened=ctx._opening is None)
    with run.control.halting():
        await run.completion.send_back(unmet)
        run.session.ensure_running(new_turn=True)
    await run.control.ready()
    return False
