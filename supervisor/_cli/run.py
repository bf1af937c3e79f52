"""`supervisor run`."""

import os
from collections.abc import AsyncIterable
from contextlib import AbstractAsyncContextManager, nullcontext

import anyio

from supervisor._cli.output import Output
from supervisor._cli.signals import stop_on_signals
from supervisor._cli.text import complain
from supervisor._cli.views import JsonView, PlainView, View
from supervisor._config import Config, load_config
from supervisor._runtime.run import Run
from supervisor._runtime.supervisor import Supervisor
from supervisor.errors import ConfigError
from supervisor.events import Event, RunFinished

_BUFFERED_EVENTS = 100_000
_UNWRITTEN_BYTES = 2**20
_FLUSH_SECONDS = 5.0


def run_config(path: str, json: bool) -> int:
    """Run the agents, and return the exit code."""
    output = Output("utf-8" if json else None)  # Before the user's modules are imported: they may print.
    try:
        config = load_config(path)
    except ConfigError as error:
        complain("error", str(error))
        return 2
    for warning in config.warnings:
        complain("warning", warning)
    completed = anyio.run(_Command(config, output, json).run)
    if output.error and not isinstance(output.error, BrokenPipeError | ConnectionResetError):
        complain("error", f"the output could not be written: {output.error.strerror}")
        return 1
    return 0 if completed else 1


class _Command:
    def __init__(self, config: Config, output: Output, json: bool) -> None:
        self._config = config
        self._output = output
        self._json = json
        self._live = not json and output.isatty() and os.environ.get("TERM") not in ("dumb", "unknown")
        self._runs: list[Run] = []
        self._reported: set[str] = set()
        self._stopping = False

    async def run(self) -> bool:
        """Whether every configured agent completed."""
        stop_on_signals(self._stop, self._output if self._live else None)
        supervisor = Supervisor(policy=self._config.policy)
        async with self._view(supervisor) as view, supervisor.subscribe(buffer=_BUFFERED_EVENTS) as events:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._relay, events, view)
                await self._supervise(supervisor)
            await self._relay_missed_ends(view)
        await self._output.drain(until=lambda: self._stopping)
        with anyio.move_on_after(_FLUSH_SECONDS):
            await self._output.drain()
        return all(run.status == "completed" for run in self._runs)

    async def _supervise(self, supervisor: Supervisor) -> None:
        async with supervisor:
            for name, source in self._config.providers.items():
                supervisor.register_provider(name, source.provider, fallbacks=source.fallbacks)
            for entry in self._config.agents:
                self._runs.append(await supervisor.launch(entry.agent, entry.task))
            if self._stopping:
                self._stop()
            for run in self._runs:
                await run.result()

    def _stop(self) -> None:
        self._stopping = True
        for run in self._runs:
            run.cancel()

    def _view(self, supervisor: Supervisor) -> AbstractAsyncContextManager[View]:
        if self._live:
            from supervisor._cli.live import LiveView  # Only a terminal pays for importing Rich.

            return LiveView.open(self._output, supervisor)
        return nullcontext(JsonView(self._output) if self._json else PlainView(self._output))

    async def _relay(self, events: AsyncIterable[Event], view: View) -> None:
        async for event in events:
            view.show(event)
            if isinstance(event, RunFinished):
                self._reported.add(event.run)
            await self._output.drain(leaving=_UNWRITTEN_BYTES, until=lambda: self._stopping)

    async def _relay_missed_ends(self, view: View) -> None:
        """A reader that fell far behind loses events, but never an agent's answer."""
        for run in self._runs:
            if run.id not in self._reported:
                async with run.subscribe() as events:
                    view.show([event async for event in events][-1])
