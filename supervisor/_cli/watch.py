"""Showing a supervisor's runs until none is at work, or a signal comes."""

import os
import signal
from collections.abc import AsyncIterable, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, nullcontext

import anyio

from supervisor._agents.run import Run
from supervisor._agents.supervisor import Supervisor
from supervisor._cli.asking import Asker
from supervisor._cli.output import Output
from supervisor._cli.signals import stop_on_signals
from supervisor._events.feed import Signal
from supervisor.errors import SupervisorError
from supervisor.events import Event, RunFinished, RunPaused, RunSuspended

_BUFFERED_EVENTS = 100_000
"""A reader that falls this far behind gets `events_missed`, and still each agent's last event."""
_FLUSH_SECONDS = 5.0
"""How long a blocked reader of the output has, after a signal."""
_ENDS = (RunFinished, RunSuspended)

Begin = Callable[[Supervisor], Awaitable[list[Run]]]
Show = Callable[[Event], None]


class Watch:
    """After `run`, `error` says why the runs could not start, and `paused` has the ids of paused runs."""

    def __init__(self, supervisor: Supervisor, output: Output, file: str | None) -> None:
        """`file` is what other commands know the journal by, if there is one."""
        self._asker = Asker(supervisor, output, file)
        self._supervisor = supervisor
        self._output = output
        self._live = not output.json and output.isatty() and os.getenv("TERM") not in ("dumb", "unknown")
        self._reported: set[str] = set()
        self._found_paused: set[str] = set()
        self._signal: int | None = None
        self._changed = Signal()
        self.runs: list[Run] = []
        self.paused: set[str] = set()
        self.error: SupervisorError | None = None

    async def run(self, begin: Begin) -> None:
        stop_on_signals(self._stop, self._output if self._live else None)
        async with self._view() as show, self._supervisor.subscribe(buffer=_BUFFERED_EVENTS) as events:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._relay, events, show)
                try:
                    async with self._supervisor:
                        await self._supervise(begin)
                except SupervisorError as error:
                    self.error = error
                    tasks.cancel_scope.cancel()  # One that could not be entered never ends its events.
            await self._relay_missed_ends(show)
        await self._output.drain(until=self._stopping)
        with anyio.move_on_after(_FLUSH_SECONDS):
            await self._output.drain()

    async def _supervise(self, begin: Begin) -> None:
        self.runs = await begin(self._supervisor)
        self._found_paused = {run.id for run in self.runs if run.status == "paused"}
        # A subscription of its own, since the view's waits for a slow reader.
        async with self._supervisor.subscribe([RunPaused]) as pauses, anyio.create_task_group() as tasks:
            tasks.start_soon(self._notice_pauses, pauses)
            tasks.start_soon(self._asker.run)
            for run in self.runs:
                tasks.start_soon(self._notice_end, run)
            while not self._signal and any(map(self._is_at_work, self.runs)):
                await self._changed.wait()
            tasks.cancel_scope.cancel()
        self.paused = {run.id for run in self.runs if run.status == "paused"}
        if self._signal == signal.SIGINT:
            for run in self.runs:
                run.cancel()

    def _is_at_work(self, run: Run) -> bool:
        """A run that an operator paused counts as working, so this process stays for them to continue it."""
        held = run.status == "paused" and run._state.life.paused == "requested"
        return run.status in ("running", "waiting") or (held and run.id not in self._found_paused)

    async def _notice_pauses(self, pauses: AsyncIterable[Event]) -> None:
        async for pause in pauses:
            self._found_paused.discard(pause.run)  # It has been continued since.
            self._changed.notify()

    async def _notice_end(self, run: Run) -> None:
        await run.result()
        self._changed.notify()

    def _stop(self, number: int) -> None:
        self._signal = number
        self._changed.notify()

    def _stopping(self) -> bool:
        return self._signal is not None

    def _view(self) -> AbstractAsyncContextManager[Show]:
        if self._live:
            from supervisor._cli.live import LiveView  # Only a terminal pays for importing Rich.

            view = LiveView(self._output, self._supervisor)
            self._asker.share_screen(view.aside)
            return view.open()
        return nullcontext(self._output.show)

    async def _relay(self, events: AsyncIterable[Event], show: Show) -> None:
        async for event in events:
            show(event)
            if isinstance(event, _ENDS):
                self._reported.add(event.run)
            await self._output.keep_up(until=self._stopping)

    async def _relay_missed_ends(self, show: Show) -> None:
        """A reader that fell far behind loses events, but never an agent's answer."""
        for run in self.runs:
            if run.id not in self._reported:
                async with run.subscribe(_ENDS) as events:
                    for last in [event async for event in events][-1:]:
                        show(last)
