"""The built-in loop, which runs an agent that has no `main`."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import anyio.lowlevel

from supervisor._agents.actions import Actions
from supervisor._agents.completion import Misfit
from supervisor._agents.custom_main import CustomMain
from supervisor._agents.output_type import Answer
from supervisor._guard.silence import follows_results
from supervisor.messages import Message


class AgentLoop(Actions):
    """One start of an agent."""

    _concluding = False
    """A `Mentions` stop condition was met, and only an answer of the output type is still wanted."""

    async def run_until_accepted(self, main: Callable[[], Awaitable[Any]] | None) -> Any:
        """Return the agent's output once it has the output type, and has passed the checklist."""
        await self._run.completion.begin()
        await self._session.replay_evidence()
        return await (CustomMain(self._run, self).run(main) if main else self._built_in())

    async def _built_in(self) -> Any:
        completion, kind = self._run.completion, self._run.agent._output_type
        while True:
            await self._run.control.ready()
            with self.until_mentioned():
                await self._answer_messages()
            await anyio.lowlevel.checkpoint_if_cancelled()
            if completion.stage == "idle":
                return completion.output
            # A mention has ended the work, so the last reply is the answer.
            text = reply.text if (reply := self.last_reply()) else None
            answer = completion.read(text or "") if kind else Answer(text or "", text)
            self._concluding = isinstance(answer, Misfit)
            if accepted := await self.claim(answer):
                if kind:
                    completion.accept(accepted)
                return accepted.value

    async def _answer_messages(self) -> None:
        """Answer each message in turn. Those that come during the work join the history between its steps.

        All that this loop knows is in its run, so it can be started again at any point.
        """
        run, transcript = self._run, self._session.transcript
        mailbox, completion = run.mailbox, run.completion
        while True:
            if transcript.unanswered:
                await run.control.ready()
                await self.calls.run_batch()
                while envelope := mailbox.take():
                    await self.add_prompt(envelope)
            elif completion.stage == "working":
                if not (await self.take_turn(for_output=True)).tool_calls:
                    completion.stage = "claimed"
            elif completion.stage == "claimed":
                answer = completion.read(_answer(transcript.messages, completion.finish))
                if isinstance(answer, Misfit) and self._session.budget.concluded(self._session.loopy_value):
                    self._concluding = True
                if accepted := await self.claim(answer):
                    completion.accept(accepted)
            elif self._concluding:
                return
            elif mailbox.envelopes or (run.agent.interactive and run.life.takes_messages):
                try:
                    await self.add_prompt(await self.receive(bool))
                except EOFError:
                    return
            else:
                return


def _answer(history: Sequence[Message], finish: str | None) -> str:
    """The last reply. If that was left empty on purpose, the model gave its answer beside its last calls."""
    if history[-1].text.strip() or finish != "stop":
        return history[-1].text
    return (follows_results(history[:-1]) or history[-1]).text
