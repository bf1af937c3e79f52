"""Runs an agent's code, which is its own `main` or the built-in loop, until its answer is accepted."""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, cast

import anyio
import anyio.lowlevel

from supervisor._agents.calls import Calls
from supervisor._agents.completion import Misfit, with_typed_finish
from supervisor._agents.mailbox import Envelope
from supervisor._agents.outcome import NoOutput, as_text
from supervisor._agents.output_type import Answer, Invalid, OutputType
from supervisor._agents.prompts import as_prompt
from supervisor._agents.state import RunState
from supervisor._guard.silence import follows_results
from supervisor._journal.records import Packed
from supervisor._turn.output import Sink
from supervisor._turn.requests import TranscriptRequests
from supervisor._turn.structured import StructuredOutput
from supervisor._turn.turn import SupervisedTurn
from supervisor.checks._checklist import Unmet
from supervisor.errors import ConfigError
from supervisor.messages import Message

_LATE_STEER = "late steer"


class AgentLoop:
    """One start of an agent. The built-in loop takes these steps directly, and `main` through a `Context`."""

    def __init__(self, run: RunState) -> None:
        self._run = run
        self._session = run.session
        self.calls = Calls(run)
        self.closed = False
        self.scopes: set[anyio.CancelScope] = set()
        """Those of the context's calls in progress, which `close` cancels."""
        self._work = anyio.CancelScope()
        """The scope of the current call of the agent's code, which a `Mentions` stop condition cancels."""
        self._concluding = False
        """A `Mentions` stop condition was met, and only an answer of the output type is still wanted."""
        self._conforming = False
        """`main` has returned, and the model is being asked for the output type."""

    async def run_until_accepted(self, main: Callable[[], Awaitable[Any]] | None) -> Any:
        """Return the agent's output once it has the output type, and has passed the checklist."""
        run, kind = self._run, self._run.agent._output_type
        await run.completion.begin()
        await run.session.replay_evidence()
        while True:
            await run.control.ready()
            with anyio.CancelScope() as self._work:
                work = (main or self._built_in)()
                if not inspect.isawaitable(work):
                    raise ConfigError("main: expected an async function that takes a Context")
                output = await work
            await anyio.lowlevel.checkpoint_if_cancelled()
            if main is None and run.completion.stage == "idle":
                return run.completion.output
            if mentioned := self._work.cancel_called:
                output = self._last_reply()
            while True:
                answer: Answer | Misfit = Answer(as_text(output) or "", output)
                if kind and main:
                    output, answer = await self._conform(output, kind)
                elif kind:
                    answer = run.completion.read(output or "")
                    self._concluding = isinstance(answer, Misfit)
                if not (accepted := await self._passes(answer)):
                    break
                recalled = run.steps.recall(_LATE_STEER)
                steered = run.mailbox.steered and self._last_reply() is not None
                if not (recalled or steered) or mentioned or self._work.cancel_called:
                    if kind:
                        run.completion.accept(accepted)
                    return accepted.value
                output = await self._answer_late_steer(output, recalled[1].outcome if recalled else None)

    def close(self) -> None:
        self.closed = True
        self.calls.give_up()
        for scope in self.scopes:
            scope.cancel()

    async def take_turn(self) -> Message:
        """Return the model's committed reply. A turn that a halt pauses starts again after the pause."""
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
            router, structured = requests.router(), None
            # What `main` asks of the model need not be the output.
            if kind and (not run.agent.main or self._conforming):
                invalid, history = run.completion.invalid_answers, self._session.transcript.messages
                sent_back = bool(invalid) and history[-1].role == "user"
                structured = StructuredOutput(
                    kind.schema, router, invalid_answers=invalid, was_sent_back=sent_back
                )
            # An answer that was rejected may be given again, and the checklist judges that. Different
            # questions often have the same typed answer.
            may_repeat = bool(run.completion.missing or structured)
            sink = Sink(run.items.publish)
            turn = SupervisedTurn(
                self._session,
                requests,
                router,
                sink,
                may_repeat=may_repeat,
                on_answer=run.provider_answered,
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

    async def _built_in(self) -> Any:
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
                if not (await self.take_turn()).tool_calls:
                    completion.stage = "claimed"
            elif completion.stage == "claimed":
                answer = completion.read(_answer(transcript.messages, completion.finish))
                if isinstance(answer, Misfit) and self._session.budget.concluded(self._session.loopy_value):
                    self._concluding = True
                if accepted := await self._passes(answer):
                    completion.accept(accepted)
            elif self._concluding:
                return completion.output
            elif mailbox.envelopes or (run.agent.interactive and run.life.takes_messages):
                try:
                    await self.add_prompt(await self.receive(bool))
                except EOFError:
                    return completion.output
            else:
                return completion.output

    async def _answer_late_steer(self, output: Any, recalled: Packed | None) -> Any:
        """`main` has returned with a steer unread, so the model answers it here, with the agent's tools.

        If `main` returned the last reply or its text, the new reply takes that place.
        """
        run, transcript = self._run, self._session.transcript
        run.steps.diverge()
        is_the_reply = isinstance(output, Message | str) and as_text(output) == self._last_reply()
        if recalled:
            is_the_reply = recalled.data
        else:
            run.steps.record(_LATE_STEER, Packed(is_the_reply))
        with anyio.CancelScope() as self._work:
            await self._answer_outside_main()
            if is_the_reply:
                return transcript.messages[-1] if isinstance(output, Message) else self._last_reply()
        return output

    async def _conform(self, output: Any, kind: OutputType) -> tuple[Any, Answer]:
        """Give what `main` returned the output type, and return it with the text or value that it came from.

        The model puts its own text right without `main`, whose work would otherwise be done again.
        """
        run, completion = self._run, self._run.completion
        if not isinstance(output, Message | str) or self._last_reply() is None:
            try:
                return output, kind.read(output) if isinstance(output, str) else kind.take(output)
            except Invalid as error:
                detail = f"main returned a {type(output).__name__} that does not fit the output type: {error}"
                raise NoOutput("failed", "invalid_output", detail) from None
        # A resume may find that the text has been sent back already.
        was_sent_back = completion.invalid_answers > 0
        while isinstance(answer := completion.read(as_text(output) or ""), Misfit):
            run.steps.diverge()
            if not was_sent_back:
                if self._session.intents.known:
                    await self.calls.close_batch()
                await self._send_back([answer])
            was_sent_back, self._conforming = False, True
            with anyio.CancelScope() as self._work:
                await self._answer_outside_main()
            await anyio.lowlevel.checkpoint_if_cancelled()
            output, self._conforming = self._last_reply(), False
        return output, answer

    async def _answer_outside_main(self) -> None:
        run, transcript = self._run, self._session.transcript
        while run.mailbox.steered or transcript.unanswered or transcript.messages[-1].role != "assistant":
            await (self.calls.run_batch() if transcript.unanswered else self.take_turn())

    def _last_reply(self) -> str | None:
        history = reversed(self._session.transcript.messages)
        return next((each.text for each in history if each.role == "assistant"), None)

    async def _passes(self, answer: Answer | Misfit) -> Answer | None:
        """Return an answer that has the output type and passes the checklist, or send the agent back."""
        if not (unmet := await self._run.completion.review(answer)):
            return cast(Answer, answer)
        self._run.steps.clear()
        await self._send_back(unmet)
        return None

    async def _send_back(self, unmet: Sequence[Unmet]) -> None:
        run = self._run
        with run.control.halting():
            await run.completion.send_back(unmet)
            run.session.ensure_running(new_turn=True)
        await run.control.ready()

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


def _answer(history: Sequence[Message], finish: str | None) -> str:
    """The last reply. If that was left empty on purpose, the model gave its answer beside its last calls."""
    if history[-1].text.strip() or finish != "stop":
        return history[-1].text
    return (follows_results(history[:-1]) or history[-1]).text
