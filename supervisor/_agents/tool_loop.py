"""The built-in agent. All that it knows is in its run, so it can be started again at any point."""

from supervisor._agents.context import Context


async def tool_loop(ctx: Context) -> str | None:
    """Answer each message in turn. Those that come during the work join the history between its steps."""
    runner, transcript = ctx._runner, ctx._session.transcript
    mailbox = runner.mailbox
    while True:
        if transcript.unanswered:
            await ctx.call_tools()
            while letter := mailbox.take():
                await ctx._prompt(letter)
        elif runner.stage == "working":
            if not (await ctx.generate()).tool_calls:
                runner.stage = "claimed"
        elif runner.stage == "claimed":
            if await runner.passes(answer := transcript.messages[-1].text):
                runner.accept(answer)
        elif mailbox.letters or (runner.agent.interactive and not mailbox.closed):
            try:
                await ctx._prompt(await ctx._next_letter(bool))
            except EOFError:
                return runner.output
        else:
            return runner.output
