"""Putting this process's requests for approval to a person."""

from collections.abc import Callable
from contextlib import AbstractContextManager, closing, nullcontext

import anyio
from anyio.abc import TaskStatus

from supervisor._agents.state import RunState
from supervisor._agents.supervisor import Supervisor
from supervisor._cli.output import Output, error_writer
from supervisor._cli.question import Decision, Question
from supervisor._cli.requests import as_note, has_expired, shown
from supervisor._cli.terminal import Terminal
from supervisor._cli.text import complain
from supervisor.errors import SupervisorError
from supervisor.events import ApprovalDecided, ApprovalRequested, RunRestarted

_NEWS = (ApprovalRequested, ApprovalDecided, RunRestarted)
_BACKGROUND_SECONDS = 0.25
_STARTLED_SECONDS = 1.5
"""An answer that was on its way when its question was dropped must not reach the next question."""
_NO_ONE = "there is no one to ask"

Aside = Callable[[], AbstractContextManager[None]]


class _Requests:
    """They are read from the runs, since one that is resumed does not announce its requests again."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._active = supervisor._runtime.active
        self._told: set[ApprovalRequested] = set()

    def pending(self) -> list[ApprovalRequested]:
        """The oldest is first."""
        launched = (run for run in self._active.values() if not run.parent and _takes_answers(run))
        requests = (each for run in launched for each in run.approvals.pending if not has_expired(each))
        return sorted(requests, key=lambda request: request.time)

    def is_pending(self, request: ApprovalRequested) -> bool:
        run = self._active.get(request.run)
        return run is not None and _takes_answers(run) and run.approvals[request.call_id].outcome is None

    def take_new(self) -> list[ApprovalRequested]:
        pending, told = self.pending(), self._told
        self._told = set(pending)
        return [request for request in pending if request not in told]


def _takes_answers(run: RunState) -> bool:
    return not (run.life.over or run.life.resumable)


async def announce_requests(supervisor: Supervisor, file: str, *, task_status: TaskStatus[None]) -> None:
    """Give each request and its commands on standard error, until the supervisor closes."""
    requests, errors = _Requests(supervisor), error_writer()
    async with supervisor.subscribe(_NEWS) as news:
        task_status.started()
        async for _ in news:
            for request in requests.take_new():
                errors.write(as_note(request, file))
            await errors.keep_up(until=lambda: supervisor._runtime.closing)


class Asker:
    """Asks at the terminal if there is one, and otherwise gives the commands that answer.

    `file` is what those know the journal by. With no journal either, it denies.
    """

    def __init__(self, supervisor: Supervisor, output: Output, file: str | None) -> None:
        self._supervisor, self._output, self._file = supervisor, output, file
        self._requests, self._errors = _Requests(supervisor), error_writer()
        self._terminal = Terminal.find()
        self._aside: Aside = nullcontext

    def share_screen(self, aside: Aside) -> None:
        """What is written to the terminal is then written inside `aside`."""
        self._aside = aside

    async def run(self) -> None:
        """Go on until cancelled."""
        async with self._supervisor.subscribe(_NEWS) as news:
            while True:
                if not (self._terminal or self._file):
                    await self._deny_all()
                self._tell()
                if not (self._terminal and (pending := self._requests.pending())):
                    await anext(news)
                elif self._terminal.is_ours:
                    with self._aside():
                        await self._ask(self._terminal, pending[0])
                else:
                    await anyio.sleep(_BACKGROUND_SECONDS)

    def _tell(self) -> None:
        """Standard error hears of each new request, unless it is a terminal that is about to ask."""
        at_hand = self._terminal is not None and self._terminal.is_ours
        if at_hand and self._errors.isatty():
            return
        for request in self._requests.take_new():
            if self._file:
                self._say(as_note(request, self._file))
            elif self._terminal and not at_hand:
                self._say(f"note: {shown(request)}  To answer, bring this job to the foreground.\n")

    def _say(self, text: str) -> None:
        if self._errors.isatty() and self._output.isatty():
            with self._aside():
                self._output.write(text)
        else:
            self._errors.write(text)

    async def _deny_all(self) -> None:
        fix = "to answer such calls, use a terminal, or give the config a journal"
        for request in self._requests.pending():
            if self._requests.is_pending(request):
                complain("note", f"{request.caller}'s call to {request.tool} is denied: {_NO_ONE}; {fix}")
                await self._answer(request, Decision(approved=False, reason=_NO_ONE))

    async def _ask(self, terminal: Terminal, request: ApprovalRequested) -> None:
        """Return when the request has an outcome, or the terminal is no longer ours."""
        with closing(Question(terminal, self._output, request)) as question:
            await question.put()
            while terminal.is_ours:
                if not self._requests.is_pending(request):
                    question.say(f"Call {request.call_id} no longer waits for your answer.")
                    await anyio.sleep(_STARTLED_SECONDS)
                    return
                self._tell()
                try:
                    decision = await question.poll()
                except EOFError:
                    self._terminal = None
                    question.say("The input has ended, so no more is asked here.")
                    return
                if decision:
                    if refusal := await self._answer(request, decision):
                        question.say(f"Your answer was not taken: {refusal}.")
                    return

    async def _answer(self, request: ApprovalRequested, decision: Decision) -> SupervisorError | None:
        run, call = self._supervisor.get_run(request.run), request.call_id
        try:
            await (run.approve(call) if decision.approved else run.deny(call, decision.reason))
        except SupervisorError as refusal:
            return refusal
        return None
