"""Runs an agent's own `main`, and settles what is left when that returns.

The model puts right a text that does not have the output type, and answers a steer that `main` left unread.
It does both without `main`, whose work would otherwise be done again. Only the checklist sends `main` back.

The answer to a late steer replaces the output if `main` returned the last reply, its text, or the value of
the output type that it holds. Any other output stands.
"""

import inspect
from collections.abc import Awaitable, Callable
from typing import Any

import anyio.lowlevel

from supervisor._agents.actions import Actions
from supervisor._agents.completion import Misfit
from supervisor._agents.outcome import NoOutput, as_text
from supervisor._agents.output_type import Answer, Invalid
from supervisor._agents.state import RunState
from supervisor._journal.records import Packed
from supervisor.errors import ConfigError
from supervisor.messages import Message

_LATE_STEER = "late steer"


class CustomMain:
    def __init__(self, run: RunState, actions: Actions) -> None:
        self._run = run
        self._actions = actions
        self._kind = run.agent._output_type

    async def run(self, main: Callable[[], Awaitable[Any]]) -> Any:
        """Return the output once it has the output type, and has passed the checklist."""
        while True:
            await self._run.control.ready()
            with self._actions.until_mentioned():
                work = main()
                if not inspect.isawaitable(work):
                    raise ConfigError("main: expected an async function that takes a Context")
                output = await work
            await anyio.lowlevel.checkpoint_if_cancelled()
            if accepted := await self._settle(self._last_text() if self._actions.mentioned else output):
                if self._kind:
                    self._run.completion.accept(accepted)
                return accepted.value

    async def _settle(self, output: Any) -> Answer | None:
        """Return None if the checklist has sent the agent back."""
        run, actions = self._run, self._actions
        was_mentioned = actions.mentioned
        while accepted := await actions.claim(await self._conform(output)):
            recalled = run.steps.recall(_LATE_STEER)
            steered = run.mailbox.steered and actions.last_reply() is not None
            if not (recalled or steered) or was_mentioned or actions.mentioned:
                return accepted
            run.steps.diverge()
            # After a resume, the reply that `main` returned is no longer the last.
            if recalled and recalled[1].outcome:
                is_the_reply = recalled[1].outcome.data
            else:
                run.steps.record(_LATE_STEER, Packed(is_the_reply := self._is_the_reply(accepted)))
            await self._let_the_model_answer(for_output=False)
            if is_the_reply and not actions.mentioned:
                output = actions.last_reply() if isinstance(output, Message) else self._last_text()
            elif self._kind and isinstance(output, Message | str):
                output = accepted.text  # which may have been put right
        return None

    def _is_the_reply(self, answer: Answer) -> bool:
        """Whether the output is only the last reply: its text, or the value that the text stands for."""
        text = self._last_text() or ""
        if self._kind:
            read = self._run.completion.read(text)
            return isinstance(read, Answer) and as_text(read.value) == as_text(answer.value)
        return isinstance(answer.value, Message | str) and answer.text.strip() == text.strip()

    async def _conform(self, output: Any) -> Answer:
        """Give what `main` returned the output type. Raises `NoOutput` if the model cannot help with that."""
        run, actions, kind = self._run, self._actions, self._kind
        if kind is None:
            return Answer(as_text(output) or "", output)
        if not isinstance(output, Message | str) or actions.last_reply() is None:
            try:
                return kind.read(output) if isinstance(output, str) else kind.take(output)
            except Invalid as error:
                detail = f"main returned a {type(output).__name__} that does not fit the output type: {error}"
                raise NoOutput("failed", "invalid_output", detail) from None
        # A resume may find that the text has been sent back already.
        text, was_sent_back = as_text(output), run.completion.invalid_answers > 0
        while isinstance(answer := run.completion.read(text or ""), Misfit):
            run.steps.diverge()
            if not was_sent_back:
                if run.session.intents.known:
                    await actions.calls.close_batch()
                await actions.send_back([answer])
            await self._let_the_model_answer(for_output=True)
            text, was_sent_back = self._last_text(), False
        return answer

    async def _let_the_model_answer(self, *, for_output: bool) -> None:
        """Go on, with the agent's tools, until the history ends in a reply that calls none."""
        run, actions, transcript = self._run, self._actions, self._run.session.transcript
        with actions.until_mentioned():
            while run.mailbox.steered or transcript.unanswered or transcript.messages[-1].role != "assistant":
                if transcript.unanswered:
                    await actions.calls.run_batch()
                else:
                    await actions.take_turn(for_output=for_output)
        await anyio.lowlevel.checkpoint_if_cancelled()

    def _last_text(self) -> str | None:
        return as_text(self._actions.last_reply())
