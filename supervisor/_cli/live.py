"""The view for a terminal. Interventions and answers scroll by and stay; the panes below are redrawn."""

import os
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import IO, cast

import anyio
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.text import Text

from supervisor import events
from supervisor._agents.run import Run
from supervisor._agents.supervisor import Supervisor
from supervisor._cli.output import Output, StrayOutput
from supervisor._cli.panes import STATUS_STYLES, Pane, draw
from supervisor._cli.text import one_line, safe
from supervisor._views.wording import describe
from supervisor.events import Event

_FRAME_SECONDS = 0.1
_LINES_PER_FRAME = 50
_ROUTINE = (events.RunStarted, events.TurnCommitted, events.ToolFinished)
_GRAVE = (events.LoopDetected, events.ProviderFailed, events.MonitorFailed, events.CompletionRejected)
_CALM = (
    events.ProgressReported,
    events.ProviderRestored,
    events.RunWaiting,
    events.RunContinued,
    events.HistoryCompacted,
)


class LiveView:
    def __init__(self, output: Output, supervisor: Supervisor) -> None:
        self._output = output
        self._supervisor = supervisor
        self._console = Console(file=cast(IO[str], output), force_terminal=True, markup=False, emoji=False)
        self._panes: dict[str, Pane] = {}
        self._runs: dict[str, Run] = {}
        self._log: list[RenderableType] = []
        self._stray = StrayOutput()
        self._live: Live | None = None

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Callable[[Event], None]]:
        """Take over the terminal, and give the function that shows an event on it."""
        async with anyio.create_task_group() as self._tasks:
            try:
                self._start_panes()
                with self._stray.captured():
                    self._tasks.start_soon(self._animate)
                    yield self._show
            finally:
                self._tasks.cancel_scope.cancel()
                self._stop_panes()
                self._print_last()

    @contextmanager
    def aside(self) -> Iterator[None]:
        """Take the panes off the screen, so that others can write there. The log goes on."""
        self._stop_panes()
        self._print_log(None)
        try:
            yield
        finally:
            self._start_panes()

    def _start_panes(self) -> None:
        """A `Live` that was stopped would erase as many lines as it last drew, so each start has its own."""
        self._stop_panes()
        self._live = Live(
            console=self._console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._live.start()

    def _stop_panes(self) -> None:
        if self._live:
            self._live.stop()
        self._live = None

    def _show(self, event: Event) -> None:
        label = self._output.labels.of(event)
        if (pane := self._panes.get(event.run)) is None:
            pane = self._panes[event.run] = Pane(label, self._supervisor._runtime.secrets)
            with suppress(KeyError):
                run = self._runs[event.run] = self._supervisor.get_run(event.run)
                self._tasks.start_soon(_follow, run, pane)
        match event:
            case events.TurnCommitted():
                pane.turns = event.turn + 1
                pane.provider, pane.loopy_value = event.provider, event.loopy_value
            case events.LoopDetected():
                pane.loops += 1
            case events.RunFinished() | events.RunSuspended():
                pane.status = event.status if isinstance(event, events.RunFinished) else "suspended"
                self._runs.pop(event.run, None)
        if not isinstance(event, _ROUTINE) or (
            isinstance(event, events.ToolFinished) and event.outcome_unknown
        ):
            self._take_stray()
            self._log.append(_entry(label, event))

    async def _animate(self) -> None:
        while True:
            await self._output.drain()
            self._measure()
            for run in self._runs.values():
                pane = self._panes[run.id]
                pane.status, pane.provider, pane.loopy_value = run.status, run.provider or "", run.loopy_value
            if self._live:
                self._live.update(draw(list(self._panes.values()), self._stray.partial, self._console))
            if not self._print_log(_LINES_PER_FRAME) and self._live:
                self._live.refresh()
            await anyio.sleep(_FRAME_SECONDS)

    def _print_log(self, most: int | None) -> bool:
        """Say whether there was anything to print. If so, the panes were redrawn too."""
        self._take_stray()
        if batch := self._log[:most]:
            del self._log[:most]
            self._console.print(Group(*batch))
        return bool(batch)

    def _measure(self) -> None:
        """Rich would ask the standard descriptors, which no longer lead to the terminal."""
        with suppress(OSError):
            columns, lines = os.get_terminal_size(self._output.descriptor)
            self._console.size = (columns or 80, lines or 24)

    def _take_stray(self) -> None:
        if lines := self._stray.take_lines():
            self._log.append(Text(safe("\n".join(lines)), "dim"))

    def _print_last(self) -> None:
        self._measure()
        self._take_stray()
        if self._stray.partial.strip():
            self._log.append(Text(safe(self._stray.partial), "dim"))
        self._console.print(Group(*self._log, draw(list(self._panes.values()), "", self._console)))


async def _follow(run: Run, pane: Pane) -> None:
    async with run.stream() as items:
        async for item in items:
            pane.read(item)


def _entry(label: str, event: Event) -> RenderableType:
    what, particulars = describe(event)
    style = "red" if isinstance(event, _GRAVE) else "cyan" if isinstance(event, _CALM) else "yellow"
    if isinstance(event, events.RunFinished):
        style = STATUS_STYLES[event.status]
    line = Text.assemble(
        (one_line(label), "bold"), " ", (f"{what}:", f"bold {style}"), " ", one_line(particulars)
    )
    if isinstance(event, events.RunFinished) and event.output:
        return Group(line, Text(), Text(safe(event.output).strip("\n"), overflow="fold"), Text())
    return line
