"""A launched agent: its task, and the caller's handle on it."""

import inspect
from typing import TYPE_CHECKING, Any, Literal

import anyio
import anyio.lowlevel
import msgspec
from msgspec import Struct

from supervisor._runtime import items
from supervisor._runtime.agent import Agent
from supervisor._runtime.context import Context, tool_loop
from supervisor._runtime.feed import Subscription
from supervisor._runtime.handle import Handle
from supervisor._runtime.interruption import is_interruption
from supervisor._runtime.mailbox import Letter, Mailbox
from supervisor._runtime.prompts import as_prompt
from supervisor._runtime.session import Session
from supervisor._runtime.settings import Settings
from supervisor.errors import ConfigError, ProvidersUnavailable, UsageError
from supervisor.events import RunFinished, RunRestarted, RunStarted, Status
from supervisor.messages import Item, Message, Usage
from supervisor.tools._results import describe

if TYPE_CHECKING:
    from supervisor._runtime.supervisor import Supervisor


class RunResult(Struct, frozen=True):
    """How a run ended. `reason` is a short code, `detail` says it in words, and `error` is what crashed."""

    status: Status
    output: Any
    usage: Usage
    reason: str | None = None
    detail: str | None = None
    error: BaseException | None = None


class Run(Handle):
    """Made by `Supervisor.launch` and `Context.launch`."""

    def __init__(
        self,
        supervisor: "Supervisor",
        agent: Agent,
        session: Session,
        settings: Settings,
        parent: "Run | None",
    ) -> None:
        super().__init__(session)
        self._supervisor = supervisor
        self._agent = agent
        self._settings = settings
        self._parent = parent
        self._children: set[Run] = set()
        self._mailbox = Mailbox()
        self._items = items.item_feed()
        self._release = self._items.publish
        self._context: Context | None = None
        self._waiting = False
        self._result: RunResult | None = None
        self._cancelled_for: str | None = None
        if agent.instructions:
            session.transcript.add(Message("system", agent.instructions))

    def __repr__(self) -> str:
        return f"<Run {self.id} of {self.agent!r}: {self.status}>"

    @property
    def agent(self) -> str:
        return self._agent.name

    @property
    def status(self) -> Status | Literal["running", "waiting"]:
        """`waiting` means that it is idle until a message comes."""
        if self._result:
            return self._result.status
        return "waiting" if self._waiting and not self._mailbox.letters else "running"

    def stream(self) -> Subscription[Item | Message]:
        """Live text, retractions and markers, with the committed `Message` at the end of each turn."""
        return Subscription(self._items, items.BUFFER)

    async def result(self) -> RunResult:
        """Wait for the run to end. An agent's failure is in the result, and is never raised."""
        while self._result is None:
            await self._ended.wait()
        return self._result

    async def send(self, message: Any, *, background: bool = False) -> None:
        """Put a message in the run's mailbox, waiting while that is full.

        Unless it is marked as `background` it counts as a person's: it resets the ladder, and reopens a
        run that halted or found no provider. Raises `UsageError` if the run will never read it.
        """
        await self._post(Letter(message, "background" if background else "person"))

    def finish(self) -> None:
        """Say that no more messages will come. A waiting agent answers those it has, and completes."""
        self._mailbox.close()

    def cancel(self) -> None:
        """Stop the run and its children now. Does nothing if it has ended."""
        self._cancel("cancelled")

    async def _post(self, letter: Letter) -> None:
        if self._agent.main is None:
            as_prompt(letter.body)
        await anyio.lowlevel.checkpoint()
        await self._mailbox.wait_for_room()
        while self._context is None and self._result is None:
            await self._ended.wait()
        if self._reopens(letter):
            self._reopen(letter)
        elif self._mailbox.closed:
            state = "halted until a person writes something new" if self.status == "halted" else self.status
            raise UsageError(
                f"run {self.id} takes no more messages: it is {state if self._result else 'ending'}"
            )
        else:
            self._mailbox.put(letter)

    def _reopens(self, letter: Letter) -> bool:
        if self._result is None or letter.source != "person":
            return False
        if self._result.status != "halted":
            return self._result.reason == "providers_unavailable"
        return not (
            isinstance(letter.body, str | Message) and self._session.is_a_nudge(as_prompt(letter.body))
        )

    def _cancel(self, reason: str) -> None:
        if self._result is None:
            self._cancelled_for = self._cancelled_for or reason
            self._scope.cancel()

    def _start(self, opening: Letter | None, *, first: bool = True) -> None:
        tasks = self._supervisor._task_group()
        self._scope = anyio.CancelScope()
        self._ended = anyio.Event()
        self._result = self._cancelled_for = None
        self._mailbox.closed = self._items.ended = self._session.reporter.feed.ended = False
        self._session.open(tasks, self._settings)
        self._context = Context(self, opening)
        self._supervisor._active[self.id] = self
        if self._parent:
            self._parent._children.add(self)
        if first:
            parent = self._parent.id if self._parent else None
            preset = self._settings.policy.preset
            self._session.reporter.emit(
                RunStarted, provider=self._agent.provider, preset=preset, parent=parent
            )
        else:
            self._session.reporter.emit(RunRestarted, reason="reopened")
        tasks.start_soon(self._main, self._context, name=f"agent {self.agent}")

    def _reopen(self, letter: Letter) -> None:
        if self._parent and self._parent._context is None:
            raise UsageError(f"run {self.id} cannot be reopened, because its parent has ended")
        self._supervisor._task_group()
        self._session.reopen()
        self._start(letter, first=False)

    async def _main(self, ctx: Context) -> None:
        output, error = None, None
        try:
            with self._scope:
                await anyio.lowlevel.checkpoint_if_cancelled()
                work = (self._agent.main or tool_loop)(ctx)
                if not inspect.isawaitable(work):
                    raise ConfigError("main: expected an async function that takes a Context")
                output = await work
        except BaseException as caught:
            error = caught
            if is_interruption(caught):
                self._cancelled_for = self._cancelled_for or "shutdown"
                raise
        finally:
            self._context = None
            ctx._close()
            finishing = self._mailbox.closed
            self._mailbox.close()
            try:
                with anyio.CancelScope(shield=True):
                    for child in tuple(self._children):
                        child._cancel("parent_ended")
                    while self._children:
                        await next(iter(self._children)).result()
            finally:
                self._end(self._outcome(ctx, output, error))
                if letter := self._unread_reopener():
                    self._reopen(letter)
                    self._mailbox.closed = finishing
                else:
                    self._session.reporter.feed.end()
                    self._items.end()

    def _unread_reopener(self) -> Letter | None:
        """A person's message that came just before a halt reopens the run, as it would have just after."""
        if self._cancelled_for or self._agent.main:
            return None
        letter = next(filter(self._reopens, self._mailbox.letters), None)
        if letter:
            self._mailbox.letters.remove(letter)
        return letter

    def _outcome(self, ctx: Context, output: Any, error: BaseException | None) -> RunResult:
        usage = self._session.usage
        if halt := self._session.halt_error:
            return RunResult("halted", None, usage, halt.reason, str(halt))
        if self._cancelled_for:
            return RunResult("cancelled", None, usage, self._cancelled_for)
        while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
            error = error.exceptions[0]
        if isinstance(error, ProvidersUnavailable):
            return RunResult("failed", None, usage, "providers_unavailable", str(error), error)
        if error is not None:
            return RunResult("failed", None, usage, "error", describe(error), error)
        finish = ctx._reply.finish if ctx._reply and self._agent.main is None else None
        if finish == "length":
            return RunResult("completed", output, usage, finish, "the reply was cut off at the token limit")
        if finish == "refusal":
            return RunResult("completed", output, usage, finish, "the provider declined to answer")
        if finish not in (None, "stop", "tool_calls"):
            return RunResult(
                "completed", output, usage, finish, "the provider ended the reply for its own reason"
            )
        return RunResult("completed", output, usage)

    def _end(self, result: RunResult) -> None:
        self._result = result
        self._session.close()
        self._session.reporter.emit(
            RunFinished,
            status=result.status,
            output=_as_text(result.output),
            reason=result.reason,
            detail=result.detail,
            usage=result.usage,
        )
        if self._parent:
            self._parent._children.discard(self)
        self._supervisor._retire(self)
        self._ended.set()


def _as_text(output: Any) -> str | None:
    if output is None or isinstance(output, str):
        return output
    if isinstance(output, Message):
        return output.text
    try:
        return msgspec.json.encode(output, enc_hook=repr).decode()
    except Exception:  # the output is the user's, and the run must end whatever it is
        return f"<{type(output).__name__}>"
