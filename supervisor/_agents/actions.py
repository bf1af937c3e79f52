"""What an agent's code can do in its run, whether that code is the built-in loop or a `main`."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import anyio
import anyio.lowlevel

from supervisor._agents.calls import Calls
from supervisor._agents.completion import Misfit, with_typed_finish
from supervisor._agents.mailbox import Envelope
from supervisor._agents.output_type import Answer
from supervisor._agents.prompts import as_prompt
from supervisor._agents.state import RunState
from supervisor._turn.output import Sink
from supervisor._turn.requests import TranscriptRequests
from supervisor._turn.routing import Router
from supervisor._turn.structured import StructuredOutput
from supervisor._turn.turn import SupervisedTurn
from supervisor.checks._checklist import Unmet
from supervisor.messages import Message


class Actions:
    """They last for one start of an agent. `main` reaches them through a `Context`."""

    def __init__(self, run: RunState) -> None:
        self._run = run
        self._session = run.session
        self.calls = Calls(run)
        self.closed = False
        self.scopes: set[anyio.CancelScope] = set()
        """Those of the context's calls in progress, which `close` cancels."""
        self._work = anyio.CancelScope()

    def close(self) -> None:
        self.closed = True
        self.calls.give_up()
        for scope in self.scopes:
            scope.cancel()

    def until_mentioned(self) -> anyio.CancelScope:
        """Return a new scope for the agent's work, which a `Mentions` stop condition cancels."""
        self._work = anyio.CancelScope()
        return self._work

    @property
    def mentioned(self) -> bool:
        """Whether that has happened to the latest such scope."""
        return self._work.cancel_called

    def last_reply(self) -> Message | None:
        history = reversed(self._session.transcript.messages)
        return next((each for each in history if each.role == "assistant"), None)

    async def take_turn(self, *, for_output: bool = False) -> Message:
        """Return the model's committed reply. A turn that a halt pauses starts again after the pause.

        `for_output` says that a reply that calls no tool is to be the run's output.
        """
        run, kind = self._run, self._run.agent._output_type
        while True:
            tools = run.agent._toolbox.schemas
            requests = TranscriptRequests(
                self._session,
                with_typed_finish(tools, kind) if kind and run.agent._finishes_by_tool else tools,
                run.settings.options,
                before=self._before_attempt,
                is_overdue=lambda: bool(run.control.held_by) or run.mailbox.steered,
            )
            router = requests.router()
            structured = self._structured_output(router) if for_output else None
            turn = SupervisedTurn(
                self._session,
                requests,
                router,
                Sink(run.items.publish),
                # An answer that was rejected may be given again, and the checklist judges that. Different
                # questions often have the same typed answer.
                may_repeat=bool(run.completion.missing or structured),
                on_answer=run.provider_answered,
                wants_json=kind is not None,
                structured=structured,
            )
            with run.control.halting():
                reply = (await turn.run()).done
                run.completion.finish = reply.finish
                return reply.message

    async def add_prompt(self, envelope: Envelope) -> None:
        session = self._session
        with session.recorder.together():
            message = as_prompt(envelope.body)
            if session.intents.known:
                await self.calls.close_batch()
            self._run.completion.stage = "working"
            await session.add_prompt(message, envelope.source)
            if session.guard.state.person_asked:
                self._run.completion.invalid_answers = 0

    async def receive(
        self, wanted: Callable[[Envelope], bool], kind: Any = object, timeout: float | None = None
    ) -> Envelope:
        """Wait for a message. Raises `TimeoutError`, or `EOFError` if no more will come."""
        run, mailbox = self._run, self._run.mailbox
        await anyio.lowlevel.checkpoint()
        await self._conclude_if_mentioned()
        with anyio.fail_after(timeout):
            try:
                while (envelope := mailbox.take(wanted, kind)) is None:
                    if not run.life.takes_messages:
                        raise EOFError("the run was told to finish")
                    run.control.set_waiting(True)
                    await mailbox.changed.wait()
            finally:
                run.control.set_waiting(False)
        return envelope

    async def claim(self, answer: Answer | Misfit) -> Answer | None:
        """Return an answer that has the output type and passes the checklist, or send the agent back."""
        if not (unmet := await self._run.completion.review(answer)):
            return cast(Answer, answer)
        self._run.steps.clear()
        await self.send_back(unmet)
        return None

    async def send_back(self, unmet: Sequence[Unmet]) -> None:
        run = self._run
        with run.control.halting():
            await run.completion.send_back(unmet)
            run.session.ensure_running(new_turn=True)
        await run.control.ready()

    def _structured_output(self, router: Router) -> StructuredOutput | None:
        if (kind := self._run.agent._output_type) is None:
            return None
        invalid = self._run.completion.invalid_answers
        sent_back = bool(invalid) and self._session.transcript.messages[-1].role == "user"
        return StructuredOutput(kind.schema, router, invalid_answers=invalid, was_sent_back=sent_back)

    async def _before_attempt(self) -> None:
        await self._run.control.ready(drawing=True)
        if self._session.intents.known:
            await self.calls.close_batch()
        while self._run.mailbox.steered:
            if envelope := self._run.mailbox.take(lambda each: each.steering):
                await self.add_prompt(envelope)
        await self._conclude_if_mentioned()

    async def _conclude_if_mentioned(self) -> None:
        if self._session.budget.concluded(self._session.loopy_value):
            self._work.cancel()
            await anyio.lowlevel.checkpoint_if_cancelled()
